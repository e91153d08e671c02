"""Trains the chosen trials again, and keeps a trial's own checkpoint where that is clearly better."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from hpsearch.errors import RunError
from hpsearch.metrics import Array, as_cost, direction_of
from hpsearch.spec.settings import Settings
from hpsearch.trainables.base import Candidate, JobContext
from hpsearch.training.snapshot import Retrained, Snapshot

if TYPE_CHECKING:
    from hpsearch.trainables.keras_trainer import KerasTrainer

_CLEARLY_WORSE = 0.05
"""Of the trial's error. For a score, the error is its distance from 1."""


@dataclass(frozen=True)
class Final:
    member: Candidate
    snapshot: Snapshot
    history: Mapping[str, Any]
    provenance: dict[str, Any]
    """For info.json: the rows that it was retrained on, or why it is the trial's checkpoint."""


@dataclass(frozen=True)
class Retraining:
    job: JobContext
    settings: Settings
    trainer: "Callable[[], KerasTrainer]"
    score: Callable[[Array, Sequence[str]], dict[str, float]]

    def run(self, members: Sequence[Candidate], seconds_to_leave: float) -> list[Final]:
        on_all_rows, deadline = self.settings.export.retrain_on == "all", self.job.deadline - seconds_to_leave
        which = f"trial {members[0].record.number}" if len(members) == 1 else f"{len(members)} trials"
        # Only a trial that has a checkpoint to fall back on may be cut short.
        jobs = [self._job(each, on_all_rows, deadline if each.snapshot else math.inf) for each in members]
        with self.job.step(f"Retraining {which} on the training{' and validation' * on_all_rows} rows."):
            return list(map(self._better_of, members, self.job.map(jobs)))

    def _job(self, member: Candidate, on_all_rows: bool, deadline: float) -> Callable[[], Retrained]:
        trainer, trial = self.trainer, member.trial(self.settings.objective)
        epochs = member.record.best_epoch or member.config.epochs
        return lambda: trainer().retrain(trial, epochs, on_all_rows=on_all_rows, deadline=deadline)

    def _better_of(self, member: Candidate, retrained: Retrained) -> Final:
        name, problem, own = f"Trial {member.record.number}", retrained.problem, member.snapshot
        if retrained.snapshot:
            problem = self._shortfall(member, retrained.snapshot)
        if problem and own is None:
            own = self.job.map([self._job(member, False, math.inf)])[0].snapshot
            if retrained.snapshot:
                problem = self._shortfall(replace(member, snapshot=own), retrained.snapshot) if own else None
                if own is None or self._shortfall(member, own):
                    self.job.notice(
                        f"Warning: {name} does not reach its validation score when trained again."
                    )
        if retrained.snapshot and not problem:
            rows = self.settings.export.retrain_on
            return Final(member, retrained.snapshot, retrained.history, {"retrained_on": rows})
        if own is None:
            raise RunError(f"{name}: {problem}, and it has no checkpoint. Try `export --trial`.")
        self.job.notice(f"{name}: {problem}, so its checkpoint from the search is exported.")
        return Final(member, own, retrained.history, {"retrained_on": None, "fallback": problem})

    def _shortfall(self, member: Candidate, retrained: Snapshot) -> str | None:
        """Says so if it is clearly worse than the trial, on the same validation rows where that is known."""
        objective, trial = self.settings.objective, member.record.value
        if member.snapshot:  # Of several folds, retraining scores only the first.
            predictions = member.snapshot.predictions[: len(retrained.predictions)]
            trial = self.score(predictions, [objective]).get(objective, trial)
        if trial is None:
            return None
        now = retrained.metrics[objective]
        error = abs(trial if direction_of(objective) == "minimize" else 1 - trial)
        if as_cost(objective, now - trial) <= _CLEARLY_WORSE * error:
            return None
        return f"retraining diverged to a worse {objective}, {now:.4g} against {trial:.4g}"
