"""A model's weights, held outside it, so that one traced program can train models of several widths."""

from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hpsearch.base.objective import Array
from hpsearch.tabular.metrics import Tensor

State = list[Tensor]
"""The values of a model's non-trainable variables."""


def variables_of_any_length() -> AbstractContextManager[Any]:
    """In this context, TensorFlow is told only the rank of a new variable. Keras still knows its shape."""

    def create(next_creator: Callable[..., Tensor], **options: Any) -> Tensor:
        value = options["initial_value"]
        value = tf.convert_to_tensor(value() if callable(value) else value, options.get("dtype"))
        return next_creator(**options | {"initial_value": value, "shape": [None] * value.shape.rank})

    context: AbstractContextManager[Any] = tf.variable_creator_scope(create)
    return context


class FlatWeights:
    """The trainable weights are one flat variable, and the model is called statelessly on slices of it.

    The optimizer then makes one update a step instead of one per variable, which on small networks is most
    of both the tracing and the running time. The model's own variables are left as they were.

    The shapes of the layers named in `elastic` stay out of the graph: they arrive in `layout` at run time.
    """

    def __init__(self, model: keras.Model, elastic: Container[str] = ()) -> None:
        self.model = self._latest = model
        self._elastic = {
            id(each) for layer in model.layers if layer.name in elastic for each in layer.weights
        }
        with variables_of_any_length() if elastic else nullcontext():
            shape = (sum(_sizes_of(model)),)
            self.flat = keras.Variable(keras.initializers.Zeros(), shape, "float32", name="weights")
            self._others = [
                tf.Variable(each.numpy(), trainable=False) for each in model.non_trainable_variables
            ]
        self.variables = [self.flat.value, *self._others]
        self.load(model)

    def load(self, model: keras.Model) -> None:
        """Take the weights of a model that differs from the first only in its elastic layers' shapes."""
        self._latest, trained = model, model.trainable_variables
        self.flat.value.assign(np.concatenate([each.numpy().ravel() for each in trained]))
        self.assign_state([each.value for each in model.non_trainable_variables])
        self._sizes = _sizes_of(model)
        self.size = sum(self._sizes)
        self.layout = tf.constant(np.concatenate([self._sizes, *(each.shape for each in trained)]), tf.int32)

    def as_arrays(self) -> list[Array]:
        """As `set_weights` of the latest model takes them."""
        model = self._latest
        pieces = np.split(self.flat.value.numpy(), np.cumsum(self._sizes)[:-1])
        values = [*pieces, *(each.numpy() for each in self._others)]
        by_id = dict(zip(map(id, _in_order(model)), values, strict=True))
        return [by_id[id(weight)].reshape(weight.shape) for weight in model.weights]

    def splitter(self, layout: Tensor) -> Callable[[], list[Tensor]]:
        """A function that gives the trainable weights as they are then, each in its shape."""
        trained = self.model.trainable_variables
        sizes, *shapes = tf.split(layout, [len(trained), *(each.ndim for each in trained)])
        sizes = sizes if self._elastic else self._sizes
        shapes = [
            s if id(each) in self._elastic else each.shape for each, s in zip(trained, shapes, strict=True)
        ]

        def split() -> list[Tensor]:
            pieces = zip(trained, tf.split(self.flat.value, sizes, num=len(trained)), shapes, strict=True)
            # An elastic vector is in shape as it is.
            return [
                p if each.ndim == 1 and id(each) in self._elastic else tf.reshape(p, s)
                for each, p, s in pieces
            ]

        return split

    def state(self) -> State:
        pairs = zip(self.model.non_trainable_variables, self._others, strict=True)
        return [
            value if id(each) in self._elastic else tf.reshape(value, each.shape) for each, value in pairs
        ]

    def assign_state(self, state: State) -> None:
        for variable, value in zip(self._others, state, strict=True):
            variable.assign(value)

    def call(
        self, weights: list[Tensor], state: State, inputs: Any, *, training: bool
    ) -> tuple[Tensor, State, list[Tensor]]:
        """The outputs, the new state and the penalties. `stateless_call` would refuse unknown shapes."""
        model, others = self.model, self.model.non_trainable_variables
        with keras.StatelessScope(collect_losses=training) as scope, self._adding_biases_fast():
            for pair in zip(_in_order(model), map(tf.convert_to_tensor, (*weights, *state)), strict=True):
                scope.add_update(pair)
            outputs = model(inputs, training=training)  # `call` alone would not pass `training` on.
            penalties = model.losses if training else []
        if self._elastic:
            outputs = tf.ensure_shape(outputs, model.output.shape)
        return outputs, [scope.get_current_value(each) for each in others], penalties

    @contextmanager
    def _adding_biases_fast(self) -> Iterator[None]:
        """Where it cannot see the width, Keras adds a bias by broadcasting, which takes more operations."""
        with ExitStack() as undo:
            for layer in self.model.layers:
                if type(layer) is keras.layers.Dense and layer.use_bias and id(layer.bias) in self._elastic:
                    layer.call = partial(_dense, layer)
                    undo.callback(delattr, layer, "call")
            yield


def _dense(layer: keras.layers.Dense, inputs: Tensor, training: bool | None = None) -> Tensor:
    return layer.activation(tf.nn.bias_add(tf.matmul(inputs, layer.kernel), layer.bias))


def _in_order(model: keras.Model) -> list[keras.Variable]:
    return [*model.trainable_variables, *model.non_trainable_variables]


def _sizes_of(model: keras.Model) -> list[int]:
    return [int(np.prod(each.shape)) for each in model.trainable_variables]
