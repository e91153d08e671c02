"""Trains a user's model with the compiled epoch loop, where that gives the weights that `fit` would."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, optimizers

from hpsearch.base.objective import Array
from hpsearch.models.keras_tuner.outputs import name_of, single_loss
from hpsearch.models.keras_tuner.rows import Arrays
from hpsearch.networks.batches import Resident, plan_batches
from hpsearch.networks.division import Division
from hpsearch.networks.epoch import EpochLoop, RowLoss
from hpsearch.networks.replicas import Replicas

_VALIDATION_BATCH = 512

_ROW_BY_ROW = {
    *(keras.Sequential, keras.Model, layers.InputLayer, layers.Dense, layers.Dropout, layers.Activation),
    *(layers.ReLU, layers.LeakyReLU, layers.PReLU, layers.ELU, layers.Softmax, layers.LayerNormalization),
    *(layers.Add, layers.Multiply, layers.Concatenate, layers.Flatten, layers.Reshape, layers.Rescaling),
    *(layers.Conv1D, layers.MaxPooling1D, layers.AveragePooling1D, layers.GlobalAveragePooling1D),
    *(layers.Conv2D, layers.MaxPooling2D, layers.AveragePooling2D, layers.GlobalAveragePooling2D),
}
"""The loop pads its last batch, which a layer that looks across rows would notice."""

_ELEMENT_BY_ELEMENT = {
    *(optimizers.SGD, optimizers.Adam, optimizers.RMSprop, optimizers.Adagrad),
    *(optimizers.Adadelta, optimizers.Adamax, optimizers.Nadam, optimizers.AdamW),
}
"""The loop keeps all weights in one variable."""
_LOSSES_OF_A_ROW = {
    *("meansquarederror", "meanabsoluteerror", "meanabsolutepercentageerror", "huber", "logcosh", "poisson"),
    *("binarycrossentropy", "categoricalcrossentropy", "sparsecategoricalcrossentropy"),
}
_PER_VARIABLE_OPTIONS = ("clipnorm", "use_ema", "gradient_accumulation_steps", "loss_scale_factor")


def is_equivalent(model: keras.Model) -> bool:
    """Only what is known to be: a subclass of any part might do anything."""
    optimizer, loss = model.optimizer, single_loss(model)
    return (
        bool(model.trainable_variables)
        and _is_plain(model)
        and all(each.constraint is None and each.dtype == "float32" for each in model.trainable_variables)
        and type(optimizer) in _ELEMENT_BY_ELEMENT
        and not any(getattr(optimizer, option) for option in _PER_VARIABLE_OPTIONS)
        and not any(value for name, value in vars(optimizer).items() if "exclude_from_weight_decay" in name)
        and isinstance(optimizer.get_config()["learning_rate"], float)
        and getattr(loss, "__module__", "").startswith("keras.")
        and name_of(loss) in _LOSSES_OF_A_ROW
        and getattr(loss, "reduction", "sum_over_batch_size") == "sum_over_batch_size"
        and not model.get_compile_config().get("loss_weights")
    )


def _is_plain(layer: keras.Layer) -> bool:
    is_functional = type(layer).__name__ == "Functional" and type(layer).__module__.startswith("keras.")
    return (
        (type(layer) in _ROW_BY_ROW or is_functional)
        # An operation between layers, such as a mean, may look across rows.
        and (not is_functional or len(layer.operations) == len(layer.layers))
        and layer.activity_regularizer is None
        and layer.compute_dtype == "float32"
        and all(map(_is_plain, getattr(layer, "layers", ())))
    )


class FastEpochs:
    def __init__(self, model: keras.Model, train: Arrays, validation: Arrays, replicas: Replicas) -> None:
        self._model, self._train, self._held_out = model, train, validation.length
        everything = Arrays(*train[:2]).joined(Arrays(*validation[:2]))
        data = Resident(*keras.tree.map_structure(tf.convert_to_tensor, everything[:2]))
        # Read now: a checkpoint may hold another trial's, and the loop sets the optimizer's at every step.
        self._rate = float(model.optimizer.learning_rate)
        loss, division = _row_loss(model), Division(replicas)
        self.loop = EpochLoop(model, model.optimizer, loss, lambda outputs: outputs, data, division)

    def run(self, epochs: range, batch_size: int, seed: int) -> Iterator[tuple[float, Array]]:
        """Each epoch's training loss and validation outputs. The model then holds the epoch's weights."""
        count, random = self._train.length, np.random.default_rng(seed)
        held_out = plan_batches(np.arange(count, count + self._held_out), _VALIDATION_BATCH)
        for epoch in range(1, epochs.stop):
            order = random.permutation(count)  # Also for the epochs before a checkpoint, to draw the same.
            if epoch in epochs:
                steps = plan_batches(order, batch_size, self._train.weights)
                loss = self.loop.train(steps, np.full(len(steps.rows), self._rate, np.float32))
                self._model.set_weights(self.loop.weights())
                yield loss, self.loop.validate(held_out)[1][: self._held_out]


def _row_loss(model: keras.Model) -> RowLoss:
    loss = single_loss(model)
    compute = loss.call if isinstance(loss, keras.Loss) else loss

    def of_rows(labels: Any, outputs: Any) -> Any:
        if labels.shape.rank == outputs.shape.rank - 1 and outputs.shape[-1] == 1:
            labels = labels[..., None]
        elif outputs.shape.rank == 1:  # A loss takes the mean over the last axis, which must not be the rows.
            labels, outputs = tf.reshape(labels, (-1, 1)), outputs[:, None]
        values = compute(tf.cast(labels, outputs.dtype), outputs)
        return tf.reduce_mean(values, axis=list(range(1, values.shape.rank)))

    return RowLoss(of_rows)
