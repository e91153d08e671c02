"""Trains the chosen trials once more for the export, within the job's deadline."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from hpsearch.base.errors import RunError, counted
from hpsearch.base.objective import LOSS, Array, as_cost
from hpsearch.models.export.scoring import error_of_difference
from hpsearch.models.publishing_time import PublishingTime
from hpsearch.models.settings.model import ModelSettings
from hpsearch.models.spare_time import MOST_SEEDS, Member, may_add_seeds, worth_another_seed
from hpsearch.models.standing import error_in
from hpsearch.networks.snapshot import Retrained, Snapshot
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.tasks.base import HeldOut
from hpsearch.trials.base import RERUN_MARGIN, Candidate, JobContext, Timed

if TYPE_CHECKING:
    from hpsearch.tabular.data.table import Table

_CLEARLY_WORSE = 0.05
"""Of the trial's error."""


class Final(NamedTuple):
    """A member as it is exported."""

    member: Candidate
    snapshot: Snapshot
    retrained: Retrained
    """Even if the trial's checkpoint was taken in its place."""
    provenance: dict[str, Any]
    """For info.json: the rows that it was retrained on, or why it is the trial's checkpoint."""

    @property
    def is_on_all_rows(self) -> bool:
        return bool(self.provenance["retrained_on"] == "all")

    @property
    def without_validation_rows(self) -> Snapshot | None:
        return self.member.snapshot if self.is_on_all_rows else self.snapshot


class Retrainable(Protocol):
    """What this needs of a `KerasTrainable`."""

    settings: ModelSettings
    table: "Table"
    dataset: Dataset

    @property
    def publishing_time(self) -> PublishingTime: ...

    def score(self, predictions: Array, metrics: Sequence[str]) -> dict[str, float]: ...

    def retraining_job(
        self, member: Candidate, on_all_rows: bool, latest_start: float, deadline: float
    ) -> Callable[[], Retrained]: ...


@dataclass
class Retraining:
    trainable: Retrainable
    job: JobContext

    def of(self, members: Sequence[Candidate]) -> list[Final]:
        """A trial's own checkpoint is kept where that is clearly better, or time runs out."""
        job, on_all_rows = self.job, self.trainable.settings.export.retrain_on == "all"
        end = job.deadline - self._time.to_export([Timed.of(each.record) for each in members])
        deadlines = [end if each.snapshot else math.inf for each in members]  # With nothing to fall back on.
        which = f"trial {members[0].record.number}" if len(members) == 1 else f"{len(members)} trials"
        with job.step(f"Retraining {which} on the training{' and validation' * on_all_rows} rows."):
            runs = self._train(members, on_all_rows, deadlines)
            return self._with_folds_that_fit(list(map(self._better_of, members, runs)))

    def with_more_seeds(self, finals: Sequence[Final], wanted: Mapping[int, int] | None) -> list[Final]:
        """Those `wanted` for each trial, or what fits where the clock has ended a search for an average."""
        job, settings, finals = self.job, self.trainable.settings, list(finals)
        is_cut_short = job.deadline - time.time() < (settings.study.timeout or 0) / 2
        is_wanted = wanted or (is_cut_short and may_add_seeds(settings))
        places = [at for at, each in enumerate(finals) if is_wanted and each.is_on_all_rows]
        for _ in range(MOST_SEEDS - 1):
            end, members = self._export_starts(finals), [self._for_one_more(finals[at]) for at in places]
            if wanted:
                counts = [wanted[finals[at].member.record.number] for at in places]
                found = [at for at, each in enumerate(members) if each.seeds < counts[at]]
            else:
                found = worth_another_seed(members, end - time.time(), job.worker_count)
            if not (chosen := [places[each] for each in found]):
                break
            end -= sum(members[each].to_export for each in found)
            with job.step(f"Training {counted(len(chosen), 'more seed')} for the average."):
                runs = job.map([self._reseeded(finals[at], end) for at in chosen])
            for at, run in zip(chosen, runs, strict=True):
                final, new = finals[at], run.snapshot
                is_same = new and np.array_equal(new.predictions, final.snapshot.predictions)
                if not new or is_same or self._shortfall(final.member, new):
                    places.remove(at)
                    continue
                snapshot = replace(final.snapshot, weights=final.snapshot.weights + new.weights)
                provenance = final.provenance | {"seeds": len(snapshot.weights)}
                finals[at] = final._replace(snapshot=snapshot, provenance=provenance)
        return finals

    def held_out(self, finals: Sequence[Final]) -> HeldOut | None:
        """A trial whose predictions are not on this machine is trained again, if they are needed."""
        options, table = self.trainable.settings.export.outputs, self.trainable.table
        found = [each.without_validation_rows for each in finals]
        missing = [index for index, snapshot in enumerate(found) if snapshot is None]
        calibrates = options.calibrate and table.label.parts[0].calibrates and table.features
        if missing and (options.need_held_out or calibrates):
            deadline = math.inf if options.need_held_out else self._export_starts(finals)
            with self.job.step("Training again without the validation rows, to predict those."):
                runs = self._train([finals[at].member for at in missing], False, [deadline] * len(missing))
            for index, run in zip(missing, runs, strict=True):
                found[index] = run.snapshot
                if run.problem and options.need_held_out:
                    raise RunError(f"There are no held-out predictions: {run.problem}. Try `export --trial`.")
        parts = [of.member.share * own.predictions for of, own in zip(finals, found, strict=True) if own]
        return self.trainable.dataset.held_out(np.sum(parts, axis=0)) if len(parts) == len(finals) else None

    @cached_property
    def _time(self) -> PublishingTime:
        estimates = self.trainable.publishing_time
        return estimates.gauged() if math.isfinite(self.job.deadline) else estimates

    def _export_starts(self, finals: Sequence[Final]) -> float:
        networks = [Timed.of(each.member.record) for each in finals for _ in each.snapshot.weights]
        return self.job.deadline - self._time.to_export(networks)

    def _with_folds_that_fit(self, finals: list[Final]) -> list[Final]:
        """A checkpoint has a network for each fold, and each is slow to export. Small shares yield first."""
        for at in sorted(range(len(finals)), key=lambda at: finals[at].member.share):
            while (final := finals[at]).snapshot.weights[1:] and self._export_starts(finals) < time.time():
                finals[at] = final._replace(
                    snapshot=replace(final.snapshot, weights=final.snapshot.weights[:-1])
                )
        return finals

    def _for_one_more(self, final: Final) -> Member:
        to_train, to_export = (
            RERUN_MARGIN * final.retrained.seconds,
            self._time.to_add(Timed.of(final.member.record)),
        )
        return Member(final.member.share, len(final.snapshot.weights), to_train, to_export)

    def _reseeded(self, final: Final, deadline: float) -> Callable[[], Retrained]:
        record = final.member.record
        member = replace(final.member, record=replace(record, seed=record.seed + len(final.snapshot.weights)))
        return self.trainable.retraining_job(member, True, deadline - final.retrained.seconds, deadline)

    def _train(
        self, members: Sequence[Candidate], on_all_rows: bool, deadlines: Sequence[float]
    ) -> list[Retrained]:
        """One that is not expected to end by its deadline leaves the worker to the next."""
        jobs = []
        for member, deadline in zip(members, deadlines, strict=True):
            timed = Timed.of(member.record)
            seconds = self._time.to_retrain(timed) if on_all_rows else timed.seconds_to_best
            jobs.append(self.trainable.retraining_job(member, on_all_rows, deadline - seconds, deadline))
        return self.job.map(jobs)

    def _better_of(self, member: Candidate, retrained: Retrained) -> Final:
        name, problem, own = f"Trial {member.record.number}", retrained.problem, member.snapshot
        if retrained.snapshot:
            problem = self._shortfall(member, retrained.snapshot)
        if problem and own is None:
            own = self._train([member], False, [math.inf])[0].snapshot
            if retrained.snapshot:
                problem = self._shortfall(replace(member, snapshot=own), retrained.snapshot) if own else None
                if own is None or self._shortfall(member, own):
                    self.job.notice(
                        f"Warning: {name} does not reach its validation score when trained again."
                    )
        if retrained.snapshot and not problem:
            rows = self.trainable.settings.export.retrain_on
            return Final(member, retrained.snapshot, retrained, {"retrained_on": rows})
        if own is None:
            raise RunError(f"{name}: {problem}, and it has no checkpoint. Try `export --trial`.")
        self.job.notice(f"{name}: {problem}, so its checkpoint from the search is exported.")
        return Final(member, own, retrained, {"retrained_on": None, "fallback": problem})

    def _shortfall(self, member: Candidate, retrained: Snapshot) -> str | None:
        """Says so if it is clearly worse than the trial, on the same validation rows where that is known."""
        objective, trial = self.trainable.settings.objective, member.record.value
        # Of several folds, retraining scores only the first.
        before = member.snapshot.predictions[: len(retrained.predictions)] if member.snapshot else None
        if before is not None:
            trial = self.trainable.score(before, [objective]).get(objective, trial)
        if trial is None:
            return None
        now = retrained.metrics[objective]
        if (loss := as_cost(objective, now - trial)) <= _CLEARLY_WORSE * error_in(objective, trial):
            return None
        if before is not None and objective != LOSS:
            rows, after = self.trainable.dataset.held_out(before), retrained.predictions
            if loss <= 2 * error_of_difference(objective, rows.labels, before, after, rows.weights):
                return None  # A few rows could have fallen either way.
        return f"retraining gave a clearly worse {objective}, {now:.4g} against {trial:.4g}"
