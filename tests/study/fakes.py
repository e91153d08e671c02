"""A trainer that does arithmetic. It imports little, so that workers start fast."""

import math
import os
import signal
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from hpsearch.base.trial import Decision, Outcome, TrialResult


def objective(params):
    """Lowest, at 1, for a learning rate of 0.01."""
    return 1 + abs(math.log10(params.get("learning_rate", 0.01)) + 2) + params.get("batch_size", 0) / 1000


@dataclass(frozen=True)
class FakeTrainer:
    """It is its own factory. `faults` says by trial number, or under "all", what goes wrong after epoch 1."""

    epochs: int = 5
    pause: float = 0
    faults: dict = field(default_factory=dict)
    diverges_above: float = math.inf
    gate: Path | None = None
    """The fault "wait" lasts until this file exists."""
    journal: Path | None = None
    """Gets a line for every trial that starts: its number, its process and its first epoch."""

    def __call__(self):
        return self.train

    def train(self, trial):
        first = int(trial.checkpoint.read_text() or 0) + 1 if trial.checkpoint.exists() else 1
        if self.journal:
            with self.journal.open("a") as journal:
                journal.write(f"{trial.number} {os.getpid()} {first}\n")
        fault = self.faults.get(trial.number, self.faults.get("all"))
        for epoch in range(min(first, self.epochs), self.epochs + 1):
            time.sleep(0.05 if fault == "slow" else self.pause)
            if fault == "diverge" or trial.params.get("learning_rate", 0) > self.diverges_above:
                trial.report(epoch, {})
                return TrialResult(Outcome.DIVERGED, reason=f"The loss was NaN in epoch {epoch}.")
            value = objective(trial.params) + 1 / epoch
            decision = trial.report(epoch, {"rmse": value, trial.objective: value})
            if decision == Decision.PAUSE:
                trial.checkpoint.write_text(str(epoch))
                return TrialResult(Outcome.PAUSED, value, epoch, {"rmse": value})
            if decision == Decision.STOP:
                return TrialResult(Outcome.PRUNED, value, epoch, {"rmse": value})
            if fault and epoch == first:
                trial.checkpoint.write_text("" if fault == "kill_unsaved" else str(epoch))
                self.misbehave(fault)
        return TrialResult(
            Outcome.COMPLETED, math.inf if fault == "infinite" else value, epoch, {"rmse": value}
        )

    def misbehave(self, fault):
        match fault:
            case "raise":
                raise ValueError("the real cause")
            case "memory":
                bytearray(2**60)
            case "abort":
                import resource

                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                print("Check failed: tensor is aligned", file=sys.stderr, flush=True)
                os.abort()
            case "kill" | "kill_unsaved":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                time.sleep(600)
            case "wait":
                while not self.gate.exists():
                    time.sleep(0.02)
