"""A KerasTuner model, as the command sees it. Workers run its file, and it defines parameters as it runs."""

from functools import partial
from typing import TYPE_CHECKING, Any, cast

from hpsearch.data.dataset import Dataset
from hpsearch.errors import KeyPath, SettingError
from hpsearch.spec.data import DataSettings
from hpsearch.spec.dimensions import fixed
from hpsearch.spec.settings import Settings
from hpsearch.tasks.registry import TASKS
from hpsearch.trainables.base import JobContext, Plan
from hpsearch.trainables.defaults import with_epochs_and_checked, with_objective
from hpsearch.trainables.keras_trainable import KerasTrainable
from hpsearch.trainables.keras_tuner.loaded import KERAS_BATCH_SIZE, Loaded
from hpsearch.trainables.own_metric import with_own_metrics

if TYPE_CHECKING:
    from hpsearch.data.table import Table
    from hpsearch.trainables.keras_tuner.trainer import UserTrainer

_SPACE_KEYS = ("batch_size", "epochs", "scaling")


class KerasTunerModel(KerasTrainable):
    preload = (f"{__package__}.trainer",)

    def __init__(self, settings: Settings) -> None:
        _refuse_what_cannot_work(settings)
        super().__init__(settings)
        assert settings.model is not None
        self._code = settings.model

    def __str__(self) -> str:
        return self._code.file.name

    @staticmethod
    def is_named_in(settings: Settings) -> bool:
        return settings.model is not None

    @staticmethod
    def build_trainer(settings: Settings, dataset: Dataset) -> "UserTrainer":
        from hpsearch.trainables.keras_tuner.trainer import UserTrainer

        return UserTrainer(settings, dataset)

    def plan(self, job: JobContext) -> Plan:
        self.settings = with_own_metrics(self.settings, job)
        self.table = cast("Table", self._load(job)) if self.settings.data.loader else self.read_table()
        self.settings = complete(self.settings, self.table.label.task)
        fingerprint = self.checked_fingerprint() | {"model": str(self._code)}
        return Plan(self.settings, fingerprint, self.table.notes, self._code.digest(("model",)))

    def set_up(self, job: JobContext) -> None:
        super().set_up(job)
        trainer = partial(self.build_trainer, self.settings, self.dataset)
        job.map([lambda: trainer().user.check()])

    def check(self, job: JobContext) -> Any:
        self.set_up(job)
        if self.table.features:
            self.table.read_every_cell()
        return self.table

    def _load(self, job: JobContext) -> Loaded:
        [loaded], export = job.map([partial(_describe_loaded, self.settings.data)]), self.settings.export
        if loaded.is_streamed:
            if export.retrain_on == "all" and "retrain_on" in export.model_fields_set:
                raise SettingError(("export", "retrain_on"), "tf.data datasets are not merged. Use train.")
            export = export.model_copy(update={"retrain_on": "train"})
            self.settings = self.settings.model_copy(update={"export": export})
        return loaded


def complete(settings: Settings, task: str) -> Settings:
    """No built-in space applies, and the batch size defaults to that of `fit`."""
    space = settings.space
    batch_size = space.batch_size if "batch_size" in space.model_fields_set else fixed(KERAS_BATCH_SIZE)
    space = space.model_copy(update={"preset": None, "batch_size": batch_size})
    return with_epochs_and_checked(with_objective(settings, task), space, task)


def _describe_loaded(data: DataSettings) -> Loaded:
    from hpsearch.trainables.keras_tuner.loading import describe_loaded

    return describe_loaded(data)


def _refuse_what_cannot_work(settings: Settings) -> None:
    loader = settings.data.loader
    written = settings.space.model_dump(exclude_unset=True)
    for key in written:
        if key not in _SPACE_KEYS and (key != "preset" or written[key] not in (None, "auto")):
            raise SettingError(
                ("space", key),
                f"{settings.model} declares what is searched, so this would be ignored. "
                f"Beside model, space takes only {', '.join(_SPACE_KEYS)}.",
            )
    if loader and "scaling" in written:
        raise SettingError(("space", "scaling"), "what data.loader returns is not scaled.")
    if loader and (edge := [name for name in settings.export.formats if name in ("litert", "onnx")]):
        raise SettingError(
            ("export", "formats"), f"{edge[0]} is written only for tables, and not with data.loader."
        )
    for key in ("threshold", "intervals"):
        if loader and getattr(settings.export, key):
            raise SettingError(
                ("export", key), "with data.loader the model is exported as it is, without this."
            )
    for path, (is_used, advice) in _unsupported(settings).items():
        if is_used:
            raise SettingError(path, f"this does not work with a model of your own. {advice}")


def _unsupported(settings: Settings) -> dict[KeyPath, tuple[object, str]]:
    training, study = settings.training, settings.study
    one_device, enqueue = "Each trial trains on one device.", "Optuna's enqueue_trial can queue a trial."
    no_latency = "Of the costs, only parameters is measured."
    return {
        ("data", "label"): (len(settings.data.labels) > 1, "It predicts one label."),
        ("data", "task"): (
            settings.data.task and TASKS[settings.data.task].is_chosen_by_objective,
            "Use regression, with an output layer that is never negative.",
        ),
        ("data", "folds"): (settings.data.folds, "Hold rows out with data.validation."),
        ("training", "distribute_strategy"): (training.distribute_strategy != "single", one_device),
        ("ray", "ranks"): (settings.ray.ranks > 1, one_device),
        ("training", "precision"): (training.precision != "float32", "Set a dtype policy in build."),
        ("training", "gradient_accumulation"): (
            training.gradient_accumulation > 1,
            "Give your optimizer gradient_accumulation_steps.",
        ),
        ("training", "init_from"): (training.init_from, "Load the weights in build."),
        ("export", "ensemble"): (settings.export.ensemble > 1, "The best trial is exported alone."),
        ("study", "sampler"): (
            study.sampler.name in ("grid", "qmc"),
            "Use tpe or random, which also end once every configuration is tried.",
        ),
        ("study", "start_with"): (study.start_with, enqueue),
        ("study", "warm_start_from"): (study.warm_start_from, enqueue),
        ("objective",): ("latency" in settings.objectives, no_latency),
        ("study", "constraints", "latency"): ("latency" in study.constraints, no_latency),
    }
