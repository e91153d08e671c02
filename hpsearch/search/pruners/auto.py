"""Prunes as hard as the budget calls for.

Where only the number of trials is limited, a trial that is stopped buys nothing, so only hopeless ones are.
Where their expense is limited, it screens: most get a step or so, and the best get the rest.
Trials are compared at the same share of their schedule, so that long and short ones compare fairly.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict, deque
from statistics import StatisticsError, correlation
from typing import Annotated, Any

from pydantic import Field

from hpsearch.base.trial import UNSPENT, Decision, Outcome
from hpsearch.config.study import Method
from hpsearch.search.pruners.base import Pruner, Standing
from hpsearch.search.pruners.progress import Progress, share_of
from hpsearch.storage.observation import Observation

_LEADERS = 5
_HOPELESS_FROM, _HOPELESS_BELOW = 1 / 8, 2 / 3
_SCREENING_FROM = 1 / 64
_PASSING_FIRST, _PASSING_LATER, _PASSING_AT_MOST = 0.18, 0.3, 0.7
_QUOTA = 1.5
"""A sampler that learns makes most new trials rank well. So a rung passes at most this times its share."""
_USUAL_AGREEMENT, _AGREEMENT_WEIGHT, _MOST_COMPARED = 0.6, 3, 32
_SCOUTS, _SCOUTING_SHARE = 6, 0.05
"""So many trials only set the bar for the first whole training, within this share of the budget."""
_IMPATIENT_SHARE = 0.12
"""From this share of the budget on, one trial is sure to be on its way to a result."""


class AutoOptions(Method):
    min_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """How much of a usual trial's length every trial gets. Default: 1/8, or 1/64 when screening."""
    percentile: Annotated[float, Field(ge=0, le=100)] | None = None
    """Screen whatever the budget, and let this share of the trials pass each rung. Lower prunes harder."""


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
            return _USUAL_AGREEMENT
        return (count * measured + _AGREEMENT_WEIGHT * _USUAL_AGREEMENT) / (count + _AGREEMENT_WEIGHT)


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


class Auto(Pruner):
    Options = AutoOptions
    options: AutoOptions

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._gentle, self._screening = Ladder(1), Ladder(2)
        self._lengths: list[float] = []
        """The shares at which the complete trials ended, sorted. Early stopping leaves them below 1."""
        self._leaders: list[Progress] = []
        self._defaults = self.space.defaults()
        self._survivors: set[int] = set()
        """The running trials that have passed a test."""
        self._unjudged: set[int] = set()
        self._has_curves = False
        """Whether any trial has reported twice. Until then, a first report may be a whole result."""

    def tell(self, trial: Observation) -> None:
        if trial.outcome is None or trial.outcome in UNSPENT:
            return
        self._survivors.discard(trial.origin)
        progress = Progress.of(trial, self.space, self.epochs)
        self._unjudged.discard(trial.origin)
        self._has_curves |= len(trial.curve) > 1
        self._gentle.tell(trial, progress)
        self._screening.tell(trial, progress)
        if trial.is_complete and progress.shares:
            insort(self._lengths, progress.shares[-1])
            self._leaders = sorted([*self._leaders, progress], key=lambda each: each.lowest[-1])[:_LEADERS]

    def decide(self, trial: Standing) -> Decision:
        could_stop, share = self.could_stop(trial), share_of(trial.epoch, trial.epochs)
        gentle, screening = (each.rungs[each.below(share)] for each in (self._gentle, self._screening))
        gentle.enter(trial.origin, trial.best_cost)
        screening.enter(trial.origin, trial.best_cost)
        self._has_curves |= trial.origin in self._unjudged
        self._unjudged.discard(trial.origin)
        if could_stop and not (self._has_curves or trial.epochs):
            self._unjudged.add(trial.origin)
            return Decision.CONTINUE
        if could_stop and (
            not self._passes(trial, screening) if self._screens() else self._is_hopeless(trial, gentle)
        ):
            return Decision.STOP
        screening.passed.add(trial.origin)
        if could_stop:
            self._survivors.add(trial.origin)
        return Decision.CONTINUE

    def could_stop(self, trial: Standing) -> bool:
        if (
            self._defaults
            and trial.requested is not None
            and self._defaults.items() <= trial.requested.items()
        ):
            return False  # The winner is measured against the defaults.
        screens = self._screens()
        ladder = self._screening if screens else self._gentle
        share = ladder.below(share_of(trial.epoch, trial.epochs))
        has_entered = share in ladder.rungs and trial.origin in ladder.rungs[share].entries
        if has_entered and trial.origin not in self._unjudged:
            return False
        if not (lengths := self._lengths or ([1] if trial.epochs else [])):
            return screens
        least = self.options.min_share or (_SCREENING_FROM if screens else _HOPELESS_FROM)
        return bool(lengths[len(lengths) // 2] * least <= share <= lengths[-1] / 2)

    def _screens(self) -> bool:
        """Once no new trial could finish in time, a worker that is freed would only idle."""
        return self.options.percentile is not None or (self.spending.is_scarce and self.spending.has_time())

    def _is_hopeless(self, trial: Standing, rung: Rung) -> bool:
        share = share_of(trial.epoch, trial.epochs)
        is_behind = len(self._leaders) == _LEADERS and all(
            trial.best_cost > each.at(share) for each in self._leaders
        )
        return is_behind and bisect_left(rung.costs, trial.best_cost) >= _HOPELESS_BELOW * len(rung.costs)

    def _passes(self, trial: Standing, rung: Rung) -> bool:
        place, count = rung.place_of(trial.origin), len(rung.costs)
        if self.options.percentile is not None:
            return place < max(1, count * self.options.percentile / 100)
        is_first = trial.origin not in self._survivors
        if not rung.passed:
            if (spent := self.spending.share_spent()) >= _IMPATIENT_SHARE:
                return True
            if is_first and trial.requested is None and count <= _SCOUTS and spent < _SCOUTING_SHARE:
                return False
        # The less a rung has said about what came later, the more it lets through.
        usual = _PASSING_FIRST if is_first else _PASSING_LATER
        room = count * min(_PASSING_AT_MOST, usual * math.exp(2.5 * (_USUAL_AGREEMENT - rung.agreement())))
        return place == 0 or (place < room and len(rung.passed) < room * _QUOTA)
