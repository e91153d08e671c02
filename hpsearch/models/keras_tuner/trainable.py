"""A KerasTuner model, as the command sees it. Workers run its file, and it defines parameters as it runs."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from pydantic import ValidationError

from hpsearch.base.errors import HpsearchError, KeyPath, SettingError, did_you_mean
from hpsearch.base.objective import LOSS, Array
from hpsearch.base.trial import Params, Trial
from hpsearch.config.code import Code
from hpsearch.config.dimensions import fixed
from hpsearch.config.objectives import AUTOMATIC
from hpsearch.models.defaults import with_epochs_and_checked, with_objective
from hpsearch.models.keras_trainable import KerasTrainable
from hpsearch.models.keras_tuner.loaded import KERAS_BATCH_SIZE, UNSCORED, Loaded
from hpsearch.models.keras_tuner.objectives import RETURNED, Rehearsed, own_metrics, scored_metrics
from hpsearch.models.own_metric import with_own_metrics
from hpsearch.models.settings.config import Config
from hpsearch.models.settings.model import ModelSettings
from hpsearch.models.settings.space import Space
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.metrics import METRICS
from hpsearch.tabular.tasks.base import Task
from hpsearch.tabular.tasks.registry import TASKS
from hpsearch.trials.base import Description, JobContext, Plan
from hpsearch.trials.own_code.importing import pinned, travelling_code

if TYPE_CHECKING:
    from hpsearch.models.keras_tuner.trainer import UserTrainer
    from hpsearch.tabular.data.table import Table

Copies = Sequence[tuple[str, Code]]
"""For the model and then the loader: the file's digest, and the copy of it that travels with the job."""

_SPACE_KEYS = ("batch_size", "epochs", "scaling")


class KerasTunerModel(KerasTrainable):
    preload = (f"{__package__}.trainer",)

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        _refuse_what_cannot_work(self.settings)
        assert settings.model is not None
        self._code, self._is_automatic = settings.model, settings.objective == AUTOMATIC
        self._copies: Copies = ()

    def __str__(self) -> str:
        return str(self._code) if self._code.pickled else self._code.file.name

    @staticmethod
    def build_trainer(settings: ModelSettings, dataset: Dataset) -> "UserTrainer":
        from hpsearch.models.keras_tuner.trainer import UserTrainer

        return UserTrainer(settings, dataset)

    def plan(self, job: JobContext) -> Plan:
        self.settings = with_own_metrics(self.settings, job)
        self._copies = _travelling(self.settings, job)
        if self._code.file.is_file() and not self._copies:
            self.settings = self.settings.model_copy(update={"model": pinned(self._code)})
        self.table = cast("Table", self._load(job)) if self.settings.data.loader else self.read_table()
        self.settings = complete(self.settings, self.table.label)
        fingerprint = self.checked_fingerprint() | {"model": str(self._code)}
        if shared := [name for name in own_metrics(self.settings) if name in (*METRICS, LOSS)]:
            fingerprint["what the model scores itself"] = ", ".join(shared)
        return Plan(self.settings, fingerprint, self.table.notes, self._code.digest(("model",)))

    def set_up(self, job: JobContext, *, connects: bool = True) -> None:
        super().set_up(job)
        found = self._rehearse(job, {}, connects=connects)
        if found.overrides_fit and not own_metrics(self.settings):
            self._choose_objective(found, job)

    def check(self, job: JobContext) -> Description:
        self.set_up(job, connects=False)
        return super().check(job)

    def trainer(self, configs: Iterable[Config] = ()) -> Any:
        settings, dataset = super().trainer(configs).args
        return partial(_build_trainer, settings, dataset, self._copies)

    def score(self, predictions: Array, metrics: Sequence[str]) -> dict[str, float]:
        if self.table.label == UNSCORED or not getattr(self.table, "is_ordered", True):
            return {}
        return super().score(
            predictions, [name for name in metrics if name not in own_metrics(self.settings)]
        )

    def fixed_trial(self, job: JobContext, given: Params) -> Trial:
        found = self._rehearse(job, given)
        left = {name: value for name, value in given.items() if name not in found.drawn}
        for name in sorted(left.keys() - {*_SPACE_KEYS}) if not found.unfinished else ():
            hint = did_you_mean(name, [*found.drawn, *_SPACE_KEYS], otherwise="With these values it takes")
            raise SettingError(("model",), f'it draws no "{name}". {hint}')
        if defaults := [name for name in found.drawn if name not in given]:
            job.notice(f"No value is given for {', '.join(defaults)}, so the default is used.")
        ours = {name: left.pop(name) for name in _SPACE_KEYS if name in left}
        parsed = _space_of(ours)
        space = self.settings.space.model_copy(update={name: getattr(parsed, name) for name in ours})
        self.settings = self.settings.model_copy(update={"space": space})
        return replace(super().fixed_trial(job, {}), params=found.drawn | left)

    def _rehearse(self, job: JobContext, given: Params, *, connects: bool = True) -> Rehearsed:
        return job.map([partial(_rehearse, self.trainer(), given, connects)])[0]

    def _choose_objective(self, found: Rehearsed, job: JobContext) -> None:
        """With none written, it is the number that `fit` returns. A study keeps its first one."""
        stored = _stored_objective(self.settings) if self._is_automatic else self.settings.objective
        if stored == RETURNED or (stored is None and RETURNED in found.returned):
            self.settings = self.settings.model_copy(update={"objectives": (RETURNED,)})
            _refuse_ensemble(self.settings, "an average has no value of fit's to be chosen by.")
            return
        name = next(iter(found.returned), RETURNED)
        advice = (
            f"Trials are ranked by {self.settings.objective}. To rank them by what it returns, "
            f"start a study with objective: {{name: {name}, direction: minimize}}."
        )
        if found.returned:
            job.notice(f"The model's fit returns a value, which is not used. {advice}")
        elif found.unfinished and stored is None:
            job.notice(f"The model's fit did not finish on a few rows: {found.unfinished}. {advice}")

    def _load(self, job: JobContext) -> Loaded:
        settings = self.settings
        # The hosts of a group have not met yet, and each describes its own rows.
        run = job.map_here if settings.training.distribute_strategy == "multi" else job.map
        [loaded], export = run([partial(_describe_loaded, settings, self._copies)]), settings.export
        if loaded.is_streamed:
            if export.retrain_on == "all" and "retrain_on" in export.model_fields_set:
                raise SettingError(("export", "retrain_on"), "tf.data datasets are not merged. Use train.")
            export = export.model_copy(update={"retrain_on": "train"})
            self.settings = settings.model_copy(update={"export": export})
        if not loaded.is_ordered:
            _refuse_ensemble(settings, "trials cannot be averaged row by row while validation is shuffled.")
        return loaded


def complete(settings: ModelSettings, label: Task) -> ModelSettings:
    """No built-in space applies, and the batch size defaults to that of `fit`."""
    space = settings.space
    space = space.with_defaults(batch_size=fixed(KERAS_BATCH_SIZE)).model_copy(update={"preset": None})
    if label == UNSCORED:
        settings = _for_unscored(settings)
    settings = with_objective(settings, label.task)
    if own := own_metrics(settings):
        _refuse_ensemble(
            settings, f"an average has no {own[0]} of the model's to be chosen by. Name a metric."
        )
    others = tuple(name for name in settings.objectives if name not in own) or (LOSS,)
    checked = with_epochs_and_checked(settings.model_copy(update={"objectives": others}), space, label.task)
    return checked.model_copy(update={"objectives": settings.objectives})


def _for_unscored(settings: ModelSettings) -> ModelSettings:
    if settings.objective == AUTOMATIC:
        settings = settings.model_copy(update={"objectives": (LOSS,)})
    for name in (name for name in scored_metrics(settings) if name != LOSS):
        raise SettingError(
            settings.key_of_metric(name),
            f"{name} needs one array of labels. With several or none, the objective is val_loss, or what "
            "the model logs, as in {name: val_price_mae, direction: minimize}.",
        )
    if settings.data.task:
        raise SettingError(
            ("data", "task"), "it describes one array of labels, but there are several or none."
        )
    return settings


def _refuse_ensemble(settings: ModelSettings, problem: str) -> None:
    if settings.export.ensemble > 1:
        raise SettingError(("export", "ensemble"), problem)


def _space_of(written: Params) -> Space:
    try:
        return Space.model_validate(written)
    except ValidationError as error:
        first = error.errors()[0]
        raise SettingError(("space", first["loc"][0]), first["ctx"]["error"].problem) from None


def _stored_objective(settings: ModelSettings) -> str | None:
    from hpsearch.storage.reading import read_study

    with suppress(HpsearchError), read_study(settings) as study:
        return study.objective
    return None


def _travelling(settings: ModelSettings, job: JobContext) -> Copies:
    named = {("model",): settings.model, ("data", "loader"): settings.data.loader}
    digests = [(code, code.digest(key)) for key, code in named.items() if code and job.is_remote]
    try:
        return [(digest, travelling_code(code, settings, job)) for code, digest in digests]
    except SettingError as error:
        job.notice(f"Every node needs the model's files at the same path: {error.problem}")
        return ()


def _on_this_machine(settings: ModelSettings, copies: Copies) -> ModelSettings:
    """A worker that has the same file at the same path runs that, beside whatever did not travel."""
    codes = [settings.model, settings.data.loader]
    for index, (digest, copy) in enumerate(copies):
        original = cast(Code, codes[index])
        is_here = original.pickled or (os.access(original.file, os.R_OK) and original.digest(()) == digest)
        codes[index] = original if is_here else copy
    data = settings.data.model_copy(update={"loader": codes[1]})
    return settings.model_copy(update={"model": codes[0], "data": data})


def _build_trainer(settings: ModelSettings, dataset: Dataset, copies: Copies) -> "UserTrainer":
    return KerasTunerModel.build_trainer(_on_this_machine(settings, copies), dataset)


def _rehearse(build: "Callable[[], UserTrainer]", given: Params, connects: bool) -> Rehearsed:
    from hpsearch.models.keras_tuner.rehearsal import rehearse
    from hpsearch.networks.replicas import replicas_for

    trainer = build()
    replicas = replicas_for(trainer.settings.training.distribute_strategy if connects else "single")
    return rehearse(trainer.user, replicas, given)


def _describe_loaded(settings: ModelSettings, copies: Copies) -> Loaded:
    from hpsearch.models.keras_tuner.loading import describe_loaded
    from hpsearch.networks.replicas import replicas_for

    if settings.training.distribute_strategy != "single":
        replicas_for("mirror")  # The devices are fixed by TensorFlow's first operation.
    needs_scoring = not own_metrics(settings) or set(scored_metrics(settings)) - {LOSS} or settings.data.task
    return describe_loaded(_on_this_machine(settings, copies).data, bool(needs_scoring))


def _refuse_what_cannot_work(settings: ModelSettings) -> None:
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
    for key in ("threshold", "intervals"):
        if loader and getattr(settings.export, key):
            raise SettingError(
                ("export", key), "with data.loader the model is exported as it is, without this."
            )
    for path, (is_used, advice) in _unsupported(settings).items():
        if is_used:
            raise SettingError(path, f"this does not work with a model of your own. {advice}")


def _unsupported(settings: ModelSettings) -> dict[KeyPath, tuple[object, str]]:
    training = settings.training
    return {
        ("data", "label"): (len(settings.data.labels) > 1, "It predicts one label."),
        ("data", "task"): (
            settings.data.task and TASKS[settings.data.task].is_chosen_by_objective,
            "Use regression, with an output layer that is never negative.",
        ),
        ("training", "precision"): (training.precision != "float32", "Set a dtype policy in build."),
        ("training", "gradient_accumulation"): (
            training.gradient_accumulation > 1,
            "Give your optimizer gradient_accumulation_steps.",
        ),
        ("training", "init_from"): (training.init_from, "Load the weights in build."),
    }
