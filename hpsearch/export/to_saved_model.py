"""The SavedModel format. The converters start from it too."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf


def write(model: keras.Model, sample: Any, path: Path) -> None:
    archive, serves_table = keras.export.ExportArchive(), model.name == "serving-model"
    for layer in model.layers if serves_table else [model]:
        # Inputs hold nothing, and walking them is slow when there are thousands.
        if not isinstance(layer, keras.layers.InputLayer):
            archive.track(layer)
    if serves_table:
        signature = {name: tf.TensorSpec((None,), tensor.dtype, name) for name, tensor in model.input.items()}
    else:
        signature = keras.tree.map_structure(lambda each: _spec(model, each), sample)
    endpoint = "serving_default" if serves_table else "serve"
    archive.add_endpoint(endpoint, lambda inputs: model(inputs), input_signature=[signature])
    archive.write_out(str(path), verbose=False)


def _spec(model: keras.Model, given: Any) -> tf.TensorSpec:
    """A model that takes sequences of any length keeps doing so."""
    declared = getattr(model, "inputs", None) or []
    fits = len(declared) == 1 and len(declared[0].shape) == len(given.shape)
    return tf.TensorSpec((None, *(declared[0] if fits else given).shape[1:]), given.dtype)


def run(path: Path, inputs: Any) -> Any:
    loaded = tf.saved_model.load(str(path))
    return getattr(loaded, "serve" if hasattr(loaded, "serve") else "serving_default")(inputs)
