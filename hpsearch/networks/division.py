"""Divides each batch among replicas and micro-batches, so that the step is still that of the whole batch."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from hpsearch.networks.batches import Batches
from hpsearch.networks.flat_weights import State
from hpsearch.networks.replicas import Replicas
from hpsearch.tabular.metrics import Tensor

Differentiate = Callable[[Any, State, float], tuple[Tensor, Tensor, State]]
"""(rows, state, their fraction of the batch's penalties) -> (flat gradient, loss, new state)"""
Validate = Callable[[Any], tuple[Tensor, Tensor]]
"""rows -> (their losses, their predictions)"""


class _BatchPart(NamedTuple):
    rows: Any
    before: Tensor
    count: Tensor
    after: Tensor


_PART: ContextVar[_BatchPart] = ContextVar("part")
"""What is being traced. Each replica has a thread of its own for that."""


@dataclass(frozen=True)
class Division:
    """A part is a run of a batch's rows. Micro-batches take turns, and the replicas share each."""

    replicas: Replicas = field(default_factory=Replicas)
    micro_batches: int = 1

    @property
    def is_divided(self) -> bool:
        """If not, nothing is added to the graph."""
        return self.replicas.count * self.micro_batches > 1

    def widened(self, batches: Batches) -> Batches:
        """With a row for every replica, even if it has no share."""
        if (lacking := self.replicas.count - batches.rows.shape[1]) <= 0:
            return batches
        extra = ((0, 0), (0, lacking))
        return Batches(np.pad(batches.rows, extra, mode="wrap"), np.pad(batches.shares, extra))

    @contextmanager
    def tracing(self, model: keras.Model) -> Iterator[None]:
        """Meanwhile, the layers that look beyond a single row see the whole batch."""
        with ExitStack() as undo:
            for layer in dict.fromkeys(layers_in(model) if self.is_divided else ()):
                if isinstance(layer, keras.layers.BatchNormalization):
                    undo.callback(setattr, layer, "synchronized", layer.synchronized)
                    layer.synchronized = self.replicas.count > 1
                elif isinstance(layer, keras.layers.Dropout):
                    layer.call = partial(_drop_as_in_whole_batch, layer.call)
                    undo.callback(delattr, layer, "call")
            yield

    def gradient(self, compute: Differentiate, batch: Any, state: State) -> tuple[Tensor, Tensor, State]:
        if not self.is_divided:
            return compute(batch, state, 1.0)
        turns = min(self.micro_batches, _length(batch) // self.replicas.count)
        parts, state = turns * self.replicas.count, [tf.convert_to_tensor(value) for value in state]

        def take_turn(turn: Any, latest: State) -> tuple[Tensor, State]:
            # Moving averages go on from the last turn, but every turn draws from the same seeds.
            start = [new if new.dtype.is_floating else old for old, new in zip(state, latest, strict=True)]

            def work(part: _BatchPart) -> tuple[Tensor, State]:
                token = _PART.set(part)
                try:
                    gradient, loss, updated = compute(part.rows, start, 1 / parts)
                finally:
                    _PART.reset(token)
                return tf.concat([gradient, [loss]], axis=0), [tf.convert_to_tensor(v) for v in updated]

            first = turn * self.replicas.count
            return self.replicas.run(work, lambda replica: _part(batch, first + replica, parts))

        def accumulate(turn: Tensor, total: Tensor, latest: State) -> tuple[Tensor, Tensor, State]:
            addend, latest = take_turn(turn, latest)
            return turn + 1, total + addend, latest

        total, latest = take_turn(0, state)
        if turns > 1:
            _, total, latest = tf.while_loop(
                lambda turn, *_: turn < turns, accumulate, (1, total, latest), parallel_iterations=1
            )
        return total[:-1], total[-1], latest

    def predictions(self, compute: Validate, batch: Any) -> tuple[Tensor, Tensor]:
        if not self.is_divided:
            return compute(batch)
        length, shapes = _length(batch), []

        def work(part: _BatchPart) -> tuple[Tensor, tuple[()]]:
            losses, predictions = compute(part.rows)
            shapes.append(predictions.shape[1:])
            table = tf.concat([losses[:, None], tf.reshape(predictions, (part.count, -1))], axis=1)
            # With zeros for the others' rows, adding the parts up joins them.
            return tf.pad(table, [[part.before, part.after], [0, 0]]), ()

        table, _ = self.replicas.run(work, lambda replica: _part(batch, replica, self.replicas.count))
        return table[:, 0], tf.reshape(table[:, 1:], (length, *shapes[0]))


def _length(batch: Any) -> int:
    return int(tf.nest.flatten(batch)[0].shape[0])


def _part(batch: Any, index: Any, parts: int) -> _BatchPart:
    length = _length(batch)
    start, stop = length * index // parts, length * (index + 1) // parts
    rows = tf.nest.map_structure(lambda tensor: tensor[start:stop], batch)
    return _BatchPart(rows, start, stop - start, length - stop)


def layers_in(model: keras.Layer) -> list[keras.Layer]:
    """It, and all inside it."""
    return [model, *(each for layer in getattr(model, "layers", ()) for each in layers_in(layer))]


def _drop_as_in_whole_batch(call: Callable[..., Tensor], inputs: Tensor, training: bool = False) -> Tensor:
    """Draws the mask of the whole batch, and uses this part's rows of it."""
    if not training or (part := _PART.get(None)) is None:
        return call(inputs, training=training)
    length = tf.shape(inputs)[0]
    heads = length // part.count
    padding = [[part.before * heads, part.after * heads]] + [[0, 0]] * (inputs.shape.rank - 1)
    dropped = call(tf.pad(inputs, padding), training=True)[part.before * heads :][:length]
    return tf.ensure_shape(dropped, inputs.shape)
