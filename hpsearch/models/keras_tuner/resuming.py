"""Checkpoints of a training that `model.fit` runs, and going on from one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np

from hpsearch.base.objective import Array


class Resumer:
    """Covers the first call of `model.fit` that gets our callback. What led to a later one cannot be redone.

    A state is the epoch and the first learning rate, then the model's variables, then the optimizer's.
    """

    def __init__(self, model: keras.Model) -> None:
        self._model, self._saved = model, list[Array]()
        self._calls, self._is_fitting, self._epoch, self._rate = 0, False, 0, 0.0

    def state(self) -> list[Array]:
        if not self._is_fitting:
            return []
        variables = [*self._model.variables, *getattr(self._model.optimizer, "variables", ())]
        return [np.array([self._epoch, self._rate]), *(each.numpy() for each in variables)]

    def fits(self, state: list[Array]) -> bool:
        shapes = [(2,), *(tuple(each.shape) for each in self._model.variables)]
        return len(shapes) > 1 and [each.shape for each in state[: len(shapes)]] == shapes

    def restore(self, state: list[Array]) -> None:
        """It takes effect when `model.fit` starts, after whatever the user's `fit` does before."""
        self._saved = state

    @contextmanager
    def following(self, ours: keras.callbacks.Callback) -> Iterator[None]:
        self._model.fit = partial(self._fit, self._model.fit, ours)
        try:
            yield
        finally:
            del self._model.fit

    def _fit(self, fit: Callable[..., Any], ours: keras.callbacks.Callback, *args: Any, **kwargs: Any) -> Any:
        callbacks = kwargs.get("callbacks")
        is_followed = isinstance(callbacks, list | tuple) and ours in callbacks
        self._calls += is_followed
        if not is_followed or self._calls > 1:
            return fit(*args, **kwargs)
        self._rate = _rate_of(self._model.optimizer)
        counting = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, _: setattr(self, "_epoch", epoch + 1)
        )
        kwargs["callbacks"] = [counting, *kwargs["callbacks"]]
        if self._saved:
            kwargs["initial_epoch"] = int(self._saved[0][0])
            self._assign_saved()
        self._is_fitting = True
        try:
            return fit(*args, **kwargs)
        finally:
            self._is_fitting = False

    def _assign_saved(self) -> None:
        model, optimizer, ((_, first_rate), *values) = self._model, self._model.optimizer, self._saved
        for variable, value in zip(model.variables, values, strict=False):
            variable.assign(value)
        if not isinstance(optimizer, keras.Optimizer):
            return
        if not optimizer.built:
            optimizer.build(model.trainable_variables)
        values = values[len(model.variables) :]
        if [each.shape for each in values] == [tuple(each.shape) for each in optimizer.variables]:
            for variable, value in zip(optimizer.variables, values, strict=True):
                variable.assign(value)
        if self._rate != first_rate and isinstance(optimizer.learning_rate, keras.Variable):
            optimizer.learning_rate = self._rate  # The checkpoint is that of a trial with another rate.


def _rate_of(optimizer: Any) -> float:
    return float(optimizer.learning_rate) if isinstance(optimizer, keras.Optimizer) else 0.0
