"""From the name under `model` and a trial's values to a built model, with rows in the form that it takes."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import keras
import keras_tuner
import numpy as np
import tensorflow as tf

from hpsearch.base.errors import SettingError
from hpsearch.base.trial import Scalar
from hpsearch.config.dimensions import Choice, Dimension, Range, fixed
from hpsearch.models.export.array_scores import as_scored
from hpsearch.models.keras_tuner.loaded import KERAS_BATCH_SIZE, UNSCORED
from hpsearch.models.keras_tuner.loading import loader_splits
from hpsearch.models.keras_tuner.objectives import own_metrics
from hpsearch.models.keras_tuner.outputs import check_outputs, table_targets
from hpsearch.models.keras_tuner.rows import Arrays, Splits, batches, split_by_fold, table_rows
from hpsearch.models.settings.model import ModelSettings
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.trials.own_code.importing import blamed_on, look_up

_KEY = ("model",)

Draw = Callable[[str, Dimension, Scalar], Scalar]
"""(name, dimension, KerasTuner's default) -> the value. Called once for each active parameter."""


class DrawnHyperParameters(keras_tuner.HyperParameters):  # type: ignore[misc]
    """KerasTuner's `hp`, with values from elsewhere. This is the only use of KerasTuner's private API."""

    def __init__(self, draw: Draw = lambda name, dimension, default: default) -> None:
        super().__init__()
        self._draw = draw

    def _retrieve(self, hp: Any) -> Any:
        """Every `hp.Int`, `hp.Choice` and so on ends here, and KerasTuner keeps a value that it finds."""
        if hp.name not in self.values and self.is_active(hp):
            self.values[hp.name] = self._draw(hp.name, dimension_of(hp), hp.default)
        return super()._retrieve(hp)


class Built(NamedTuple):
    model: keras.Model
    hp: DrawnHyperParameters
    splits: Splits


class UserModel:
    def __init__(self, settings: ModelSettings, dataset: Dataset) -> None:
        assert settings.model is not None
        self.settings, self.dataset, self.code = settings, dataset, settings.model
        self.label, self.own_metrics = dataset.encoding.label, own_metrics(settings)
        self.is_scored = self.label != UNSCORED
        if settings.data.loader and self.is_scored:
            self._refuse_other_rows(loader_splits(settings.data))
        with blamed_on(self.code, _KEY):
            self.hypermodel = _as_hypermodel(look_up(self.code, _KEY))
        self.folds = lru_cache(1)(self._folds)

    @property
    def overrides_fit(self) -> bool:
        return getattr(self.hypermodel.fit, "__func__", None) is not keras_tuner.HyperModel.fit

    @property
    def sets_batch_size(self) -> bool:
        return self.settings.space.batch_size != fixed(KERAS_BATCH_SIZE)

    def build(self, draw: Draw, splits: Splits, seed: int) -> Built:
        searched = self.settings.space.dimensions()

        def draw_own(name: str, dimension: Dimension, default: Scalar) -> Scalar:
            if name in searched:
                raise SettingError(("space", name), f"{self.code} declares it too. Keep one of the two.")
            return draw(name, dimension, default)

        keras.utils.set_random_seed(seed)
        hp = DrawnHyperParameters(draw_own)
        self.hypermodel.declare_hyperparameters(hp)
        model = self.hypermodel.build(hp)
        if not isinstance(model, keras.Model):
            raise SettingError(_KEY, f"build must return a keras.Model, not {type(model).__name__}.")
        if not model.compiled and not self.overrides_fit:
            raise SettingError(_KEY, "build must compile the model, unless fit is overridden.")
        inputs, labels, _ = next(batches(splits.validation, 2))
        if not self.is_scored:
            # Its own fit or train_step may be all that can call it.
            with suppress(Exception):
                _ = model.built or _first_call(model, inputs)
            return Built(model, hp, splits)
        shape = check_outputs(_first_call(model, inputs), len(as_scored(labels, self.label)), self.label)
        if not self.settings.data.loader:
            targets = partial(table_targets, model, shape)
            splits = Splits(*(rows._replace(labels=targets(rows.labels)) for rows in splits[:2]))
        return Built(model, hp, splits)

    def _refuse_other_rows(self, splits: Splits) -> None:
        if isinstance(splits.validation, Arrays):
            labels = as_scored(splits.validation.labels, self.label)
            if not np.array_equal(labels, self.dataset.labels()[-len(labels) :]):
                problem = "it gave other rows to another worker. Seed whatever it draws at random."
                raise SettingError(("data", "loader"), problem)

    def _folds(self, scaling: str) -> list[Splits]:
        if not self.settings.data.loader:
            return split_by_fold(table_rows(self.dataset, scaling), self.dataset)
        splits = loader_splits(self.settings.data)
        if self.dataset.fold_count == 1:
            return [splits]
        folds = split_by_fold(splits.on_all_rows().train, self.dataset)
        return [fold._replace(test=splits.test) for fold in folds]


def _first_call(model: keras.Model, inputs: Any) -> Any:
    """This gives weights to a model that names no input shape."""
    try:
        return model(keras.tree.map_structure(tf.convert_to_tensor, inputs))
    except ValueError as error:
        shapes = keras.tree.map_structure(lambda each: str(tuple(each.shape[1:])), inputs)
        problem = f"it cannot take rows of shape {shapes}: {' '.join(str(error).split())[:600]}"
        raise SettingError(_KEY, problem) from error


def _as_hypermodel(named: Any) -> keras_tuner.HyperModel:
    if inspect.isclass(named) and issubclass(named, keras_tuner.HyperModel):
        try:
            inspect.signature(named).bind()
        except TypeError:
            problem = f"{named.__name__} needs arguments. Make an instance of it in the file, and name that."
            raise SettingError(_KEY, problem) from None
        return named()
    if isinstance(named, keras_tuner.HyperModel):
        return named
    if not callable(named) or inspect.isclass(named) or isinstance(named, keras.Layer):
        raise SettingError(
            _KEY, f"expected a HyperModel or a function build(hp), got {type(named).__name__}."
        )
    hypermodel = keras_tuner.HyperModel()
    hypermodel.build = named
    return hypermodel


def dimension_of(hp: Any) -> Dimension:
    if not hasattr(hp, "sampling"):
        return _choice(hp.values)
    if hp.min_value == hp.max_value:
        return fixed(hp.min_value)
    is_whole = isinstance(hp.min_value, int)
    if hp.step is None:
        return Range(hp.min_value, hp.max_value, log=hp.sampling == "log")
    if hp.sampling == "linear":
        return Range(hp.min_value, hp.max_value, step=hp.step if is_whole else float(hp.step))
    # Here a step is a factor, which no range of Optuna's can express.
    return _choice(round(value) if is_whole else float(f"{value:.12g}") for value in hp.values)


def _choice(values: Any) -> Choice:
    return Choice(tuple(sorted({float(value) if isinstance(value, float) else value for value in values})))
