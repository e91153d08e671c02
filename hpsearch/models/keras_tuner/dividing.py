"""Divides the batches of a user's training among replicas, whatever its loss, `train_step` or loop.

Only the call of the model is divided. Every rank then has the whole batch's outputs, computes the loss from
them as one device would, and gets the whole batch's gradient back through the call. Keras's own way, a model
built in a strategy's scope, fails across hosts.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, partialmethod
from itertools import count, islice
from typing import Any, NamedTuple
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf

from hpsearch.base.errors import SettingError
from hpsearch.networks.replicas import Replicas
from hpsearch.tabular.metrics import Tensor

_STEPS_BETWEEN_CHECKS = 100
_MASK = "_keras_mask"
"""Where Keras keeps a tensor's mask. It has no public way to read or set one."""

_plain_call = keras.Layer.__call__


class _Updates(keras.StatelessScope):  # type: ignore[misc]
    """Holds back what a call assigns, since the replicas of a process share its variables."""

    def __init__(self, weights: list[tuple[keras.Variable, Tensor]]) -> None:
        super().__init__(weights, collect_losses=True)
        self.updated: dict[int, keras.Variable] = {}

    def add_update(self, update: tuple[keras.Variable, Tensor]) -> None:
        super().add_update(update)
        self.updated[id(update[0])] = update[0]


@dataclass
class _Shard:
    """One replica's run of a batch's rows, and its call of the model on them."""

    start: Tensor
    stop: Tensor
    length: Tensor
    scope: _Updates
    tape: tf.GradientTape = field(default_factory=partial(tf.GradientTape, persistent=True))
    outputs: Any = None
    addends: list[Tensor] = field(default_factory=list)
    """The outputs, their masks and the added losses. Summed over the replicas, they are the whole batch's."""
    whole_losses: set[int] = field(default_factory=set)
    """Those of the scope's losses that were computed on the whole batch."""

    def of(self, whole: Tensor) -> Tensor:
        """A tensor may have several entries for each row, as when time steps are folded into the batch."""
        each = tf.shape(whole)[0] // self.length
        return _of_any_length(whole[self.start * each : self.stop * each], whole)

    def padded(self, part: Tensor) -> Tensor:
        each = tf.shape(part)[0] // (self.stop - self.start)
        margins = [[self.start * each, (self.length - self.stop) * each]] + [[0, 0]] * (part.shape.rank - 1)
        return _of_any_length(tf.pad(part, margins, constant_values=tf.zeros((), part.dtype)), part)

    def gathered(self, part: Tensor) -> Tensor:
        padded = self.padded(part if part.dtype.is_floating else tf.cast(part, tf.int64))
        whole = _all_reduce("SUM", padded)
        return _of_any_length(tf.cast(whole, part.dtype), part)

    def fraction_of(self, whole: Tensor) -> Tensor:
        return whole * tf.cast((self.stop - self.start) / self.length, whole.dtype)

    def call(self, layer: keras.Layer, args: Any, kwargs: Any) -> Any:
        """Gives these rows of what the layer would give for the whole batch."""
        scope, losses, state = self.scope, len(self.scope.losses), dict(self.scope.state_mapping)
        if layer.variables and not layer.weights:  # Its only state is a seed.
            outputs = self._call_on_whole(self.padded, layer, args, kwargs)
        elif isinstance(layer, keras.layers.BatchNormalization):
            with patch.object(layer, "synchronized", True):
                outputs = _plain_call(layer, *args, **kwargs)
        else:
            outputs = _plain_call(layer, *args, **kwargs)
        if self.whole_losses.issuperset(map(id, scope.losses[losses:])):
            return outputs
        # It added a loss, which may be a sum over the rows or a mean, so it has to see them all.
        scope.losses[losses:], scope.state_mapping = [], state
        outputs = self._call_on_whole(self.gathered, layer, args, kwargs)
        self.whole_losses = {*map(id, scope.losses[losses:]), *self.whole_losses & {*map(id, scope.losses)}}
        return outputs

    def _call_on_whole(self, widen: Callable[..., Tensor], layer: keras.Layer, args: Any, kwargs: Any) -> Any:
        args, kwargs = _map_rows(widen, (args, kwargs))
        with _inside(_Step(is_divided=False)):
            return _map_rows(self.of, _plain_call(layer, *args, **kwargs))


class _Step(NamedTuple):
    is_divided: bool
    constants: Sequence[Tensor] = ()
    """Inputs that no gradient is asked for."""


_INSIDE: ContextVar[_Shard | _Step | None] = ContextVar("inside", default=None)
"""What this thread is computing. Each replica has a thread of its own."""


@dataclass
class Divider:
    replicas: Replicas
    has_divided: bool = field(default=False, init=False)

    @contextmanager
    def in_effect(self) -> Iterator[None]:
        """For every model in the process, since a `fit` may build others."""

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def call(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
            if isinstance(inside := _INSIDE.get(), _Shard):
                return inside.call(layer, args, kwargs)
            step = inside or _Step(is_divided=kwargs.get("training") is True)
            if step.is_divided and self._can_divide(layer, keras.tree.flatten(args)):
                self.has_divided = True
                return _DividedCall(self.replicas, layer, (args, kwargs), step.constants).outputs()
            return _plain_call(layer, *args, **kwargs)

        train_function = partialmethod(_make_train_function, self.replicas)
        with (
            patch.object(keras.Layer, "__call__", call),
            patch.object(keras.Model, "make_train_function", train_function),
        ):
            yield

    def _can_divide(self, layer: keras.Layer, inputs: list[Any]) -> bool:
        is_ready = isinstance(layer, keras.Model) and layer.built and bool(layer.weights)
        return is_ready and _is_divisible(inputs, self.replicas)


class _DividedCall:
    def __init__(
        self, replicas: Replicas, model: keras.Model, given: Any, constants: Sequence[Tensor]
    ) -> None:
        self._replicas, self._model, self._shards = replicas, model, dict[int, _Shard]()
        self._given = keras.tree.map_structure(
            lambda x: tf.convert_to_tensor(x) if _has_rows(x) else x, given
        )
        inputs = list(filter(_has_rows, keras.tree.flatten(self._given)))
        self._length = tf.shape(inputs[0])[0]
        self._weights = [(each, tf.convert_to_tensor(each.value)) for each in model.trainable_variables]
        self._sources = [value for _, value in self._weights] + [
            each for each in inputs if each.dtype.is_floating and not any(each is x for x in constants)
        ]

    def outputs(self) -> Any:
        total = self._sum(self._forward)
        own = self._own = self._shards[min(self._shards)]
        for variable in own.scope.updated.values():
            variable.assign(own.scope.get_current_value(variable))
        wholes = iter(_split(_with_gradient(total, self._sources, self._gradients), own.addends))
        outputs = keras.tree.map_structure(lambda x: next(wholes) if tf.is_tensor(x) else x, own.outputs)
        for part, whole in zip(keras.tree.flatten(own.outputs), keras.tree.flatten(outputs), strict=True):
            if _mask_of(part) is not None:
                setattr(whole, _MASK, next(wholes))
        keras.Layer.add_loss(self._model, list(wholes))  # A functional model hides its own.
        return outputs

    def _forward(self, replica: int) -> list[Tensor]:
        start, stop = (self._length * index // self._replicas.count for index in (replica, replica + 1))
        shard = self._shards[replica] = _Shard(start, stop, self._length, _Updates(self._weights))
        synchronizing = patch.object(tf.distribute.get_replica_context(), "all_reduce", _all_reduce)
        with shard.tape, shard.scope, _inside(shard), synchronizing:
            shard.tape.watch(self._sources)
            shard.outputs = shard.call(self._model, *_map_rows(shard.of, self._given))
            outputs = keras.tree.flatten(shard.outputs)
            tensors = filter(tf.is_tensor, [*outputs, *map(_mask_of, outputs)])
            shard.addends = [shard.padded(x) if x.shape.rank else shard.fraction_of(x) for x in tensors]
            shard.addends += map(shard.fraction_of, shard.scope.losses)
        return shard.addends

    def _gradients(self, of_total: Tensor) -> list[Tensor | None]:
        upstream, reached = _split(of_total, self._own.addends), dict[int, Tensor]()

        def backward(replica: int) -> list[Tensor]:
            shard = self._shards[replica]
            pairs = [pair for pair in zip(shard.addends, upstream, strict=True) if pair[0].dtype.is_floating]
            found = shard.tape.gradient([x for x, _ in pairs], self._sources, [dx for _, dx in pairs])
            reached.update({index: self._sources[index] for index, x in enumerate(found) if x is not None})
            return [found[index] for index in reached]

        total = _with_gradient(self._sum(backward), [of_total, *self._sources], _refuse_second_order)
        gradients = dict(zip(reached, _split(total, list(reached.values())), strict=True))
        return [gradients.get(index) for index in range(len(self._sources))]

    def _sum(self, work: Callable[[int], list[Tensor]]) -> Tensor:
        """As one flat tensor, so that it takes one exchange."""

        def joined(replica: int) -> tuple[Tensor, tuple[()]]:
            parts = [tf.cast(tf.reshape(tf.convert_to_tensor(x), (-1,)), tf.float32) for x in work(replica)]
            return tf.concat([*parts, [0.0]], axis=0), ()

        return tf.stop_gradient(self._replicas.run(joined, lambda replica: replica)[0])


def _make_train_function(model: keras.Model, replicas: Replicas, force: bool = False) -> None:
    """Keras's own runs each step as a replica of another strategy, in which ours could not run."""
    if model.train_function is not None and not force:
        return

    def step(batch: Any, is_divided: bool) -> Any:
        is_plain = type(model).train_step is keras.Model.train_step
        with _inside(_Step(is_divided, keras.tree.flatten(batch) if is_plain else ())):
            return model.train_step(batch)

    def train(batches: Iterator[Any]) -> Any:
        logs = None
        for batch in islice(batches, model.steps_per_execution):
            inputs, labels, _ = keras.utils.unpack_x_y_sample_weight(batch)
            if next(steps) % _STEPS_BETWEEN_CHECKS == 0:
                _refuse_other_labels(labels, replicas)
            logs = traced(batch, _is_divisible(keras.tree.flatten(inputs), replicas))
        if logs is None:
            raise StopIteration
        return logs

    steps = count()
    traced = step if model.run_eagerly else tf.function(step, reduce_retracing=True, autograph=False)
    model.train_function = train


def _refuse_other_labels(labels: Any, replicas: Replicas) -> None:
    """A rank compares the others' outputs with its own labels."""
    if replicas.ranks == 1:
        return
    arrays = [each.numpy() for each in keras.tree.flatten(labels) if _has_rows(each)]
    # Only whole numbers, since unlike processors may round the rest differently.
    digest = zlib.crc32(
        b"".join(x.round().astype(np.int64).tobytes() for x in arrays if x.dtype.kind in "iuf")
    )
    total, _ = replicas.run(lambda own: (tf.identity(own), ()), lambda _: tf.constant([digest], tf.int64))
    if int(total[0]) != digest * replicas.count:
        raise SettingError(
            ("training", "distribute_strategy"),
            "the ranks got batches with different labels. Seed whatever shuffles or mixes the rows.",
        )


def _all_reduce(operation: Any, value: Tensor) -> Tensor:
    """The gradient of TensorFlow's own must be taken in one `strategy.run`, and ours comes in a second."""

    def reduce(addend: Tensor) -> Tensor:
        context = tf.distribute.get_replica_context()
        return tf.stop_gradient(type(context).all_reduce(context, operation, tf.stop_gradient(addend)))

    return _with_gradient(reduce(value), [value], reduce)


def _refuse_second_order(_: Tensor) -> list[Tensor | None]:
    raise SettingError(
        ("model",), "it takes the gradient of a gradient, which cannot be divided among devices."
    )


def _with_gradient(value: Tensor, sources: list[Tensor], gradients: Callable[..., list[Any]]) -> Tensor:
    return tf.custom_gradient(lambda *_: (tf.identity(value), gradients))(*sources)


def _split(flat: Tensor, like: list[Tensor]) -> list[Tensor]:
    pieces = tf.split(flat, [*map(tf.size, like), 1], num=len(like) + 1)
    return [
        tf.ensure_shape(tf.cast(tf.reshape(piece, tf.shape(each)), each.dtype), each.shape)
        for piece, each in zip(pieces, like, strict=False)
    ]


def _map_rows(change: Callable[[Tensor], Tensor], nest: Any) -> Any:
    def with_mask(tensor: Tensor) -> Tensor:
        changed, mask = change(tensor), _mask_of(tensor)
        setattr(changed, _MASK, None if mask is None else change(mask))
        return changed

    return keras.tree.map_structure(lambda each: with_mask(each) if _has_rows(each) else each, nest)


def _is_divisible(inputs: list[Any], replicas: Replicas) -> bool:
    """With a row for every replica, if the length is known. Otherwise every rank computes the whole batch."""
    given = [each for each in inputs if each is not None]
    return bool(given) and all(
        _has_rows(x) and (x.shape[0] or replicas.count) >= replicas.count for x in given
    )


def _has_rows(value: Any) -> bool:
    return isinstance(value, tf.Tensor | np.ndarray) and len(value.shape) > 0


def _mask_of(value: Any) -> Tensor | None:
    return getattr(value, _MASK, None)


def _of_any_length(tensor: Tensor, like: Tensor) -> Tensor:
    return tf.ensure_shape(tensor, (None, *like.shape[1:]))


@contextmanager
def _inside(what: _Shard | _Step) -> Iterator[None]:
    token = _INSIDE.set(what)
    try:
        yield
    finally:
        _INSIDE.reset(token)
