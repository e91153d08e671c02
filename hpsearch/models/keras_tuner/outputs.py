"""Between a user's model and the metrics: what its outputs mean, and which form of labels it expects."""

from typing import Any, NamedTuple

import keras
import numpy as np

from hpsearch.base.errors import SettingError
from hpsearch.base.objective import Array
from hpsearch.models.export.array_scores import as_predictions, as_scored, weight_of_each_label
from hpsearch.models.keras_tuner.rows import Arrays, Subset, batches, map_arrays
from hpsearch.tabular.tasks.base import Task

_ROUNDING = 1e-3


class Scored(NamedTuple):
    """As the metrics take them."""

    labels: Array
    predictions: Array
    weights: Array | None


def run_on(model: keras.Model, rows: Subset) -> Arrays:
    """The rows, with the model's outputs in place of its inputs."""
    parts = [batch._replace(inputs=model.predict_on_batch(batch.inputs)) for batch in batches(rows)]
    joined = map_arrays(lambda *each: np.concatenate(each), *parts)
    return joined._replace(inputs=joined.inputs.astype(np.float32))


def scored(model: keras.Model, outputs: Arrays, label: Task) -> Scored:
    """Of what `run_on` gives."""
    labels = as_scored(outputs.labels, label)
    weights = None if outputs.weights is None else weight_of_each_label(outputs.weights, len(labels))
    are_logits = bool(label.classes) and gives_logits(model, outputs.inputs)
    return Scored(labels, as_predictions(outputs.inputs, label, len(labels), are_logits), weights)


def gives_logits(model: keras.Model, outputs: Array) -> bool:
    """Whether its loss says so, or its outputs cannot be probabilities."""
    loss = single_loss(model)
    is_declared = isinstance(loss, keras.Loss) and loss.get_config().get("from_logits")
    return bool(is_declared or outputs.min() < 0 or outputs.max() > 1 + _ROUNDING)


def single_loss(model: keras.Model) -> Any:
    """The loss object or function that it was compiled with, or None."""
    given = keras.tree.flatten(getattr(model, "loss", None))
    return keras.losses.get(given[0]) if len(given) == 1 else None


def table_targets(model: keras.Model, shape: tuple[int, ...], labels: Array) -> Array:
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
        problem = "it has several outputs, but its rows have one label. Have data.loader return one for each."
        raise SettingError(("model",), problem)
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
