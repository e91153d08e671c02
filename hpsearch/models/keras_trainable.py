"""What the trainables that train Keras networks share: encoded rows, and the way to the export."""

import hashlib
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpsearch.base.errors import RunError
from hpsearch.base.listener import Listener, TrialRecord
from hpsearch.base.objective import LOSS, Array
from hpsearch.base.trial import Params, Trial
from hpsearch.config.program import Program
from hpsearch.models.cautions import later_test_rows
from hpsearch.models.ensembling import with_ensemble
from hpsearch.models.export.conversion import (
    add_converted,
    optional_formats,
    refuse_failed_formats,
    require_converters,
)
from hpsearch.models.export.plan import ExportPlan, TrainedNetwork, Unseen
from hpsearch.models.export.settling import settled
from hpsearch.models.kept_snapshots import BestSnapshots
from hpsearch.models.own_metric import probe
from hpsearch.models.presentation import ModelPresentation, described
from hpsearch.models.publishing_time import UNTIMED, PublishingTime
from hpsearch.models.retraining import Final, Retraining
from hpsearch.models.settings.config import Config
from hpsearch.models.settings.model import ModelSettings
from hpsearch.models.settings.recipe import recipe_of
from hpsearch.models.spare_time import PLANNED_SEEDS, seconds_for_seeds
from hpsearch.models.standing import is_step_back
from hpsearch.networks.needs import TensorFlowNeeds
from hpsearch.networks.snapshot import Retrained, Snapshot
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.metrics import is_own, score
from hpsearch.tabular.settings.sources import RayRows
from hpsearch.trials.base import (
    Candidate,
    Description,
    JobContext,
    Rivals,
    Selection,
    StepBack,
    Timed,
    Trainable,
)

if TYPE_CHECKING:
    from hpsearch.models.keras_trainer import KerasTrainer
    from hpsearch.tabular.data.table import Table

_CHANGE_RESULTS = {"early_stopping_epochs", "precision", "gradient_accumulation", "freeze"}
"""Of `training`. Its `epochs` become a fixed value of the space."""
_VERIFIED_ROWS = 256
_WEIGHED_ROWS = 2048


class KerasTrainable(Trainable):
    """`plan` sets `table`, and replaces `settings` by the completed ones."""

    Settings, presentation = ModelSettings, ModelPresentation()
    settings: ModelSettings
    table: "Table"
    dataset: Dataset
    earlier: Encoding | None = None
    takes_text = False
    preload: Sequence[str] = ()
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

    @property
    def publishing_time(self) -> PublishingTime:
        folds, counts = self.dataset.fold_count, self.table.row_counts
        ratio = 1 / (folds - 1) if folds > 1 else 1 + counts["validation"] / counts["train"]
        return PublishingTime(
            retraining_ratio=ratio if self.settings.export.retrain_on == "all" else 1,
            trained_rows=counts["train"] * max(folds - 1, 1),
            test_rows=counts["test"],
            lookups=sum(each.is_text for each in self.dataset.encoding.features),
            formats=self._formats,
        )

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
        members, estimates = in_turn[: self.settings.export.ensemble] or [UNTIMED], self.publishing_time
        once, with_seeds = (estimates.in_all(members * seeds, workers) for seeds in (1, PLANNED_SEEDS))
        return min(with_seeds, once + seconds_for_seeds(self.settings))

    def retraining_job(
        self, member: Candidate, on_all_rows: bool, latest_start: float, deadline: float
    ) -> Callable[[], Retrained]:
        trainer, trial = self.trainer(), member.trial(self.settings.objective)
        epochs = member.record.best_epoch or member.config.epochs
        return lambda: trainer().retrain(
            trial, epochs, on_all_rows=on_all_rows, latest_start=latest_start, deadline=deadline
        )

    def export_facts(self) -> object:
        return self._written_export, self.table.fingerprint, self._test_digest

    @cached_property
    def _test_digest(self) -> str:
        digest, test = hashlib.sha256(), self.table.test
        digest.update("".join(each.class_type or "" for each in self.table.label.parts).encode())
        for array in [*test.inputs.values(), test.labels, test.weights] if test else ():
            if array is not None:
                digest.update("\0".join(array).encode() if array.dtype == object else array.tobytes())
        return digest.hexdigest()

    def publish(self, job: JobContext, selection: Selection, folder: Path) -> dict[str, Any]:
        settings, table, members = self.settings, self.table, selection.members
        trainer = self.trainer(member.config for member in members)
        retraining = Retraining(self, job)
        finals = retraining.with_more_seeds(retraining.of(members), self.seeds)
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
            held_out=retraining.held_out(finals),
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
            if before := final.without_validation_rows:
                network = TrainedNetwork(
                    final.member.config, final.member.record.params, before.weights[0], 1
                )
                return Unseen(rows, "validation", network)
        return Unseen(self.table.sample(_WEIGHED_ROWS), "training")

    def _encode(self, folder: Path, scalings: Iterable[str]) -> None:
        try:
            self.dataset = self.table.encode(folder, list(scalings), self.earlier)
        except OSError as error:
            raise RunError(
                f"The encoded data cannot be written: {error}. TMPDIR sets where it goes."
            ) from error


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
    members = {str(final.member.record.number): final.retrained.history for final in finals}
    return {**finals[0].retrained.history, **({"members": members} if len(finals) > 1 else {})}
