"""Asynchronous successive halving: at each rung, only the best share of the trials goes on."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from typing import Annotated, Any

from pydantic import Field

from hpsearch.spec.section import Whole
from hpsearch.spec.study import Method, Positive
from hpsearch.study.observation import Observation
from hpsearch.study.schedulers.base import Scheduler, Standing
from hpsearch.trial import UNSPENT, Decision


class AshaOptions(Method):
    min_resource: Positive = 2
    """The epoch of the first rung."""
    reduction_factor: Annotated[Whole, Field(ge=2)] = 3
    """One trial in this many passes each rung."""


class Asha(Scheduler):
    Options = AshaOptions
    options: AshaOptions

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        first, factor = self.options.min_resource, self.options.reduction_factor
        self._rungs = {first * factor**rung: rung for rung in range(32)}
        self._costs: defaultdict[tuple[int, int], list[float]] = defaultdict(list)
        """By bracket and epoch, sorted."""
        self._entered: set[tuple[int, int]] = set()

    def bracket(self, origin: int) -> int:
        """A trial skips this many rungs, and is compared only with those that skip as many."""
        return 0

    def tell(self, trial: Observation) -> None:
        if trial.outcome not in UNSPENT:
            for epoch in self._rungs.keys() & trial.curve.keys():
                self._enter(trial.origin, epoch, trial.curve[epoch])

    def decide(self, trial: Standing) -> Decision:
        if not self.could_stop(trial):
            return Decision.CONTINUE
        rivals = self._enter(trial.origin, trial.epoch, trial.cost)
        passes = bisect_left(rivals, trial.cost) < max(len(rivals) // self.options.reduction_factor, 1)
        return Decision.CONTINUE if passes else Decision.STOP

    def could_stop(self, trial: Standing) -> bool:
        return self._rungs.get(trial.epoch, -1) >= self.bracket(trial.origin)

    def _enter(self, origin: int, epoch: int, cost: float) -> list[float]:
        rivals = self._costs[self.bracket(origin), epoch]
        if (origin, epoch) not in self._entered and math.isfinite(cost):
            self._entered.add((origin, epoch))
            insort(rivals, cost)
        return rivals
