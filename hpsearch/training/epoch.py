"""The epoch loop: every training step of an epoch, and the validation after it, as one compiled call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hpsearch.metrics import Array
from hpsearch.training.batches import Batches, Resident
from hpsearch.training.division import State, Undivided
from hpsearch.training.losses import RowLoss

Tensor = Any


def low_overhead_executor(*, is_plain: bool = True) -> Any:
    """A context that runs chains of small operations with half the overhead. Each still uses every thread."""
    fits = is_plain and not tf.config.list_logical_devices("GPU")
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR" if fits else None)


class EpochLoop:
    """Trains a Keras model with a Keras optimizer, to the same weights as `model.fit`.

    The trainable weights live in one flat variable, and the model is called statelessly on slices of it.
    The optimizer then makes one update a step instead of one per variable, which on small networks is most
    of both the tracing and the running time. The model's own trainable variables are left as they were.
    """

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.Optimizer,
        loss: RowLoss,
        to_predictions: Callable[[Tensor], Tensor],
        data: Resident,
        division: Undivided | None = None,
    ) -> None:
        self._division = division or Undivided()
        self._model, self._optimizer, self._loss = model, optimizer, loss
        self._to_predictions, self._data = to_predictions, data
        self._shapes = [tuple(variable.shape) for variable in model.trainable_variables]
        self._sizes = [int(np.prod(shape)) for shape in self._shapes]
        start = np.concatenate([variable.numpy().ravel() for variable in model.trainable_variables])
        self._flat = keras.Variable(start, name="weights")
        optimizer.build([self._flat])
        self._programs: dict[bool, Callable[..., Any]] = {}

    def run(
        self, training: Batches, rates: Array, validation: Batches, *, xla: bool = False
    ) -> tuple[float, Array, Array]:
        """Train one epoch. Gives its mean loss, and the loss and prediction of each validation row."""
        division, width = self._division, validation.rows.shape[1]
        training, validation = division.widened(training), division.widened(validation)
        arguments = (training.rows, training.shares, rates, validation.rows)
        xla = xla and not division.is_divided
        # That executor cannot span devices, and it deadlocks on the branches of loss scaling.
        scales_loss = isinstance(self._optimizer, keras.optimizers.LossScaleOptimizer)
        with low_overhead_executor(is_plain=not (division.is_divided or scales_loss)):
            if xla not in self._programs:
                with division.tracing(self._model):
                    self._programs[xla] = self._compile(training, validation, xla)
            loss, losses, predictions = self._programs[xla](*map(tf.convert_to_tensor, arguments))
        return float(loss) / (len(rates) or 1), losses.numpy()[:, :width], predictions.numpy()[:, :width]

    def weights(self) -> list[Array]:
        """The model's current weights, as `model.set_weights` takes them."""
        pieces = np.split(self._flat.numpy(), np.cumsum(self._sizes)[:-1])
        trained = dict(zip(map(id, self._model.trainable_variables), pieces, strict=True))
        return [
            trained[id(weight)].reshape(weight.shape) if id(weight) in trained else weight.numpy()
            for weight in self._model.weights
        ]

    def state(self) -> list[Array]:
        """All that training changes, the optimizer's moments and the dropout seeds included."""
        return [variable.numpy() for variable in self._variables()]

    def restore(self, state: list[Array]) -> None:
        for variable, value in zip(self._variables(), state, strict=True):
            variable.assign(value)

    def _variables(self) -> list[keras.Variable]:
        return [self._flat, *self._model.non_trainable_variables, *self._optimizer.variables]

    def _compile(self, training: Batches, validation: Batches, xla: bool) -> Any:
        batches = (None, training.rows.shape[1])
        return tf.function(self._epoch, autograph=False, jit_compile=xla).get_concrete_function(
            tf.TensorSpec(batches, tf.int32),
            tf.TensorSpec(batches, tf.float32),
            tf.TensorSpec((None,), tf.float32),
            tf.TensorSpec((None, validation.rows.shape[1]), tf.int32),
        )

    def _epoch(self, rows: Tensor, shares: Tensor, rates: Tensor, validation_rows: Tensor) -> Tensor:
        def step(index: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
            self._optimizer.learning_rate.assign(tf.gather(rates, index))
            return index + 1, total + self._step(tf.gather(rows, index), tf.gather(shares, index))

        steps = tf.shape(rows)[0]
        _, total = tf.while_loop(lambda index, _: index < steps, step, (0, 0.0), parallel_iterations=1)
        losses, predictions = tf.map_fn(
            self._validate,
            validation_rows,
            fn_output_signature=(tf.float32, tf.float32),
            parallel_iterations=1,
        )
        return total, losses, predictions

    def _step(self, rows: Tensor, shares: Tensor) -> Tensor:
        batch, differentiate = (*self._data.take(rows), shares), partial(self._differentiate, self._split())
        gradient, loss, updates = self._division.gradient(differentiate, batch, self._fixed())
        self._optimizer.apply([gradient], [self._flat])
        for variable, value in zip(self._model.non_trainable_variables, updates, strict=True):
            variable.assign(value)
        return loss

    def _differentiate(
        self, weights: list[Tensor], batch: Any, state: State, fraction: float
    ) -> tuple[Tensor, Tensor, State]:
        inputs, labels, shares = batch
        with tf.GradientTape() as tape:
            tape.watch(weights)
            outputs, updates, penalties = self._model.stateless_call(
                weights, state, inputs, training=True, return_losses=True
            )
            loss = tf.reduce_sum(self._loss.compute(labels, outputs) * shares)
            penalties = penalties if fraction == 1 else [fraction * penalty for penalty in penalties]
            minimised = self._optimizer.scale_loss(tf.add_n([loss / self._loss.unit, *penalties]))
        gradients = tape.gradient(minimised, weights, unconnected_gradients="zero")
        return tf.concat([tf.reshape(gradient, (-1,)) for gradient in gradients], axis=0), loss, updates

    def _validate(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self._division.predictions(partial(self._predict, self._split()), self._data.take(rows))

    def _predict(self, weights: list[Tensor], batch: Any) -> tuple[Tensor, Tensor]:
        inputs, labels = batch
        outputs, _ = self._model.stateless_call(weights, self._fixed(), inputs, training=False)
        return self._loss.compute(labels, outputs), self._to_predictions(outputs)

    def _split(self) -> list[Tensor]:
        pieces = tf.split(self._flat.value, self._sizes)
        return [tf.reshape(piece, shape) for piece, shape in zip(pieces, self._shapes, strict=True)]

    def _fixed(self) -> State:
        return [variable.value for variable in self._model.non_trainable_variables]
