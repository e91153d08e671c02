"""The two ends of every network that reads a table."""

from typing import Any

import keras
from keras import ops

from hpsearch.data.encoding import Encoding, Label

Tensor = Any


def network_inputs(encoding: Encoding) -> dict[str, Tensor]:
    shapes = {
        "numbers": (encoding.number_count, "float32"),
        "categories": (len(encoding.categorical), "int32"),
    }
    return {
        name: keras.Input((width,), dtype=dtype, name=name)
        for name, (width, dtype) in shapes.items()
        if width
    }


def to_predictions(outputs: Tensor, label: Label) -> Tensor:
    """A network's outputs as numbers [rows] or probabilities [rows, classes], averaged over its heads."""
    if label.task == "binary":
        outputs = ops.concatenate([ops.sigmoid(ops.negative(outputs)), ops.sigmoid(outputs)], axis=-1)
    elif label.task == "multiclass":
        outputs = ops.softmax(outputs)
    if len(outputs.shape) == 3:
        outputs = ops.mean(outputs, axis=1)
    return ops.squeeze(outputs, axis=1) if label.task == "regression" else outputs
