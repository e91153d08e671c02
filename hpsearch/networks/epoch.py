"""The epoch loop: every training step of an epoch as one compiled call, and the validation after it."""

import copy
from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hpsearch.base.objective import Array
from hpsearch.networks.batches import Batches, Resident
from hpsearch.networks.division import Division
from hpsearch.networks.flat_weights import FlatWeights, State, variables_of_any_length
from hpsearch.tabular.metrics import Tensor

Programs = dict[tuple[bool, int], Callable[..., Any]]
"""By whether XLA compiles them, and by the size of a batch."""
Tracing = Callable[[], AbstractContextManager[None]]


@dataclass(frozen=True)
class RowLoss:
    compute: Callable[[Tensor, Tensor], Tensor]
    """(labels, outputs) -> [rows], in the loss's own units."""
    unit: float = 1.0
    """Training minimises loss / unit, so that a learning rate means the same whatever the label's units."""


@contextmanager
def low_overhead_executor(*, is_plain: bool = True) -> Iterator[None]:
    """Runs chains of small operations with half the overhead. Each still uses every thread."""
    if not is_plain or tf.config.list_logical_devices("GPU"):
        yield
        return
    # Under this executor, Grappler takes a quarter of a program's set-up and makes no loop faster.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


class EpochLoop:
    """Trains a Keras model with a Keras optimizer, to the same weights as `model.fit`.

    After `restart`, the same programs train another model, whose `elastic` layers may have other widths.
    An epoch is traced inside `tracing`, which may put tensors in place of the settings that differ.
    """

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.Optimizer,
        loss: RowLoss,
        to_predictions: Callable[[Tensor], Tensor],
        data: Resident,
        division: Division | None = None,
        elastic: Container[str] = (),
        tracing: Tracing = nullcontext,
    ) -> None:
        self.model, self.data, self._division = model, data, division or Division()
        self._loss, self._to_predictions = loss, to_predictions
        self._weights, self._is_elastic = FlatWeights(model, elastic), bool(elastic)
        self._validations: Programs = {}
        self._use(optimizer, tracing)

    def with_optimizer(self, optimizer: keras.Optimizer, tracing: Tracing) -> "EpochLoop":
        """A loop that shares this one's weights, and so its programs for validation. `restart` it first."""
        loop = copy.copy(self)
        loop._use(optimizer, tracing)
        return loop

    def restart(self, model: keras.Model) -> None:
        self._weights.load(model)
        for variable, start in zip(self._optimizer.variables, self._optimizer_start, strict=True):
            variable.value.assign(np.full((self._weights.size,) * variable.ndim, start))

    def train(
        self, batches: Batches, rates: Array, *, xla: bool = False, sizes: Array | None = None
    ) -> float:
        """One epoch, with a learning rate for each step. Gives the mean loss.

        An optimizer that has a schedule follows that instead.
        With `sizes`, a step takes only so many of its rows, and no layer sees those that fill a batch up.
        Give them to every epoch or to none, and only where batches are not divided.
        """
        batches = self._division.widened(batches)
        xla = xla and not self._division.is_divided
        total = self._run(
            self._epoch, self._epochs, (*batches, rates, *([] if sizes is None else [sizes])), xla=xla
        )
        return float(total) / len(rates)

    def validate(self, batches: Batches) -> tuple[Array, Array]:
        """The loss and the prediction of each row of the batches, in order."""
        width, widened = batches.rows.shape[1], self._division.widened(batches)
        results = [self._run(self._validate, self._validations, (rows[None],)) for rows in widened.rows]
        losses, predictions = (
            np.concatenate([each.numpy()[:width] for each in column]) for column in zip(*results, strict=True)
        )
        return losses, predictions

    def weights(self) -> list[Array]:
        """The current weights, as `model.set_weights` takes them."""
        return self._weights.as_arrays()

    def state(self) -> list[Array]:
        """All that training changes, the optimizer's moments and the dropout seeds included."""
        return [variable.numpy() for variable in self._variables]

    def restore(self, state: list[Array]) -> None:
        for variable, value in zip(self._variables, state, strict=True):
            variable.assign(value)

    def model_state(self) -> list[Array]:
        """`state` without the optimizer's."""
        return [variable.numpy() for variable in self._weights.variables]

    def restore_model(self, state: list[Array]) -> None:
        for variable, value in zip(self._weights.variables, state, strict=True):
            variable.assign(value)

    def _use(self, optimizer: keras.Optimizer, tracing: Tracing) -> None:
        self._optimizer, self._tracing = optimizer, tracing
        with variables_of_any_length() if self._is_elastic else nullcontext():
            optimizer.build([self._weights.flat])
        # An optimizer starts each of its variables at one value throughout.
        self._optimizer_start = [each.numpy().flat[0] for each in optimizer.variables]
        self._variables = [*self._weights.variables, *(each.value for each in optimizer.variables)]
        self._epochs: Programs = {}

    def _run(
        self,
        function: Callable[..., Any],
        programs: Programs,
        arrays: tuple[Array, ...],
        *,
        xla: bool = False,
    ) -> Any:
        """Traces at the first call. The arrays' first axis may have any length."""
        arguments = [self._weights.layout, *map(tf.convert_to_tensor, arrays)]
        key = xla, arrays[0].shape[1]
        # That executor cannot span devices, and it deadlocks on the branches of loss scaling.
        scales_loss = isinstance(self._optimizer, keras.optimizers.LossScaleOptimizer)
        with low_overhead_executor(is_plain=not (self._division.is_divided or scales_loss)):
            if key not in programs:
                specs = [tf.TensorSpec((None, *each.shape[1:]), each.dtype) for each in arrays]
                specs.insert(0, tf.TensorSpec.from_tensor(self._weights.layout))
                with self._division.tracing(self.model):
                    traced = tf.function(function, autograph=False, jit_compile=xla)
                    programs[key] = traced.get_concrete_function(*specs)
            return programs[key](*arguments)

    def _epoch(
        self, layout: Tensor, rows: Tensor, shares: Tensor, rates: Tensor, sizes: Tensor = None
    ) -> Tensor:
        def step(index: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
            if isinstance(rate := self._optimizer.learning_rate, keras.Variable):
                rate.assign(tf.gather(rates, index))
            taken, their_shares = tf.gather(rows, index), tf.gather(shares, index)
            if sizes is not None:
                size = tf.gather(sizes, index)
                taken, their_shares = taken[:size], their_shares[:size]
            batch = (*self.data.take(taken), their_shares)
            differentiate = partial(self._differentiate, split())
            gradient, loss, state = self._division.gradient(differentiate, batch, self._weights.state())
            self._optimizer.apply([gradient], [self._weights.flat])
            self._weights.assign_state(state)
            return index + 1, total + loss

        steps, split = tf.shape(rows)[0], self._weights.splitter(layout)
        with self._tracing():
            return tf.while_loop(lambda index, _: index < steps, step, (0, 0.0), parallel_iterations=1)[1]

    def _differentiate(
        self, weights: list[Tensor], batch: Any, state: State, fraction: float
    ) -> tuple[Tensor, Tensor, State]:
        inputs, labels, shares = batch
        scale = self._optimizer.scale_loss(1.0)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            outputs, state, penalties = self._weights.call(weights, state, inputs, training=True)
            losses = self._loss.compute(labels, outputs)
        # What is minimised is a weighted sum. Starting from its weights spares differentiating the sum.
        factors = [shares * (scale / np.float32(self._loss.unit))]
        factors += [tf.cast(scale * fraction, penalty.dtype) for penalty in penalties]
        gradients = tape.gradient([losses, *penalties], weights, factors, unconnected_gradients="zero")
        flat = [
            each if each.shape.rank == 1 else tf.reshape(each, (-1,))
            for each in map(tf.convert_to_tensor, gradients)
        ]
        return tf.concat(flat, axis=0), tf.reduce_sum(losses * shares), state

    def _validate(self, layout: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        predict = partial(self._predict, self._weights.splitter(layout)())
        return self._division.predictions(predict, self.data.take(rows[0]))

    def _predict(self, weights: list[Tensor], batch: Any) -> tuple[Tensor, Tensor]:
        inputs, labels = batch
        outputs, _, _ = self._weights.call(weights, self._weights.state(), inputs, training=False)
        return self._loss.compute(labels, outputs), self._to_predictions(outputs)
