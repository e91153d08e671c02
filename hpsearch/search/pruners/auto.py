"""Successive halving by the share of a trial's schedule, so that long and short trials compare fairly."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from typing import Annotated, Any

from pydantic import Field

from hpsearch.base.trial import UNSPENT, Decision
from hpsearch.config.study import Method
from hpsearch.search.pruners.base import Pruner, Standing
from hpsearch.search.pruners.progress import Progress, share_of
from hpsearch.storage.observation import Observation


class AutoOptions(Method):
    min_share: Annotated[float, Field(gt=0, lt=1)] = 1 / 16
    """How much of a usual trial's length every trial gets."""
    percentile: Annotated[float, Field(ge=0, le=100)] = 33
    """The share of trials that passes each rung. Lower prunes harder."""


class Auto(Pruner):
    """Rung n lies at the share 2**n. A trial enters it with its best cost, at its next report."""

    Options = AutoOptions
    options: AutoOptions

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._costs: defaultdict[int, list[float]] = defaultdict(list)
        """By rung, sorted."""
        self._entered: set[tuple[int, int]] = set()
        self._lengths: list[float] = []
        """The shares at which the complete trials ended, sorted. Early stopping leaves them below 1."""
        self._leader: Progress | None = None

    def tell(self, trial: Observation) -> None:
        if trial.outcome is None or trial.outcome in UNSPENT:
            return
        progress = Progress.of(trial, self.space, self.epochs)
        for share, cost in zip(progress.shares, progress.lowest, strict=True):
            self._enter(trial.origin, _rung_of(share), cost)
        if trial.is_complete and progress.shares:
            insort(self._lengths, progress.shares[-1])
            if self._leader is None or progress.lowest[-1] < self._leader.lowest[-1]:
                self._leader = progress

    def decide(self, trial: Standing) -> Decision:
        could_stop, rung = self.could_stop(trial), _rung_of(share := _share_of(trial))
        self._enter(trial.origin, rung, trial.best_cost)
        # The best trial may have been slow to start, and then so may one that beats it.
        if not could_stop or (self._leader and trial.best_cost <= self._leader.at(share)):
            return Decision.CONTINUE
        rivals = self._costs[rung]
        passes = bisect_left(rivals, trial.best_cost) < max(1, len(rivals) * self.options.percentile / 100)
        return Decision.CONTINUE if passes else Decision.STOP

    def could_stop(self, trial: Standing) -> bool:
        rung, lengths = _rung_of(_share_of(trial)), self._lengths or ([1] if trial.epochs else [])
        if not lengths or (trial.origin, rung) in self._entered:
            return False
        return bool(lengths[len(lengths) // 2] * self.options.min_share <= 2**rung < lengths[-1])

    def _enter(self, origin: int, rung: int, cost: float) -> None:
        if (origin, rung) not in self._entered:
            self._entered.add((origin, rung))
            insort(self._costs[rung], cost)


def _share_of(trial: Standing) -> float:
    return share_of(trial.epoch, trial.epochs)


def _rung_of(share: float) -> int:
    """The highest that has been reached."""
    return math.frexp(share)[1] - 1
