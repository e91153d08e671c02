"""Asynchronous successive halving: at each rung, only the best share of the trials goes on."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Annotated, Any

from pydantic import Field

from hpsearch.base.trial import UNSPENT, Decision
from hpsearch.config.section import Whole
from hpsearch.config.settings import Settings
from hpsearch.config.study import Method, Positive
from hpsearch.search.pruners.base import Pruner, Resume, Standing, require_last_epoch
from hpsearch.storage.observation import Observation

Rung = tuple[int, int]
"""Its epoch and its bracket."""


class AshaOptions(Method):
    min_resource: Positive = 2
    """The epoch of the first rung."""
    reduction_factor: Annotated[Whole, Field(ge=2)] = 3
    """One trial in this many passes each rung."""
    pause: bool = False
    """Whether a trial that does not pass waits at the rung, and goes on if later trials make room for it."""
    checkpoints_per_rung: Positive = 4
    """How many of the best waiting trials keep their checkpoints. Another starts again if it is promoted."""


class Asha(Pruner):
    """A report that comes after several rungs counts at the highest of them."""

    Options = AshaOptions
    options: AshaOptions

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        first, factor = self.options.min_resource, self.options.reduction_factor
        self.pauses = self.options.pause
        self._rungs = [first * factor**rung for rung in range(32)]
        self._costs: defaultdict[Rung, list[float]] = defaultdict(list)
        """Sorted."""
        self._entered: set[tuple[int, Rung]] = set()
        self._waiting: defaultdict[Rung, list[tuple[float, int]]] = defaultdict(list)
        """The costs and numbers of the paused trials, sorted."""

    @classmethod
    def check(cls, settings: Settings) -> None:
        if getattr(settings.study.pruner, "pause", False):
            require_last_epoch(settings)

    def bracket(self, origin: int) -> int:
        """A trial skips this many rungs, and is compared only with those that skip as many."""
        return 0

    def tell(self, trial: Observation) -> None:
        if trial.resumed_from in self.paused:
            rung, entry = self._place(self.paused[trial.resumed_from])
            self._waiting[rung].remove(entry)
        super().tell(trial)
        if trial.outcome not in UNSPENT:
            for rung, cost in self._costs_at_rungs(trial).items():
                self._enter(trial.origin, rung, cost)
        if trial.number in self.paused and not self._costs_at_rungs(trial):  # Another pruner paused it.
            del self.paused[trial.number]
        if trial.number in self.paused:
            rung, entry = self._place(trial)
            insort(self._waiting[rung], entry)

    def decide(self, trial: Standing) -> Decision:
        if (rung := self._rung_reached(trial)) is None:
            return Decision.CONTINUE
        self._enter(trial.origin, rung, trial.cost)
        if self._passes(rung, trial.cost):
            return Decision.CONTINUE
        return Decision.PAUSE if self.pauses else Decision.STOP

    def could_stop(self, trial: Standing) -> bool:
        return self._rung_reached(trial) is not None

    def resume(self, running: Sequence[Observation], can_start: bool) -> Resume | None:
        for rung, waiting in sorted(self._waiting.items(), reverse=True):
            if waiting and self._passes(rung, waiting[0][0]):
                return Resume(waiting[0][1])
        return None

    def checkpoints(self) -> Collection[int]:
        kept = self.options.checkpoints_per_rung
        return [number for waiting in self._waiting.values() for _, number in waiting[:kept]]

    def _rung_below(self, origin: int, epoch: int) -> Rung | None:
        index, bracket = bisect_right(self._rungs, epoch) - 1, self.bracket(origin)
        return (self._rungs[index], bracket) if index >= bracket else None

    def _rung_reached(self, trial: Standing) -> Rung | None:
        rung = self._rung_below(trial.origin, trial.epoch)
        return rung if rung and trial.has_reached(rung[0]) else None

    def _costs_at_rungs(self, trial: Observation) -> dict[Rung, float]:
        """From the lowest rung up."""
        epochs, costs = sorted(trial.curve), dict[Rung, float]()
        for first in sorted({bisect_left(epochs, epoch) for epoch in self._rungs} - {len(epochs)}):
            if rung := self._rung_below(trial.origin, epochs[first]):
                costs[rung] = trial.curve[epochs[first]]
        return costs

    def _place(self, paused: Observation) -> tuple[Rung, tuple[float, int]]:
        rung, cost = self._costs_at_rungs(paused).popitem()
        return rung, (cost if math.isfinite(cost) else math.inf, paused.number)

    def _passes(self, rung: Rung, cost: float) -> bool:
        """The best always does, so that the study has a complete trial early."""
        rivals = self._costs[rung]
        return bisect_left(rivals, cost) < max(len(rivals) // self.options.reduction_factor, 1)

    def _enter(self, origin: int, rung: Rung, cost: float) -> None:
        if (origin, rung) not in self._entered and math.isfinite(cost):
            self._entered.add((origin, rung))
            insort(self._costs[rung], cost)
