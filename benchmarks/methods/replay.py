"""Simulated time, in which only training takes any."""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from benchmarks.methods.problems import Problem

Worker = Iterator[float]
"""Yields the seconds that it trains before it next acts, or 0 to wait until another worker has acted."""


@dataclass
class Replay:
    problem: Problem
    seed: int
    workers: int
    trials: int | None = None
    """Where this is set, it is the only limit."""
    now: float = 0.0
    ended: int = 0
    study: object = None
    """What the method keeps of its trials, for a later search to learn from."""
    history: list[tuple[float, float]] = field(default_factory=lambda: [(0.0, 1.0)])
    """At each gain: the share of the budget that is spent, and the regret. An idle worker spends too."""

    @property
    def spent(self) -> float:
        return self.now * self.workers / self.problem.budget

    def found(self, loss: float) -> None:
        """Takes a loss that the search could now return as its result."""
        if math.isfinite(loss) and (regret := self.problem.regret(loss)) < self.history[-1][1]:
            self.history.append((self.spent, regret))

    def run(self, method: "Method", until: float = 1) -> "Replay":
        new_worker = method(self)
        team = [new_worker() for _ in range(self.workers)]
        due, waiting = [(0.0, index) for index in range(self.workers)], []
        while due and self.ended < (self.trials or math.inf):
            self.now, index = heapq.heappop(due)
            if self.spent > until + 1e-9 and not self.trials:
                break
            for each in [index, *waiting]:
                if seconds := next(team[each]):
                    heapq.heappush(due, (self.now + seconds, each))
                waiting = [other for other in waiting if other != each] + ([] if seconds else [each])
        return self


Method = Callable[[Replay], Callable[[], Worker]]
"""Starts a search, and gives what makes its workers."""


def reports(training, after: int = 0) -> Iterator[tuple[int, float, float]]:
    """Each step, the seconds since the one before, and its loss."""
    before = [0, *training.seconds[:after]][-1]
    for step, (seconds, loss) in enumerate(zip(training.seconds, training.losses, strict=True), 1):
        if step > after:
            yield step, max(seconds - before, 1e-9), loss
            before = seconds
