"""What the trainables that train Keras networks share: encoded rows, retraining and the export."""

import hashlib
import math
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hpsearch.base.errors import RunError, counted
from hpsearch.base.listener import Listener, TrialRecord
from hpsearch.base.objective import LOSS, Array, as_cost
from hpsearch.base.trial import Params, Trial
from hpsearch.config.program import Program
from hpsearch.models.cautions import later_test_rows
from hpsearch.models.ensembling import with_ensemble
from hpsearch.models.export.conversion import (
    add_converted,
    converted,
    optional_formats,
    refuse_failed_formats,
    require_converters,
)
from hpsearch.models.export.formats import FORMATS
from hpsearch.models.export.plan import ExportPlan, TrainedNetwork, Unseen
from hpsearch.models.export.scoring import error_of_difference
from hpsearch.models.export.settling import settled
from hpsearch.models.kept_snapshots import BestSnapshots
from hpsearch.models.own_metric import probe
from hpsearch.models.presentation import ModelPresentation, described
from hpsearch.models.settings.config import Config
from hpsearch.models.settings.model import ModelSettings
from hpsearch.models.settings.recipe import recipe_of
from hpsearch.models.spare_time import MOST_SEEDS, Member, slowness, worth_another_seed
from hpsearch.models.standing import error_in, is_step_back
from hpsearch.networks.needs import TensorFlowNeeds
from hpsearch.networks.snapshot import Retrained, Snapshot
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.metrics import is_own, score
from hpsearch.tabular.settings.sources import RayRows
from hpsearch.tabular.tasks.base import HeldOut
from hpsearch.trials.base import (
    Candidate,
    Description,
    JobContext,
    Rivals,
    Selection,
    StepBack,
    Timed,
    Trainable,
    share_to_best,
)

if TYPE_CHECKING:
    from hpsearch.models.keras_trainer import KerasTrainer
    from hpsearch.tabular.data.table import Table

_CHANGE_RESULTS = {"early_stopping_epochs", "precision", "gradient_accumulation", "freeze"}
"""Of `training`. Its `epochs` become a fixed value of the space."""
_VERIFIED_ROWS = 256
_WEIGHED_ROWS = 2048
_EXPORT_SECONDS, _EXPORT_SECONDS_PER_NETWORK, _EXPORT_SECONDS_PER_LOOKUP = 2.8, 0.5, 0.08
"""A second of the first weighs the columns, and 0.3 writes the report."""
_MARGIN, _SECONDS_TO_CHOOSE = 1.15, 2.0
"""For an ensemble, the last trials must end, and the candidates be loaded and compared."""
_CLEARLY_WORSE = 0.05
"""Of the trial's error."""


class Final(NamedTuple):
    member: Candidate
    snapshot: Snapshot
    history: Mapping[str, Any]
    provenance: dict[str, Any]
    """For info.json: the rows that it was retrained on, or why it is the trial's checkpoint."""

    @property
    def is_on_all_rows(self) -> bool:
        return bool(self.provenance["retrained_on"] == "all")


class KerasTrainable(Trainable):
    """`plan` sets `table`, and replaces `settings` by the completed ones."""

    Settings, presentation = ModelSettings, ModelPresentation()
    settings: ModelSettings
    table: "Table"
    dataset: Dataset
    earlier: Encoding | None = None
    takes_text = False
    preload: Sequence[str] = ()
    retraining_ratio = 0.0
    """How long retraining a trial takes, against the time that the trial took."""
    seeds: Mapping[int, int] | None = None
    """By trial, the networks that an earlier export averaged. Otherwise the time that is left decides."""

    def __init__(self, settings: ModelSettings) -> None:
        if (settings.ray.address and settings.ray.ranks > 1) or settings.resources.nodes > 1:
            training = settings.training.model_copy(update={"distribute_strategy": "multi"})
            settings = settings.model_copy(update={"training": training})
        super().__init__(settings)
        self._written_export = settings.export
        """Without the defaults that follow the timeout."""
        for rows in settings.data.sources.values():
            if isinstance(rows, RayRows):
                _ = rows.materialized  # Now, because its tasks need the CPUs that workers will reserve.

    @property
    def needs(self) -> TensorFlowNeeds:
        strategy = self.settings.training.distribute_strategy
        return TensorFlowNeeds.of(self.preload, strategy, is_on_cluster=self.settings.is_on_cluster)

    @staticmethod
    @abstractmethod
    def build_trainer(settings: ModelSettings, dataset: Dataset) -> "KerasTrainer":
        """Runs in a worker, so this is where TensorFlow is imported."""

    def read_table(self, task: str | None = None) -> "Table":
        """`task` takes the place of regression."""
        from hpsearch.models.table_reading import read_table  # and Polars, once the workers are starting

        data = self.settings.data
        if task and data.task in (None, "regression"):
            data = data.model_copy(update={"task": task})
        return read_table(self.settings.model_copy(update={"data": data}), self.takes_text, self.earlier)

    def program(self) -> Program:
        training = self.settings.training.model_dump(mode="json", include=_CHANGE_RESULTS)
        return Program.of_code(self.settings.model, settings={"training": training})

    def checked_fingerprint(self) -> dict[str, str]:
        """Raises if the held-out rows cannot give the metrics and outputs that are asked for. Adds notes."""
        table, settings, labels = self.table, self.settings, self.table.validation_labels
        table.label.check_metrics(settings.recorded_metrics, labels)
        if notes := table.label.check_options(settings.export.outputs, labels):
            table.notes.extend(notes)
        own = {
            f"the function of {name}": probe(name, table.label, labels)
            for name in settings.objectives
            if is_own(name)
        }
        return table.fingerprint | own

    def check(self, job: JobContext) -> Description:
        if self.table.features:
            self.table.read_every_cell()
        return described(self.table, self.settings)

    def set_up(self, job: JobContext) -> None:
        require_converters(self.settings.export.formats if job.exports else ())
        self._encode(job.folder, [str(name) for name in self.settings.space.scaling.values])
        folds, counts = self.dataset.fold_count, self.table.row_counts
        self.retraining_ratio = 1 / (folds - 1) if folds > 1 else 1 + counts["validation"] / counts["train"]
        if self.settings.export.retrain_on == "train":
            self.retraining_ratio = 1.0

    def trainer(self, configs: Iterable[Config] = ()) -> "partial[KerasTrainer]":
        encoded = set(self.dataset.encoding.scalings)
        if missing := {config.scaling for config in configs} - encoded:
            # Into the same folder: a worker that has mapped the old files keeps them.
            self._encode(self.dataset.folder, encoded | missing)
        return partial(self.build_trainer, self.settings, self.dataset)

    def score(self, predictions: Array, metrics: Sequence[str]) -> dict[str, float]:
        """Fewer predictions than validation rows are for the first of them."""
        rows = self.dataset.held_out(predictions)
        return score([name for name in metrics if name != LOSS], rows.labels, predictions, rows.weights)

    def fixed_trial(self, job: JobContext, given: Params) -> Trial:
        """The one trial of `hpsearch train`. `given` has values for what the user's model draws."""
        settings = self.settings
        return Trial(0, {}, settings.study.seed, None, settings.space.configure({}), settings.objective)

    def listeners(self, trials: Callable[[], Sequence[TrialRecord]]) -> list[Listener]:
        (snapshots := BestSnapshots(self.settings)).drop_strays(trials)
        return [snapshots]

    def snapshot_of(self, record: TrialRecord) -> Snapshot | None:
        return BestSnapshots(self.settings).load(record)

    def combine(self, job: JobContext, single: Selection, rivals: Rivals) -> Selection:
        is_wanted = self.settings.export.ensemble > 1
        return with_ensemble(self.settings, self.score, job, single, rivals) if is_wanted else single

    def refuse_incomplete(self, info: Mapping[str, Any], folder: Path) -> None:
        refuse_failed_formats(info, folder)

    def publishing_seconds(self, best: Sequence[Timed], workers: int) -> float:
        by_family = defaultdict(list)  # An average draws on the best of every family.
        for each in best:
            by_family[self.settings.space.family_of(each.params)].append(each)
        in_turn = list(filter(None, chain.from_iterable(zip_longest(*by_family.values()))))
        members = [
            each.seconds_to_best * self.retraining_ratio for each in in_turn[: self.settings.export.ensemble]
        ]
        training, choosing = max([*members, sum(members) / workers]), _SECONDS_TO_CHOOSE * (len(members) > 1)
        return _MARGIN * training + self.export_seconds(len(members) or 1) + choosing

    def export_seconds(self, members: int) -> float:
        """An estimate of what publishing takes besides training."""
        lookups = sum(each.is_text for each in self.dataset.encoding.features)
        formats = (FORMATS[name] for name in converted(self._formats))
        converting = sum(each.seconds_to_convert(members, lookups) for each in formats)
        writing = _EXPORT_SECONDS_PER_NETWORK * members + _EXPORT_SECONDS_PER_LOOKUP * lookups
        return _EXPORT_SECONDS + writing + converting

    def export_facts(self) -> object:
        digest, test = hashlib.sha256(), self.table.test
        digest.update("".join(each.class_type or "" for each in self.table.label.parts).encode())
        for array in [*test.inputs.values(), test.labels, test.weights] if test else ():
            if array is not None:
                digest.update("\0".join(array).encode() if array.dtype == object else array.tobytes())
        return self._written_export, self.table.fingerprint, digest.hexdigest()

    def publish(self, job: JobContext, selection: Selection, folder: Path) -> dict[str, Any]:
        settings, table, members = self.settings, self.table, selection.members
        trainer = self.trainer(member.config for member in members)
        finals = self._with_more_seeds(job, self._retrain(job, members))
        chosen = _describe(selection, settings.objective, finals)
        if selection.standing and is_step_back(selection.standing, chosen, settings.objective):
            raise StepBack
        networks = [
            TrainedNetwork(of.config, of.record.params, weights, of.share / len(own.weights), own.predictions)
            for of, own, *_ in finals
            for weights in own.weights
        ]
        plan = ExportPlan(
            networks=networks,
            dataset=self.dataset,
            formats=self._formats,
            metrics=[name for name in settings.recorded_metrics if name != LOSS]
            or [table.label.parts[0].objective],
            sample=table.sample(_VERIFIED_ROWS),
            test=table.test,
            info=chosen
            | {"recipe": recipe_of(settings)}
            | ({"leaks": table.leaks} if table.leaks else {})
            | ({"later_test_rows": later} if (later := later_test_rows(table, settings.data)) else {}),
            history=_history(finals),
            unseen=None if table.test or not table.features else self._unseen(finals),
            held_out=self._held_out(job, finals),
            options=settings.export.outputs,
        )
        with job.step("Exporting."):
            [info] = job.map_here([lambda: trainer().write(settled(plan), folder)])
            for warning in info.get("warnings", ()):
                job.notice(f"Warning: {warning}")
            optional = optional_formats(settings, self.dataset.encoding)
            return add_converted(folder, info, plan.formats, plan.sample, job.map_here, optional)

    @property
    def _formats(self) -> list[str]:
        return self.settings.export.required_formats + optional_formats(self.settings, self.dataset.encoding)

    def _unseen(self, finals: Sequence[Final]) -> Unseen:
        """With the first fold of the member that has the largest share."""
        rows = self.table.held_out_sample(_WEIGHED_ROWS)
        for final in finals if len(rows) else ():
            if before := final.member.snapshot if final.is_on_all_rows else final.snapshot:
                network = TrainedNetwork(
                    final.member.config, final.member.record.params, before.weights[0], 1
                )
                return Unseen(rows, "validation", network)
        return Unseen(self.table.sample(_WEIGHED_ROWS), "training")

    def _held_out(self, job: JobContext, finals: Sequence[Final]) -> HeldOut | None:
        """A trial whose predictions are not on this machine is trained again, if they are needed."""
        options, label = self.settings.export.outputs, self.table.label
        found = [each.member.snapshot if each.is_on_all_rows else each.snapshot for each in finals]
        missing = [index for index, snapshot in enumerate(found) if snapshot is None]
        is_wanted = options.need_held_out or (
            options.calibrate and label.parts[0].calibrates and self.table.features
        )
        if missing and is_wanted:
            deadline = math.inf if options.need_held_out else job.deadline - self.export_seconds(len(finals))
            with job.step("Training again without the validation rows, to predict those."):
                runs = job.map([self._job(finals[index].member, False, deadline) for index in missing])
            for index, run in zip(missing, runs, strict=True):
                found[index] = run.snapshot
                if run.problem and options.need_held_out:
                    raise RunError(f"There are no held-out predictions: {run.problem}. Try `export --trial`.")
        parts = [of.member.share * own.predictions for of, own in zip(finals, found, strict=True) if own]
        return self.dataset.held_out(np.sum(parts, axis=0)) if len(parts) == len(finals) else None

    def _retrain(self, job: JobContext, members: Sequence[Candidate]) -> list[Final]:
        """A trial's own checkpoint is kept where that is clearly better."""
        on_all_rows = self.settings.export.retrain_on == "all"
        deadline = job.deadline - self.export_seconds(len(members))
        # A checkpoint has a network for each fold, and exporting those may take longer than retraining.
        deadline += _EXPORT_SECONDS_PER_NETWORK * (self.dataset.fold_count - 1) * len(members)
        which = f"trial {members[0].record.number}" if len(members) == 1 else f"{len(members)} trials"
        # Only a trial that has a checkpoint to fall back on may be cut short.
        jobs = [self._job(each, on_all_rows, deadline if each.snapshot else math.inf) for each in members]
        with job.step(f"Retraining {which} on the training{' and validation' * on_all_rows} rows."):
            return list(map(partial(self._better_of, job), members, job.map(jobs)))

    def _with_more_seeds(self, job: JobContext, finals: list[Final]) -> list[Final]:
        """Only where the clock has ended the search for an average, or the model had them before."""
        study, finals = self.settings.study, list(finals)
        is_cut_short = study.trials is None and job.deadline - time.time() < (study.timeout or 0) / 2
        is_wanted = self.seeds or (is_cut_short and self.settings.export.ensemble > 1)
        places = [at for at, each in enumerate(finals) if is_wanted and each.is_on_all_rows]
        slow = slowness() if places and is_cut_short else 1
        to_export = slow * (self.export_seconds(1) - self.export_seconds(0))
        for _ in range(MOST_SEEDS - 1):
            networks = sum(len(each.snapshot.weights) for each in finals)
            end = job.deadline - slow * self.export_seconds(networks)
            members = [self._to_train_again(finals[at]) for at in places]
            if self.seeds:
                wanted = [self.seeds[finals[at].member.record.number] for at in places]
                found = [at for at, each in enumerate(members) if each.seeds < wanted[at]]
            else:
                found = worth_another_seed(members, end - time.time(), job.worker_count, to_export)
            if not (chosen := [places[each] for each in found]):
                break
            jobs = [self._job(_reseeded(finals[at]), True, end - to_export * len(chosen)) for at in chosen]
            with job.step(f"Training {counted(len(chosen), 'more seed')} for the average."):
                runs = job.map(jobs)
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

    def _to_train_again(self, final: Final) -> Member:
        record = final.member.record
        share_of_epochs = share_to_best(record.best_epoch, record.epochs)
        seconds = _MARGIN * (record.seconds or math.inf) * share_of_epochs * self.retraining_ratio
        return Member(final.member.share, len(final.snapshot.weights), seconds)

    def _job(self, member: Candidate, on_all_rows: bool, deadline: float) -> Callable[[], Retrained]:
        trainer, trial = self.trainer(), member.trial(self.settings.objective)
        epochs = member.record.best_epoch or member.config.epochs
        return lambda: trainer().retrain(trial, epochs, on_all_rows=on_all_rows, deadline=deadline)

    def _better_of(self, job: JobContext, member: Candidate, retrained: Retrained) -> Final:
        name, problem, own = f"Trial {member.record.number}", retrained.problem, member.snapshot
        if retrained.snapshot:
            problem = self._shortfall(member, retrained.snapshot)
        if problem and own is None:
            own = job.map([self._job(member, False, math.inf)])[0].snapshot
            if retrained.snapshot:
                problem = self._shortfall(replace(member, snapshot=own), retrained.snapshot) if own else None
                if own is None or self._shortfall(member, own):
                    job.notice(f"Warning: {name} does not reach its validation score when trained again.")
        if retrained.snapshot and not problem:
            rows = self.settings.export.retrain_on
            return Final(member, retrained.snapshot, retrained.history, {"retrained_on": rows})
        if own is None:
            raise RunError(f"{name}: {problem}, and it has no checkpoint. Try `export --trial`.")
        job.notice(f"{name}: {problem}, so its checkpoint from the search is exported.")
        return Final(member, own, retrained.history, {"retrained_on": None, "fallback": problem})

    def _shortfall(self, member: Candidate, retrained: Snapshot) -> str | None:
        """Says so if it is clearly worse than the trial, on the same validation rows where that is known."""
        objective, trial = self.settings.objective, member.record.value
        # Of several folds, retraining scores only the first.
        before = member.snapshot.predictions[: len(retrained.predictions)] if member.snapshot else None
        if before is not None:
            trial = self.score(before, [objective]).get(objective, trial)
        if trial is None:
            return None
        now = retrained.metrics[objective]
        if (loss := as_cost(objective, now - trial)) <= _CLEARLY_WORSE * error_in(objective, trial):
            return None
        if before is not None and objective != LOSS:
            rows, after = self.dataset.held_out(before), retrained.predictions
            if loss <= 2 * error_of_difference(objective, rows.labels, before, after, rows.weights):
                return None  # A few rows could have fallen either way.
        return f"retraining gave a clearly worse {objective}, {now:.4g} against {trial:.4g}"

    def _encode(self, folder: Path, scalings: Iterable[str]) -> None:
        try:
            self.dataset = self.table.encode(folder, list(scalings), self.earlier)
        except OSError as error:
            raise RunError(
                f"The encoded data cannot be written: {error}. TMPDIR sets where it goes."
            ) from error


def _reseeded(final: Final) -> Candidate:
    record = final.member.record
    return replace(final.member, record=replace(record, seed=record.seed + len(final.snapshot.weights)))


def _describe(selection: Selection, objective: str, finals: list[Final]) -> dict[str, Any]:
    winner = selection.winner
    holds_rows = any(final.member.config.holds_training_rows for final in finals)
    info = selection.info(objective)
    info |= {"config": asdict(winner.config), "seed": winner.record.seed, "holds_training_rows": holds_rows}
    if len(finals) == 1:
        return info | finals[0].provenance
    members = [
        {
            "trial": final.member.record.number,
            "share": final.member.share,
            "value": final.member.record.value,
            "params": dict(final.member.record.params),
            "config": asdict(final.member.config),
            "seed": final.member.record.seed,
            "best_epoch": final.member.record.best_epoch,
            **final.member.lineage_info(),
            **final.provenance,
        }
        for final in finals
    ]
    best_single = {"trial": winner.record.number, "value": winner.record.value}
    ensemble = {"value": info["objective"]["value"], "best_single": best_single, "members": members}
    return info | {"ensemble": ensemble}


def _history(finals: list[Final]) -> dict[str, Any]:
    members = {str(final.member.record.number): final.history for final in finals}
    return {**finals[0].history, **({"members": members} if len(finals) > 1 else {})}
