"""What happens between epochs, in every trial and retraining: report, keep the best, stop, checkpoint."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpsearch.base.objective import Array, as_cost
from hpsearch.base.trial import Decision, Outcome, TrialResult
from hpsearch.networks.replicas import Replicas
from hpsearch.networks.snapshot import Snapshot, pack, unpack, write_if_possible

CHECKPOINT_SECONDS = 30.0


@dataclass(frozen=True)
class Epoch:
    training_loss: float
    metrics: dict[str, float]
    """On the validation rows of all folds together."""
    predictions: Array
    """For `dataset.validation_rows()`, in their order."""
    is_finite: bool


Watch = Callable[[int, Epoch], bool]
"""Told of each epoch, counted from 1, while the network holds its weights. False stops the training."""


class Fitting(ABC):
    """One configuration being trained. It calls the driver, because a user's `fit` owns its loop."""

    epochs: int
    settled_epoch = 1
    """Before it, a score says little about how the run will end."""
    replicas = Replicas()

    @abstractmethod
    def run(self, first_epoch: int, watch: Watch) -> None: ...

    @abstractmethod
    def costs(self) -> dict[str, float]: ...

    @abstractmethod
    def weights(self) -> list[list[Array]]:
        """Each fold's network weights, as of the last epoch."""

    def state(self) -> list[list[Array]]:
        """All that training changes. With none, there are no checkpoints."""
        return []

    def fits(self, states: list[list[Array]]) -> bool:
        """Whether it can go on from a checkpoint with these."""
        return [[a.shape for a in state] for state in states] == [[a.shape for a in s] for s in self.state()]

    def restore(self, states: list[list[Array]]) -> None:
        raise NotImplementedError

    def final_metrics(self) -> dict[str, float]:
        """What only the end of `run` tells. It takes the place of the best epoch's."""
        return {}


@dataclass
class EpochDriver:
    fitting: Fitting
    objective: str
    report: Callable[..., Decision]
    """As `TrialContext.report`."""
    costs: Mapping[str, float] = field(default_factory=dict)
    patience: int = 0
    prunable_from: int = 1
    checkpoint: Path | None = None
    keeps_last: bool = False
    """Whether the result is the last epoch's, and not the best's."""
    epoch: int = field(default=0, init=False)
    best: Snapshot | None = field(default=None, init=False)

    def run(self) -> TrialResult:
        self._resume()
        self._outcome, self._saved_at = Outcome.COMPLETED, time.monotonic()
        self.fitting.run(self.epoch + 1, self._watch)
        if self._outcome == Outcome.DIVERGED or (best := self.best) is None:
            return TrialResult(Outcome.DIVERGED, reason=f"the loss was not finite in epoch {self.epoch}")
        metrics = {**best.metrics, **self.fitting.final_metrics()}
        return TrialResult(self._outcome, metrics[self.objective], best.epoch, metrics, snapshot=best)

    def _watch(self, epoch: int, result: Epoch) -> bool:
        fitting, self.epoch = self.fitting, epoch
        if not result.is_finite:
            self.report(epoch, {})
            self._outcome = Outcome.DIVERGED
            return False
        metrics = result.metrics | dict(self.costs)
        if self.best is None or self.keeps_last or self._cost(metrics) < self._cost(self.best.metrics):
            self.best = Snapshot(epoch, metrics, fitting.weights(), result.predictions)
        logged = {"training_loss": result.training_loss} if math.isfinite(result.training_loss) else {}
        is_last = epoch == fitting.epochs
        decision = self.report(epoch, metrics | logged, prunable=epoch >= self.prunable_from and not is_last)
        if is_last and not self.keeps_last:
            return True  # A user's fit may still go on, into a second phase.
        decision = fitting.replicas.chief_says(decision)
        if decision == Decision.STOP:
            self._outcome = Outcome.PRUNED
        elif self.patience and epoch >= fitting.settled_epoch and epoch - self.best.epoch >= self.patience:
            self._outcome = Outcome.EARLY_STOPPED
        elif decision == Decision.PAUSE or time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS:
            self._save(self.best)
            self._outcome = Outcome.PAUSED if decision == Decision.PAUSE else self._outcome
        return self._outcome == Outcome.COMPLETED

    def _cost(self, metrics: Mapping[str, float]) -> float:
        return as_cost(self.objective, metrics[self.objective])

    def _save(self, best: Snapshot) -> None:
        if self.checkpoint and self.fitting.replicas.is_chief and (state := self.fitting.state()):
            groups = [[np.frombuffer(best.to_bytes(), np.uint8)], *state]
            write_if_possible(self.checkpoint, pack({"epoch": self.epoch}, groups))
        self._saved_at = time.monotonic()

    def _resume(self) -> None:
        """Goes on from the checkpoint, if there is one that fits."""
        fitting, content = self.fitting, None
        with suppress(OSError):
            content = self.checkpoint.read_bytes() if self.checkpoint and fitting.replicas.is_chief else None
        if (content := fitting.replicas.chief_says(content)) is None:
            return
        try:
            facts, (best, *states) = unpack(content)
        except ValueError:
            return
        if fitting.fits(states):
            fitting.restore(states)
            self.epoch, self.best = facts["epoch"], Snapshot.from_bytes(best[0].tobytes())
