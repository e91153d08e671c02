"""Keras's losses, one value per row, for a network's outputs."""

from typing import Any

import keras
import tensorflow as tf

from hpsearch.data.encoding import Label
from hpsearch.spec.config import Config
from hpsearch.training.epoch import RowLoss

Tensor = Any


def build_loss(config: Config, label: Label) -> RowLoss:
    of_head = _regression(config, label) if label.task == "regression" else _classification(config, label)
    if config.heads == 1:
        return of_head

    def mean_over_heads(labels: Tensor, outputs: Tensor) -> Tensor:
        # Each head is fitted on its own: fitting their average would make one network, not an ensemble.
        losses = of_head.compute(
            tf.repeat(labels, config.heads), tf.reshape(outputs, (-1, outputs.shape[-1]))
        )
        return tf.reduce_mean(tf.reshape(losses, (-1, config.heads)), axis=1)

    return RowLoss(mean_over_heads, of_head.unit)


def _regression(config: Config, label: Label) -> RowLoss:
    name, spread = config.loss.name, label.spread
    delta = config.loss.settings.get("delta", spread)
    loss = keras.losses.Huber(delta) if name == "Huber" else getattr(keras.losses, name)()
    units = {
        "MeanSquaredError": spread**2,
        "MeanAbsoluteError": spread,
        "MeanAbsolutePercentageError": 100.0,
        "Huber": spread * min(delta, spread),
    }
    return RowLoss(lambda labels, outputs: loss.call(tf.expand_dims(labels, 1), outputs), units[name])


def _classification(config: Config, label: Label) -> RowLoss:
    """The three cross-entropies are one function of logits; they differ only in how Keras is given labels."""
    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=config.label_smoothing)

    def compute(labels: Tensor, logits: Tensor) -> Tensor:
        if label.task == "binary":
            logits = tf.pad(logits, [[0, 0], [1, 0]])
        return loss.call(tf.one_hot(labels, len(label.classes)), logits)

    return RowLoss(compute)
