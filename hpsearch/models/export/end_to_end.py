"""The serving model: raw columns in, predictions out."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from hpsearch.models.export.encoding_layers import EncodedColumns
from hpsearch.models.export.names import Columns, input_names
from hpsearch.tabular.columns.base import side_by_side
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.metrics import Tensor

_lock, _were_on = threading.Lock(), list[bool]()
"""Whether TF32 was on as each running `in_full_precision` began."""


@dataclass(frozen=True)
class Network:
    model: keras.Model
    scaling: str
    share: float
    """Of the average. The shares add up to 1."""


def build_serving_model(networks: Sequence[Network], encoding: Encoding) -> keras.Model:
    names, label = input_names(encoding), encoding.label
    columns = {
        feature.column: keras.Input(
            (), dtype="string" if feature.is_text else "float32", name=names[feature.column]
        )
        for feature in encoding.features
    }
    encoded = EncodedColumns(columns, encoding)
    parts = [
        ops.multiply(label.predictions(each.model(encoded.network_inputs(each.scaling))), each.share)
        for each in networks
    ]
    features = as_features(encoded.network_inputs(networks[0].scaling)) if label.gives_intervals else None
    outputs = label.serve(reduce(ops.add, parts), features)
    return keras.Model(
        {names[column]: tensor for column, tensor in columns.items()}, outputs, name="serving-model"
    )


def as_features(inputs: Mapping[str, Tensor]) -> Tensor:
    """A network's inputs side by side, as in `HeldOut.features`."""
    matrices = [ops.cast(inputs[name], "float32") for name in ("numbers", "categories") if name in inputs]
    return side_by_side(matrices)


@contextmanager
def in_full_precision() -> Iterator[None]:
    """Recent NVIDIA cards multiply in TF32 by default, which is too coarse for a kernel's distances.

    The setting is the whole process's, so only the last thread to leave puts it back.
    """
    with _lock:
        _were_on.append(tf.config.experimental.tensor_float_32_execution_enabled())
        tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _lock:
            tf.config.experimental.enable_tensor_float_32_execution(_were_on.pop())


def as_tensors(inputs: Columns) -> dict[str, Any]:
    return {
        name: tf.constant(values, tf.string if values.dtype == object else tf.float32)
        for name, values in inputs.items()
    }
