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
_SCHEDULES = "keras.optimizers.schedules"

_ROW_BY_ROW = {
    *(keras.Sequential, keras.Model, layers.InputLayer, layers.Dense, layers.Dropout, layers.Activation),
    *(layers.ReLU, layers.LeakyReLU, layers.PReLU, layers.ELU, layers.Softmax, layers.LayerNormalization),
    *(layers.Add, layers.Multiply, layers.Concatenate, layers.Flatten, layers.Reshape, layers.Rescaling),
    *(layers.Conv1D, layers.MaxPooling1D, layers.AveragePooling1D, layers.GlobalAveragePooling1D),
    *(layers.Conv2D, layers.MaxPooling2D, layers.AveragePooling2D, layers.GlobalAveragePooling2D),
}
"""A batch that is divided among devices is padded, which a layer that looks across rows would notice."""
_ON_WHOLE_BATCHES = {
    *_ROW_BY_ROW,
    *(layers.BatchNormalization, layers.GroupNormalization, layers.Normalization),
    *(layers.SpatialDropout1D, layers.SpatialDropout2D, layers.GaussianNoise, layers.GaussianDropout),
    *(layers.SimpleRNN, layers.GRU, layers.LSTM, layers.Bidirectional),
    *(layers.MultiHeadAttention, layers.Attention, layers.AdditiveAttention),
    *(layers.DepthwiseConv2D, layers.SeparableConv1D, layers.SeparableConv2D, layers.Conv2DTranspose),
    *(layers.GlobalMaxPooling1D, layers.GlobalMaxPooling2D, layers.ZeroPadding2D, layers.UpSampling2D),
    *(layers.Average, layers.Subtract, layers.Dot, layers.Permute, layers.RepeatVector),
}
"""Not `Embedding`, whose gradient `fit` keeps apart for each use of a token, and Adam then squares."""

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


def is_equivalent(model: keras.Model, replicas: Replicas) -> bool:
    """Only what is known to be: a subclass of any part might do anything."""
    optimizer, loss = model.optimizer, single_loss(model)
    return (
        bool(model.trainable_variables)
        # XLA, which `fit` uses on a GPU, gains more on those layers than the loop does.
        and _is_plain(model, on_whole_batches=replicas.count == 1 and not model.jit_compile)
        and not model.run_eagerly
        and all(each.constraint is None and each.dtype == "float32" for each in model.trainable_variables)
        and type(optimizer) in _ELEMENT_BY_ELEMENT
        and not any(getattr(optimizer, option) for option in _PER_VARIABLE_OPTIONS)
        and not any(value for name, value in vars(optimizer).items() if "exclude_from_weight_decay" in name)
        and _has_plain_rate(optimizer)
        and getattr(loss, "__module__", "").startswith("keras.")
        and name_of(loss) in _LOSSES_OF_A_ROW
        and getattr(loss, "reduction", "sum_over_batch_size") == "sum_over_batch_size"
        and not model.get_compile_config().get("loss_weights")
    )


def _is_plain(layer: Any, on_whole_batches: bool) -> bool:
    if not isinstance(layer, keras.Layer):  # An operation between layers, such as a sum or a mean.
        return on_whole_batches and _is_of_keras(layer)
    if type(layer).__name__ == "Functional" and _is_of_keras(layer):
        parts = layer.operations
    elif type(layer) not in (_ON_WHOLE_BATCHES if on_whole_batches else _ROW_BY_ROW):
        return False
    elif isinstance(layer, layers.Bidirectional):
        parts = [layer.forward_layer, layer.backward_layer]
    else:
        parts = getattr(layer, "layers", ())
    return (
        layer.activity_regularizer is None
        and layer.compute_dtype == "float32"
        and not getattr(layer, "stateful", False)
        and all(_is_plain(each, on_whole_batches) for each in parts)
    )


def _has_plain_rate(optimizer: keras.Optimizer) -> bool:
    """A number, or one of Keras's own schedules."""
    rate = optimizer.get_config()["learning_rate"]
    return isinstance(rate, float) or (isinstance(rate, dict) and rate["module"] == _SCHEDULES)


def _is_of_keras(instance: object) -> bool:
    return type(instance).__module__.startswith("keras.")


class FastEpochs:
    def __init__(self, model: keras.Model, train: Arrays, validation: Arrays, replicas: Replicas) -> None:
        self._model, self._train, self._held_out = model, train, validation.length
        everything = Arrays(*train[:2]).joined(Arrays(*validation[:2]))
        data = Resident(*keras.tree.map_structure(tf.convert_to_tensor, everything[:2]))
        self._is_padded = _is_plain(model, on_whole_batches=False)
        # Read now: a checkpoint may hold another trial's, and the loop sets the optimizer's at every step.
        self._rate = float(model.optimizer.learning_rate)
        loss, division = _row_loss(model), Division(replicas)
        self.loop = EpochLoop(model, model.optimizer, loss, lambda outputs: outputs, data, division)

    def run(self, epochs: range, batch_size: int, seed: int) -> Iterator[tuple[float, Array]]:
        """Each epoch's training loss and validation outputs. The model then holds the epoch's weights."""
        count, random = self._train.length, np.random.default_rng(seed)
        held_out = plan_batches(np.arange(count, count + self._held_out), _VALIDATION_BATCH)
        sizes = None if self._is_padded else np.diff([*range(0, count, batch_size), count]).astype(np.int32)
        for epoch in range(1, epochs.stop):
            order = random.permutation(count)  # Also for the epochs before a checkpoint, to draw the same.
            if epoch in epochs:
                steps = plan_batches(order, batch_size, self._train.weights)
                loss = self.loop.train(steps, np.full(len(steps.rows), self._rate, np.float32), sizes=sizes)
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
