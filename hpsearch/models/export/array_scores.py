"""From the labels and outputs of a model on arrays to what the metrics take. No TensorFlow."""

import numpy as np
from scipy.special import expit, softmax

from hpsearch.base.objective import Array
from hpsearch.tabular.tasks.base import Task


def as_scored(labels: Array, label: Task) -> Array:
    """Numbers, or class indices. Where a row has several, as a sequence does, each counts as a row."""
    if not label.classes:
        return labels.astype(np.float32).ravel()
    is_one_hot = labels.ndim > 1 and labels.shape[-1] == len(label.classes) and np.allclose(labels.sum(-1), 1)
    return np.asarray(labels.argmax(axis=-1) if is_one_hot else labels).astype(np.int32).ravel()


def weight_of_each_label(weights: Array, count: int) -> Array:
    return np.repeat(weights.astype(np.float32).ravel(), count // weights.size)


def as_predictions(outputs: Array, label: Task, count: int, are_logits: bool) -> Array:
    """`count` numbers, or `count` rows of probabilities."""
    if not label.classes:
        return outputs.ravel()
    outputs = outputs.reshape(count, -1)
    if are_logits:
        outputs = expit(outputs) if outputs.shape[1] == 1 else softmax(outputs, axis=1)
    if outputs.shape[1] == 1:
        return np.concatenate([1 - outputs, outputs], axis=1)
    return np.asarray(outputs / np.maximum(outputs.sum(axis=1, keepdims=True), 1e-30))
