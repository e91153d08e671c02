"""The built-in network, as the command sees it: its table, its space, and any model that it starts from."""

import hashlib
import os
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

from hpsearch.base.errors import InputError, SettingError, listed, quoted
from hpsearch.config.dimensions import fixed
from hpsearch.models.built_in.default_spaces import SMALL_TABLE_ROWS, default_space, with_built_in
from hpsearch.models.built_in.for_the_table import ranges_for, time_to_split_by
from hpsearch.models.built_in.size import has_few_values, mean_flops_per_step, one_hot_width
from hpsearch.models.defaults import with_epochs_and_checked, with_objective
from hpsearch.models.export.folder import read_folder
from hpsearch.models.keras_trainable import KerasTrainable
from hpsearch.models.own_metric import with_own_metrics
from hpsearch.models.publishing_time import SCORING_A_ROW, PublishingTime
from hpsearch.models.settings.catalog import KERNEL, MLP, TREES
from hpsearch.models.settings.config import Config
from hpsearch.models.settings.model import ModelSettings
from hpsearch.models.settings.space import Space
from hpsearch.networks.snapshot import Retrained
from hpsearch.tabular.columns.scaling import STEADY
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.settings.data import Split
from hpsearch.tabular.tasks.registry import TASKS, task_for
from hpsearch.trials.base import Candidate, JobContext, Plan

if TYPE_CHECKING:
    from hpsearch.models.keras_trainer import KerasTrainer
    from hpsearch.tabular.data.table import Table

_ARCHITECTURE = ("scaling", "category_embedding", "normalization", "residual", "heads")
_FAMILY_ROWS, _FAMILY_WIDTH, _FAMILY_UNITS = 100_000, 1_000, 100
_FINE_TUNING_RATES = {"min": 1e-5, "max": 3e-3, "log": True}
_FLOPS_THAT_REPAY_THREADS = 1e8
"""In a step. On smaller ones, waking a second thread makes training up to three times as slow."""


class BuiltIn(KerasTrainable):
    takes_text = True

    def __init__(self, settings: ModelSettings) -> None:
        if settings.data.loader:
            raise SettingError(
                ("data", "loader"), "the built-in network reads tables. Name yours under model."
            )
        super().__init__(settings)
        is_plain = settings.training.precision == "float32"
        modules = ["without_onednn"] * is_plain + ["deferred_api", "trainer"]
        if settings.space.preset or TREES in settings.space.family.values:
            modules.append("boosting")  # Later, LightGBM would take a second to import scikit-learn.
        self.preload = [f"{__package__}.{name}" for name in modules]

    @staticmethod
    def build_trainer(
        settings: ModelSettings, dataset: Dataset, *, on_one_thread: bool = False
    ) -> "KerasTrainer":
        from hpsearch.models.built_in.trainer import MlpTrainer, use_one_thread

        if on_one_thread:
            use_one_thread()
        return MlpTrainer(settings, dataset)

    def trainer(self, configs: Iterable[Config] = ()) -> "partial[KerasTrainer]":
        return partial(super().trainer(configs), on_one_thread=self._trains_on_one_thread)

    @cached_property
    def _trains_on_one_thread(self) -> bool:
        is_small = mean_flops_per_step(self.settings.space, self.dataset.encoding) < _FLOPS_THAT_REPAY_THREADS
        return is_small and "TF_NUM_INTRAOP_THREADS" not in os.environ

    def plan(self, job: JobContext) -> Plan:
        self.settings = with_own_metrics(self.settings, job)
        written = self._starting_from_earlier() if self.settings.training.init_from else self.settings
        self.table = self.read_table(task := task_for(written.objective))
        written = self._validating_like_the_test(written, task) if written.space.preset else written
        for name in map(str, written.space.family.values):
            if obstacle := _why_not(name, written, self.table):
                raise SettingError(("space", "family"), f"{name} {obstacle}.")
        rows, has_families = self.table.row_counts["train"], not _why_not(TREES, written, self.table)
        defaults = default_space(written, self.table.task, rows)
        for ranges in defaults.values():
            ranges |= ranges_for(self.table, written)
            ranges["family"] = {name: own for name, own in ranges["family"].items() if _takes(name, rows)}
            if all(has_few_values(each) for each in self.table.features if each.index_count):
                ranges["family"].pop("sparse", None)
        resolve = partial(complete, written, self.table.task, rows, has_families=has_families)
        self.settings = resolve(defaults)
        if self.settings.data.folds != written.data.folds:  # A built-in space's choice, for a small table.
            self.table = self.read_table(task)
        fingerprint = self.checked_fingerprint()
        if written.space.preset and (obstacle := _beyond_families(self.table)):
            self.table.notes.append(f"Only MLPs are searched, since a model of trees {obstacle}.")
        if self.settings.space.scaling == fixed(STEADY) and self.table.clocks:
            self.table.notes.append(
                f"So that they cannot learn past days by heart, the models ignore the passing of time in "
                f"{listed(list(self.table.clocks))}. To let them see it, set space.scaling to robust."
            )
        if self._names_kernel:
            self.table.notes.append(
                "space.family names kernel: an export with a kernel network holds the training rows, "
                "and whoever has it can read them back."
            )
        if self.earlier:
            fingerprint["training.init_from"] = hashlib.sha256(self._earlier_model).hexdigest()[:12]
        return Plan(self.settings, fingerprint, self.table.notes, defaults=defaults, resolve=resolve)

    def _validating_like_the_test(self, written: ModelSettings, task: str | None) -> ModelSettings:
        """Random validation rows reward a model for learning each day by heart, which later rows punish."""
        from hpsearch.models.table_reading import stored_fingerprint

        is_small = self.table.row_counts["train"] < SMALL_TABLE_ROWS
        if is_small or not (column := time_to_split_by(self.table, written)):
            return written
        if stored_fingerprint(written).get("split") == self.table.fingerprint["split"]:
            return written  # A study goes on as it began.
        data = written.data.with_defaults(split=Split(time=column))
        self.settings = written = written.model_copy(update={"data": data})
        self.table = self.read_table(task)
        self.table.notes.append(
            f"The test rows are later than the others by {quoted(column)}, so the latest training rows are "
            "used for validation. To draw them at random, set data.split to random."
        )
        return written

    def set_up(self, job: JobContext) -> None:
        super().set_up(job)
        if self.earlier:
            self.dataset.earlier_model.write_bytes(self._earlier_model)

    @property
    def publishing_time(self) -> PublishingTime:
        whole, counts = super().publishing_time, self.table.row_counts
        sample = cast(int, self.settings.space.sample_rows.at_quantile(0))
        if not (0 < sample < counts["train"] and self.settings.export.retrain_on == "all"):
            return whole
        scoring = SCORING_A_ROW * counts["validation"]
        ratio = whole.retraining_ratio * (counts["train"] + scoring) / (sample + scoring)
        return replace(whole, retraining_ratio=ratio, trained_rows=sample)

    def why_withheld(self, config: Config) -> str | None:
        if not config.holds_training_rows or self._names_kernel:
            return None
        return (
            "a kernel network holds its training rows, so it is exported only where space.family names it. "
            "To allow that, add `--set 'space.family=[mlp,trees,kernel]'`."
        )

    @property
    def _names_kernel(self) -> bool:
        return KERNEL in self.settings.space.family.values

    def retraining_job(
        self, member: Candidate, on_all_rows: bool, latest_start: float, deadline: float
    ) -> Callable[[], Retrained]:
        if member.config.is_mlp or not (on_all_rows and member.snapshot):
            return super().retraining_job(member, on_all_rows, latest_start, deadline)
        trainer: Any = self.trainer()
        trial, fitted = member.trial(self.settings.objective), member.snapshot.weights
        return lambda: trainer().refit(trial, fitted, latest_start, deadline)

    def _starting_from_earlier(self) -> ModelSettings:
        key, settings = ("training", "init_from"), self.settings
        assert settings.training.init_from is not None
        try:
            folder, info, self.earlier = read_folder(settings.training.init_from)
            if "model" in info:
                raise InputError(f"it holds {info['model']}, not a built-in network.")
            self._earlier_model = (path := folder / "model.keras").read_bytes()
            if not zipfile.is_zipfile(path):
                raise InputError(f"{path} is damaged. Restore it from a copy, or export the model again.")
        except (InputError, OSError) as error:
            raise SettingError(key, str(error)) from None
        configs = [each["config"] for each in (info["ensemble"]["members"] if "ensemble" in info else [info])]
        config = next((each for each in configs if each.get("family", {"name": MLP})["name"] == MLP), None)
        if config is None:
            raise SettingError(key, "only an MLP can be fine-tuned, and it holds none.")
        return settings.model_copy(update={"space": _with_architecture(settings.space, config)})


def complete(
    settings: ModelSettings,
    task: str,
    rows: int,
    defaults: Mapping[str, Any],
    *,
    has_families: bool = True,
) -> ModelSettings:
    """Fill in the objective and the space, and refuse what does not fit the task."""
    settings = with_objective(settings, task)
    if preset := settings.space.preset:
        # A study from before samples has only MLPs on a large table, and its trials name no family.
        has_families &= rows <= _FAMILY_ROWS or "sample_rows" in defaults[f"space.{preset}"]
        settings = with_built_in(settings, rows, defaults, has_families=has_families)
    losses = TASKS[task].losses
    space = settings.space.with_defaults(loss=fixed(losses[0]))
    for loss in (each for each in space.loss.values if each not in losses):
        problem = f'"{loss}" does not fit a {task} label. Use {" or ".join(losses)}, or set data.task.'
        raise SettingError(("space", "loss"), problem)
    if not TASKS[task].smooths_labels and space.label_smoothing != fixed(0):
        problem = f"only classes can be smoothed, and this is a {task}."
        raise SettingError(("space", "label_smoothing"), problem)
    return with_epochs_and_checked(settings, space, task)


def _why_not(family: str, settings: ModelSettings, table: "Table") -> str | None:
    if family == MLP:
        return None
    reasons = {
        f"takes at most {_FAMILY_ROWS:,} training rows": not _takes(family, table.row_counts["train"]),
        "cannot be fine-tuned": settings.training.init_from,
        "is fitted on one device": settings.training.distribute_strategy != "single",
        "takes no limit on parameters or latency": settings.recorded_costs,
    }
    return _beyond_families(table) or next((reason for reason, holds in reasons.items() if holds), None)


def _takes(family: str, rows: int) -> bool:
    return family in (MLP, TREES) or rows <= _FAMILY_ROWS


def _beyond_families(table: "Table") -> str | None:
    width = one_hot_width(table.features)
    reasons = {
        f"takes at most {_FAMILY_WIDTH:,} numbers and categories": width > _FAMILY_WIDTH,
        f"takes at most {_FAMILY_UNITS} classes or labels": len(table.label.unit_names) > _FAMILY_UNITS,
        "cannot be fitted to a streamed table": table.stream,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _with_architecture(space: Space, earlier: dict[str, Any]) -> Space:
    """What the space leaves out is as in the earlier model. With no space, the learning rate is searched."""
    embedding = earlier["numeric_embedding"]
    inherited = {name: earlier[name] for name in (*_ARCHITECTURE, "hidden_units")}
    inherited["numeric_embedding"] = {embedding["name"]: embedding["settings"]}
    inherited |= {"linear_path": True} if earlier.get("linear_path") else {}
    if space.preset:
        inherited["learning_rate"] = _FINE_TUNING_RATES
    return Space.model_validate(
        inherited | space.model_dump(mode="json", exclude_unset=True, exclude={"preset"})
    )
