"""Trains a built model, by its own `fit` or the fast loop, and scores it after every epoch."""

import inspect
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import keras
import numpy as np

from hpsearch.errors import SettingError
from hpsearch.metrics import LOSS, Array, score
from hpsearch.trainables.context import TrialContext
from hpsearch.trainables.keras_tuner.building import UserModel
from hpsearch.trainables.keras_tuner.fast_loop import fast_epochs, is_equivalent
from hpsearch.trainables.keras_tuner.outputs import as_predictions, as_scored, run_on
from hpsearch.trainables.keras_tuner.rows import Arrays, Subset
from hpsearch.training.batches import training_weights
from hpsearch.training.driver import Epoch, Fitting, Watch


class _EndFit(BaseException):
    """Ends a hand-written loop too, which would ignore `stop_training` and may catch `Exception`."""


class UserFitting(Fitting):
    def __init__(self, user: UserModel, context: TrialContext, on_all_rows: bool) -> None:
        self._user, self._built, self._config = user, user.build_trial(context), context.config
        self._model, self._validation = self._built.model, self._built.splits.validation
        self._seed, self._on_all_rows = context.seed, on_all_rows
        self.epochs, self._epochs = self._config.epochs, 0

    def costs(self) -> dict[str, float]:
        return {"parameters": self._model.count_params()}

    def weights(self) -> list[list[Array]]:
        return [self._model.get_weights()]

    def run(self, first_epoch: int, watch: Watch) -> None:
        self._watch, user, weights = watch, self._user, None
        train, validation = self._built.splits.train, self._validation
        train = train.joined(validation) if self._on_all_rows else train
        if isinstance(train, Arrays):
            labels = as_scored(train.labels, user.label)
            weights = training_weights(labels, train.weights, user.dataset.class_weights())
        are_arrays = isinstance(train, Arrays) and isinstance(validation, Arrays)
        with suppress(_EndFit):
            if are_arrays and not user.overrides_fit and is_equivalent(self._model):
                size = self._config.batch_size
                epochs = fast_epochs(self._model, train, validation, weights, size, self._seed)
                for loss, outputs in islice(epochs, self.epochs):
                    self._tell(self._scored({"loss": loss}, validation.labels, outputs))
                return
            self._fit(train, weights)
            if not self._epochs:  # Its fit passed no callbacks on, so all of it counts as one epoch.
                self._after_epoch(0)

    def _fit(self, train: Subset, weights: Array | None) -> None:
        user, fit = self._user, self._user.hypermodel.fit
        offered: dict[str, Any] = {"epochs": self._config.epochs, "verbose": 0}
        offered["callbacks"] = [keras.callbacks.LambdaCallback(on_epoch_end=self._after_epoch)]
        if user.overrides_fit:
            offered["validation_data"] = getattr(self._validation, "given", self._validation)
        elif not isinstance(train, Arrays):
            offered["shuffle"] = False  # Keras cannot shuffle a dataset, and warns when asked to.
        needed: dict[str, Any] = {"batch_size": self._config.batch_size} if user.sets_batch_size else {}
        if weights is not None:
            needed["sample_weight"] = weights
        parameters = inspect.signature(fit).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            offered = {name: value for name, value in offered.items() if name in parameters}
            for name in needed.keys() - parameters.keys():
                raise SettingError(("model",), f"its fit must take {name}, since the space file sets that.")
        data = (train.inputs, train.labels) if isinstance(train, Arrays) else (train,)
        while True:
            try:
                fit(self._built.hp, self._model, *data, **offered, **needed)
                return
            except TypeError as error:
                # As in `model.fit(*args, epochs=hp.Int(...), **kwargs)`: the model's own value stands.
                twice = re.search(r"multiple values for keyword argument '(\w+)'", str(error))
                if not twice or twice[1] not in offered or self._epochs:
                    raise
                del offered[twice[1]]

    def _after_epoch(self, epoch: int, logs: Mapping[str, Any] | None = None) -> None:
        """Its parameters are named as in `Callback.on_epoch_end`, since a loop may pass them by keyword."""
        self._tell(self._scored(logs or {}, *run_on(self._model, self._validation)))

    def _tell(self, epoch: Epoch) -> None:
        self._epochs += 1
        if not self._watch(self._epochs, epoch):
            raise _EndFit

    def _scored(self, logs: Mapping[str, Any], labels: Array, outputs: Array) -> Epoch:
        label, recorded = self._user.label, self._user.settings.recorded_metrics
        loss = float(logs.get("loss", math.nan))
        if not np.isfinite(outputs).all() or ("loss" in logs and not math.isfinite(loss)):
            return Epoch(loss, {}, outputs, is_finite=False)
        labels = as_scored(labels, label)
        predictions = as_predictions(self._model, outputs, label, len(labels))
        weights = self._validation.weights if isinstance(self._validation, Arrays) else None
        metrics = score([name for name in recorded if name != LOSS], labels, predictions, weights)
        if LOSS in recorded:
            metrics[LOSS] = float(logs["val_loss"]) if "val_loss" in logs else self._validation_loss()
        return Epoch(loss, metrics, predictions, all(map(math.isfinite, metrics.values())))

    def _validation_loss(self) -> float:
        if not self._model.compiled:
            raise SettingError(("model",), "val_loss needs a compiled model, or a fit that logs it.")
        rows = self._validation if isinstance(self._validation, Arrays) else [self._validation]
        arguments = dict(zip(("x", "y", "sample_weight"), rows, strict=False))
        return float(self._model.evaluate(**arguments, verbose=0, return_dict=True)["loss"])
