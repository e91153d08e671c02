"""Between a user's model and the metrics: what its outputs mean, and which form of labels it expects."""

from typing import Any

import keras
import numpy as np
from scipy.special import expit, softmax

from hpsearch.errors import SettingError
from hpsearch.metrics import Array
from hpsearch.tasks.base import Task
from hpsearch.trainables.keras_tuner.rows import Subset, batches

_ROUNDING = 1e-3


def run_on(model: keras.Model, rows: Subset) -> tuple[Array, Array]:
    """The labels as given, and the model's outputs."""
    pairs = [(labels, model.predict_on_batch(inputs)) for inputs, labels in batches(rows)]
    labels, outputs = zip(*pairs, strict=True)
    return np.concatenate(labels), np.concatenate(outputs).astype(np.float32)


def as_scored(labels: Array, label: Task) -> Array:
    """Numbers, or class indices. Where a row has several, as a sequence does, each counts as a row."""
    if not label.classes:
        return labels.astype(np.float32).ravel()
    is_one_hot = labels.ndim > 1 and labels.shape[-1] == len(label.classes) and np.allclose(labels.sum(-1), 1)
    return np.asarray(labels.argmax(axis=-1) if is_one_hot else labels).astype(np.int32).ravel()


def as_predictions(model: keras.Model, outputs: Array, label: Task, count: int) -> Array:
    """`count` numbers, or `count` rows of probabilities."""
    if not label.classes:
        return outputs.ravel()
    outputs = outputs.reshape(count, -1)
    if gives_logits(model, outputs):
        outputs = expit(outputs) if outputs.shape[1] == 1 else softmax(outputs, axis=1)
    if outputs.shape[1] == 1:
        return np.concatenate([1 - outputs, outputs], axis=1)
    return np.asarray(outputs / np.maximum(outputs.sum(axis=1, keepdims=True), 1e-30))


def gives_logits(model: keras.Model, outputs: Array) -> bool:
    """Whether its loss says so, or its outputs cannot be probabilities."""
    loss = single_loss(model)
    is_declared = isinstance(loss, keras.Loss) and loss.get_config().get("from_logits")
    return bool(is_declared or outputs.min() < 0 or outputs.max() > 1 + _ROUNDING)


def single_loss(model: keras.Model) -> Any:
    """The loss object or function that it was compiled with, or None."""
    given = keras.tree.flatten(getattr(model, "loss", None))
    return keras.losses.get(given[0]) if len(given) == 1 else None


def table_targets(model: keras.Model, shape: tuple[int, ...], label: Task, labels: Array) -> Array:
    """A table's labels in the form that a model with outputs of this shape, and its loss, expect."""
    if shape[1:] in ((), (1,)):
        return labels.astype(np.float32).reshape(-1, *shape[1:])
    loss = single_loss(model)
    if loss is None or "sparse" in name_of(loss):
        return labels
    return np.asarray(np.eye(shape[1], dtype=np.float32)[labels])


def check_outputs(outputs: Any, count: int, label: Task) -> tuple[int, ...]:
    """The shape of the outputs for `count` labels, if they fit those."""
    if keras.tree.is_nested(outputs):
        raise SettingError(("model",), "it must have a single output, and not a list or dict of them.")
    shape, classes = tuple(outputs.shape), len(label.classes)
    width = np.prod(shape) / count
    if width == max(classes, 1) or (width == 1 and classes == 2):
        return shape
    wanted = {0: "1 output", 2: "1 or 2 outputs"}.get(classes, f"{classes} outputs")
    raise SettingError(
        ("model",),
        f"a {label.task} label needs {wanted}, but the model gives {width:g}. "
        "Change its last layer, or set data.task.",
    )


def name_of(loss: Any) -> str:
    """The same for a loss's class and its function."""
    return str(getattr(loss, "__name__", type(loss).__name__)).lower().replace("_", "")
