"""Dropout rates, penalties and optimizer settings, as values that a traced program reads from a variable."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import keras
import tensorflow as tf

from hpsearch.models.built_in.mlp.dropout import QuickDropout
from hpsearch.models.built_in.mlp.optimizers import optimizer_settings
from hpsearch.models.settings.config import Config
from hpsearch.tabular.metrics import Tensor

_TRACED = ("learning_rate", "initial_accumulator_value", "global_clipnorm")
"""The loop sets the first at every step. Keras needs the others as plain numbers."""


def run_time_values(network: keras.Model, config: Config) -> dict[str, float]:
    """By name. A 0 is left out, and so stays in the program, which then spends nothing on it."""
    values = {name: value for name, value in optimizer_settings(config).items() if name not in _TRACED}
    values |= {"l1": config.l1, "l2": config.l2}
    values |= {layer.name: layer.rate for layer in network.layers if isinstance(layer, QuickDropout)}
    return {name: value for name, value in sorted(values.items()) if value and not isinstance(value, bool)}


class RunTimeValues:
    def __init__(self, network: keras.Model, optimizer: keras.Optimizer, values: dict[str, float]) -> None:
        self._network, self._optimizer, self._names = network, optimizer, list(values)
        self._variable = tf.Variable(list(values.values()), dtype=tf.float32, trainable=False)

    def assign(self, values: dict[str, float]) -> None:
        self._variable.assign([float(values[name]) for name in self._names])

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """For tracing: the network and the optimizer use the variable in place of their own numbers."""
        values = dict(zip(self._names, tf.unstack(self._variable) if self._names else (), strict=True))
        with ExitStack() as undo:

            def put(owner: object, name: str, value: object) -> None:
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)

            for layer in (each for each in self._network.layers if each.name in values):
                put(layer, "rate", values.pop(layer.name))
            penalty = partial(_penalty, values.pop("l1", None), values.pop("l2", None))
            for variable in (each for each in self._network.weights if each.regularizer):
                put(variable, "regularizer", penalty)
            for name, value in values.items():
                put(self._optimizer, name, value)
            yield


def _penalty(l1: Tensor | None, l2: Tensor | None, kernel: Tensor) -> Tensor:
    terms = ((l1, tf.abs), (l2, tf.square))
    return tf.add_n([factor * tf.reduce_sum(size(kernel)) for factor, size in terms if factor is not None])
