"""The built-in network, as the command sees it: its table, its space, and any model that it starts from."""

import hashlib
from functools import partial
from typing import TYPE_CHECKING, Any

from hpsearch.data.dataset import Dataset
from hpsearch.errors import InputError, SettingError
from hpsearch.export.folder import read_folder
from hpsearch.spec.dimensions import fixed
from hpsearch.spec.settings import EDITION, Settings
from hpsearch.spec.space import Space
from hpsearch.tasks.registry import TASKS, task_for
from hpsearch.trainables.base import JobContext, Plan
from hpsearch.trainables.defaults import with_epochs_and_checked, with_objective
from hpsearch.trainables.keras_trainable import KerasTrainable
from hpsearch.trainables.mlp.builtin import with_builtin
from hpsearch.trainables.own_metric import with_own_metrics

if TYPE_CHECKING:
    from hpsearch.data.table import Table
    from hpsearch.trainables.keras_trainer import KerasTrainer

_ARCHITECTURE = ("scaling", "category_embedding", "normalization", "residual", "heads")
_FINE_TUNING_RATES = {"min": 1e-5, "max": 3e-3, "log": True}


class Mlp(KerasTrainable):
    takes_text = True

    def __init__(self, settings: Settings) -> None:
        if settings.data.loader:
            raise SettingError(
                ("data", "loader"), "the built-in network reads tables. Name yours under model."
            )
        super().__init__(settings)
        is_plain = settings.training.precision == "float32"
        self.preload = [f"{__package__}.without_onednn"] * is_plain + [f"{__package__}.trainer"]

    @staticmethod
    def is_named_in(settings: Settings) -> bool:
        return True

    @staticmethod
    def build_trainer(settings: Settings, dataset: Dataset) -> "KerasTrainer":
        from hpsearch.trainables.mlp.trainer import MlpTrainer

        return MlpTrainer(settings, dataset)

    def plan(self, job: JobContext) -> Plan:
        self.settings = with_own_metrics(self.settings, job)
        written = self._starting_from_earlier() if self.settings.training.init_from else self.settings
        self.table = self.read_table(task := task_for(written.objective))
        sized = partial(complete, written, self.table.task, self.table.row_counts["train"])
        self.settings = sized(written.study.timeout, EDITION)
        if self.settings.data.folds != written.data.folds:  # A built-in space's choice, for a small table.
            self.table = self.read_table(task)
        fingerprint = self.checked_fingerprint()
        if self.earlier:
            fingerprint["training.init_from"] = hashlib.sha256(self._earlier_model).hexdigest()[:12]
        return Plan(
            self.settings, fingerprint, self.table.notes, sized=sized if written.space.preset else None
        )

    def set_up(self, job: JobContext) -> None:
        super().set_up(job)
        if self.earlier:
            self.dataset.earlier_model.write_bytes(self._earlier_model)

    def check(self, job: JobContext) -> "Table":
        self.table.read_every_cell()
        return self.table

    def _starting_from_earlier(self) -> Settings:
        key, settings = ("training", "init_from"), self.settings
        assert settings.training.init_from is not None
        try:
            folder, info, self.earlier = read_folder(settings.training.init_from)
            if "model" in info:
                raise InputError(f"it holds {info['model']}, not a built-in network.")
            self._earlier_model = (folder / "model.keras").read_bytes()
        except (InputError, OSError) as error:
            raise SettingError(key, str(error)) from None
        config = (info["ensemble"]["members"][0] if "ensemble" in info else info)["config"]
        return settings.model_copy(update={"space": _with_architecture(settings.space, config)})


def complete(
    settings: Settings, task: str, rows: int, timeout: float | None = None, edition: int = EDITION
) -> Settings:
    """Fill in the objective and the space, sized for `timeout`, and refuse what does not fit the task."""
    settings = with_objective(settings, task)
    if settings.space.preset:
        settings = with_builtin(settings, task, rows, timeout)
    space, losses = settings.space, TASKS[task].losses
    if "loss" not in space.model_fields_set:
        space = space.model_copy(update={"loss": fixed(losses[0])})
    for loss in (each for each in space.loss.values if each not in losses):
        problem = f'"{loss}" does not fit a {task} label. Use {" or ".join(losses)}, or set data.task.'
        raise SettingError(("space", "loss"), problem)
    if not TASKS[task].smooths_labels and space.label_smoothing != fixed(0):
        problem = f"only classes can be smoothed, and this is a {task}."
        raise SettingError(("space", "label_smoothing"), problem)
    return with_epochs_and_checked(settings, space, task)


def _with_architecture(space: Space, earlier: dict[str, Any]) -> Space:
    """What the space leaves out is as in the earlier model. With no space, the learning rate is searched."""
    embedding = earlier["numeric_embedding"]
    inherited = {name: earlier[name] for name in (*_ARCHITECTURE, "hidden_units")}
    inherited["numeric_embedding"] = {embedding["name"]: embedding["settings"]}
    if space.preset:
        inherited["learning_rate"] = _FINE_TUNING_RATES
    return Space.model_validate(
        inherited | space.model_dump(mode="json", exclude_unset=True, exclude={"preset"})
    )
