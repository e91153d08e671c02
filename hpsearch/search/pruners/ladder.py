"""How trials stood at each rung, by the share of their schedule."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict, deque
from statistics import StatisticsError, correlation

from hpsearch.base.trial import Outcome
from hpsearch.search.pruners.progress import Progress
from hpsearch.storage.observation import Observation

USUAL_AGREEMENT = 0.6
_AGREEMENT_WEIGHT, _MOST_COMPARED = 3, 32


class Rung:
    def __init__(self) -> None:
        self.entries: dict[int, float] = {}
        """By origin, each trial's best cost up to its first report here."""
        self.costs: list[float] = []
        """The same, sorted."""
        self.passed: set[int] = set()
        self.followed: deque[tuple[float, float]] = deque(maxlen=_MOST_COMPARED)
        """Of the latest to pass: the cost here, and at the next rung or the end."""

    def enter(self, origin: int, cost: float) -> None:
        if origin not in self.entries:
            self.entries[origin] = cost
            insort(self.costs, cost)

    def place_of(self, origin: int) -> int:
        """From 0. A tie is no news, and so comes last, unless most trials share it, as in a warm-up."""
        first, last = (search(self.costs, self.entries[origin]) for search in (bisect_left, bisect_right))
        return first if last - first > max(2, len(self.costs) / 2) else last - 1

    def agreement(self) -> float:
        """The rank correlation between how its trials stood here and later, drawn towards a usual one."""
        columns = zip(*self.followed, strict=True)
        ranks = [[bisect_left(order, cost) for cost in each] for each in columns if (order := sorted(each))]
        try:
            measured, count = correlation(*ranks) if ranks else 0, len(self.followed)
        except StatisticsError:  # They are too few, or all alike.
            return USUAL_AGREEMENT
        return (count * measured + _AGREEMENT_WEIGHT * USUAL_AGREEMENT) / (count + _AGREEMENT_WEIGHT)


class Ladder:
    """Rung n lies at the share 2 ** (n * doublings)."""

    def __init__(self, doublings: int) -> None:
        self._doublings = doublings
        self.rungs: defaultdict[float, Rung] = defaultdict(Rung)
        """By share."""

    def below(self, share: float) -> float:
        """The share of the highest rung that has been reached."""
        return 2.0 ** ((math.frexp(share)[1] - 1) // self._doublings * self._doublings)

    def tell(self, trial: Observation, progress: Progress) -> None:
        reached: dict[float, float] = {}
        for share, cost in zip(progress.shares, progress.lowest, strict=True):
            reached.setdefault(self.below(share), cost)
        later = [*reached.values(), *(progress.lowest[-1:] if trial.is_complete else ())][1:]
        for index, (share, cost) in enumerate(reached.items()):
            (rung := self.rungs[share]).enter(trial.origin, cost)
            if index < len(later):
                rung.followed.append((cost, later[index]))
                rung.passed.add(trial.origin)
            if not (trial.is_complete or trial.outcome == Outcome.PRUNED):
                rung.passed.discard(trial.origin)  # Its place goes to one that can have a result.
