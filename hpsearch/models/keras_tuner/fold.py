"""Trains one built model on one fold's rows: by its own `fit`, or in the compiled epoch loop."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import keras
import numpy as np

from hpsearch.base.errors import SettingError, did_you_mean
from hpsearch.base.objective import LOSS, Array
from hpsearch.models.export.array_scores import as_scored
from hpsearch.models.keras_tuner.building import Built, UserModel
from hpsearch.models.keras_tuner.fast_loop import FastEpochs, is_equivalent
from hpsearch.models.keras_tuner.objectives import RETURNED, scored_metrics
from hpsearch.models.keras_tuner.outputs import Scored, run_on, scored
from hpsearch.models.keras_tuner.resuming import Resumer
from hpsearch.models.keras_tuner.rows import Arrays, Subset
from hpsearch.models.settings.config import Config
from hpsearch.networks.batches import training_weights
from hpsearch.networks.replicas import Replicas


class FoldEpoch(NamedTuple):
    training_loss: float
    metrics: dict[str, float]
    """Those that come from the model: its own, and the validation loss."""
    scored: Scored | None
    is_finite: bool = True


Tell = Callable[[FoldEpoch], None]


class Fold:
    def __init__(self, user: UserModel, built: Built, config: Config, seed: int, replicas: Replicas) -> None:
        self._user, self._config, self._seed = user, config, seed
        self.model, self.hp, (train, self.validation, _) = built
        self.returned: dict[str, float] = {}
        """What `fit` gave besides a history. A lone number goes by the objective's name."""
        self._train, self._logs, self._has_told = _weighted(train, user), dict[str, float](), False
        self._needs_loss = LOSS in scored_metrics(user.settings)
        self.fast = (
            FastEpochs(self.model, self._train, self.validation, replicas)
            if self._is_plain(replicas)
            else None
        )
        self.progress = self.fast.loop if self.fast else Resumer(self.model)
        """Has `state` and `restore`."""

    def fits(self, state: list[Array]) -> bool:
        if isinstance(self.progress, Resumer):
            return self.progress.fits(state)
        return [each.shape for each in state] == [each.shape for each in self.progress.state()]

    def run(self, first_epoch: int, tell: Tell) -> None:
        if self.fast:
            epochs = range(first_epoch, self._config.epochs + 1)
            for loss, outputs in self.fast.run(epochs, self._config.batch_size, self._seed):
                self._logs = {"loss": loss}
                tell(self._measured(self.validation._replace(inputs=outputs)))
            return
        own, self._has_told = self._user.own_metrics, first_epoch > 1

        def after_epoch(epoch: int, logs: Mapping[str, Any] | None = None) -> None:
            """Its parameters are named as in `Callback.on_epoch_end`, since a loop may use keywords."""
            self._logs = _numbers(logs or {})
            if self._logs.keys() >= set(own) or not math.isfinite(self._logs.get("loss", 0)):
                self._has_told = True
                tell(self._measured())

        result = self._fit(keras.callbacks.LambdaCallback(on_epoch_end=after_epoch))
        self.returned = _returned(result, own[0] if own else RETURNED)
        if not self._has_told:  # No epoch gave the objective, so all of fit counts as one.
            self._logs |= _last_logs(result) | self.returned
            for name in (name for name in own if name not in self._logs):
                hint = did_you_mean(name, self._logs, otherwise="It gives") if self._logs else ""
                problem = f'the model logs no "{name}", and its fit does not return it. {hint}'
                raise SettingError(("objective",), problem.strip())
            tell(self._measured())

    def _is_plain(self, replicas: Replicas) -> bool:
        user, (train, validation) = self._user, (self._train, self.validation)
        return (
            user.is_scored
            and not (user.overrides_fit or user.own_metrics)
            and isinstance(train, Arrays)
            and isinstance(validation, Arrays)
            and (train.weights is None or train.weights.ndim == 1)
            and is_equivalent(self.model, replicas)
        )

    def _fit(self, callback: keras.callbacks.Callback) -> Any:
        user, train, fit = self._user, self._train, self._user.hypermodel.fit
        parameters = inspect.signature(fit).parameters
        offered: dict[str, Any] = {"epochs": self._config.epochs, "verbose": 0, "callbacks": [callback]}
        if "validation_data" in parameters or self._validates():
            offered["validation_data"] = getattr(self.validation, "given", self.validation)
        if not user.overrides_fit and not isinstance(train, Arrays):
            offered["shuffle"] = False  # Keras cannot shuffle a dataset, and warns when asked to.
        needed: dict[str, Any] = {"batch_size": self._config.batch_size} if user.sets_batch_size else {}
        if isinstance(train, Arrays) and train.weights is not None:
            needed["sample_weight"] = train.weights
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            offered = {name: value for name, value in offered.items() if name in parameters}
            for name in needed.keys() - parameters.keys():
                raise SettingError(("model",), f"its fit must take {name}, since the space file sets that.")
        data = Arrays(*train[:2]).given if isinstance(train, Arrays) else (train,)
        assert isinstance(self.progress, Resumer)
        while True:
            try:
                with self.progress.following(callback):
                    return fit(self.hp, self.model, *data, **offered, **needed)
            except TypeError as error:
                # As in `model.fit(*args, epochs=hp.Int(...), **kwargs)`: the model's own value stands.
                twice = re.search(r"multiple values for keyword argument '(\w+)'", str(error))
                if not twice or twice[1] not in offered or self._logs:
                    raise
                del offered[twice[1]]

    def _validates(self) -> bool:
        """Whether `model.fit` should. Keras's `test_step` seldom suits a model with its own `train_step`."""
        user, kind = self._user, type(self.model)
        can = kind.train_step is keras.Model.train_step or kind.test_step is not keras.Model.test_step
        is_asked = any(name.startswith("val_") for name in user.own_metrics)
        return is_asked or (user.overrides_fit and (can or user.is_scored)) or (can and not user.is_scored)

    def _measured(self, outputs: Arrays | None = None) -> FoldEpoch:
        user, logs, loss = self._user, self._logs, self._logs.get("loss", math.nan)
        outputs = outputs or (run_on(self.model, self.validation) if user.is_scored else None)
        if not math.isfinite(logs.get("loss", 0)) or (outputs and not np.isfinite(outputs.inputs).all()):
            return FoldEpoch(loss, {}, None, is_finite=False)
        metrics = {}
        if user.own_metrics or not user.is_scored:
            others = [name for name in logs if name.startswith("val_") or name in self.returned]
            metrics = {name: logs[name] for name in others if math.isfinite(logs[name])}
            metrics |= {name: logs.get(name, math.nan) for name in user.own_metrics}
        if self._needs_loss:
            metrics[LOSS] = logs["val_loss"] if "val_loss" in logs else self._validation_loss()
        return FoldEpoch(loss, metrics, outputs and scored(self.model, outputs, user.label))

    def _validation_loss(self) -> float:
        if not self.model.compiled:
            raise SettingError(("model",), "val_loss needs a compiled model, or a fit that logs it.")
        return evaluate(self.model, self.validation)["loss"]


def evaluate(model: keras.Model, rows: Subset) -> dict[str, float]:
    given = rows if isinstance(rows, Arrays) else [rows]
    arguments = dict(zip(("x", "y", "sample_weight"), given, strict=False))
    return _numbers(model.evaluate(**arguments, verbose=0, return_dict=True))


def _weighted(train: Subset, user: UserModel) -> Subset:
    """A loader's weights go to Keras as they are."""
    if user.settings.data.loader:
        return train
    labels = as_scored(train.labels, user.label)
    return train._replace(weights=training_weights(labels, train.weights, user.dataset.class_weights()))


def _numbers(logs: Mapping[Any, Any]) -> dict[str, float]:
    numbers = {}
    for name, value in logs.items():
        with suppress(TypeError, ValueError):
            if np.ndim(value) == 0 and not isinstance(value, str | bool):
                numbers[str(name)] = float(value)
    return numbers


def _returned(result: Any, objective: str) -> dict[str, float]:
    """As in KerasTuner, a list of results is averaged."""
    if not isinstance(result, list):
        return _numbers(result if isinstance(result, Mapping) else {objective: result})
    return mean_metrics([_returned(each, objective) for each in result]) if result else {}


def mean_metrics(parts: list[dict[str, float]]) -> dict[str, float]:
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: float(np.mean([part[name] for part in parts])) for name in shared}


def _last_logs(result: Any) -> dict[str, float]:
    """Of a history. Its last epoch is the one whose weights the model has."""
    history = result.history if isinstance(result, keras.callbacks.History) else {}
    return _numbers({name: values[-1] for name, values in history.items()})
