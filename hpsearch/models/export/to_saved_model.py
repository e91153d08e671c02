"""The SavedModel format. The converters start from it too."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

_SIMPLE = {
    keras.layers.Activation,
    keras.layers.BatchNormalization,
    keras.layers.Dense,
    keras.layers.Dropout,
    keras.layers.EinsumDense,
    keras.layers.Embedding,
    keras.layers.LayerNormalization,
    keras.layers.Rescaling,
    keras.layers.StringLookup,
    keras.layers.TextVectorization,
}
"""Layers that hold nothing but their variables, and lookup tables as plain attributes."""
_save = tf.autograph.experimental.do_not_convert(tf.saved_model.save)  # or it converts its own wrapper
"""Looked up now, since a worker that has not loaded this function would load a model without signatures."""


def write(model: keras.Model, sample: Any, path: Path) -> None:
    if model.name != "serving-model":
        _write_archive(model, [model], "serve", keras.tree.map_structure(partial(_spec, model), sample), path)
        return
    signature = {name: tf.TensorSpec((None,), tensor.dtype, name) for name, tensor in model.input.items()}
    layers = list(dict.fromkeys(_innermost(model)))
    if all(type(layer) in _SIMPLE for layer in layers):
        _write_directly(model, layers, signature, path)
    else:
        _write_archive(model, layers, "serving_default", signature, path)


def _write_archive(
    model: keras.Model, layers: list[keras.Layer], name: str, signature: Any, path: Path
) -> None:
    archive = keras.export.ExportArchive()
    for layer in layers:
        archive.track(layer)
    archive.add_endpoint(name, lambda inputs: model(inputs), input_signature=[signature])
    archive.write_out(str(path), verbose=False)


def _write_directly(model: keras.Model, layers: list[keras.Layer], signature: Any, path: Path) -> None:
    """The same in half the time, since Keras's archive traces the model once more, to see what it holds."""
    root = tf.__internal__.tracking.AutoTrackable()
    root.serving_default = tf.function(lambda inputs: model(inputs), [signature], autograph=False)
    for name in ("variables", "trainable_variables", "non_trainable_variables"):
        setattr(root, name, [variable.value for variable in getattr(model, name)])
    held = (each for layer in layers for each in tf.train.TrackableView(layer).descendants())
    root.tables = [each for each in held if isinstance(each, tf.saved_model.experimental.TrackableResource)]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    _save(root, str(path), {"serving_default": root.serving_default}, options)


def _innermost(layer: keras.Layer) -> list[keras.Layer]:
    """Those that can hold anything. Tracking a whole network traces it, and thousands of inputs are slow."""
    if isinstance(layer, keras.Function):
        return [each for inner in layer.layers for each in _innermost(inner)]
    return [] if isinstance(layer, keras.layers.InputLayer) else [layer]


def _spec(model: keras.Model, given: Any) -> tf.TensorSpec:
    """A model that takes sequences of any length keeps doing so."""
    declared = getattr(model, "inputs", None) or []
    fits = len(declared) == 1 and len(declared[0].shape) == len(given.shape)
    return tf.TensorSpec((None, *(declared[0] if fits else given).shape[1:]), given.dtype)


def load(path: Path) -> Callable[[Any], Any]:
    """A table's model runs through its signature, as in TensorFlow Serving. That needs no tracing."""
    loaded = tf.saved_model.load(str(path))
    if hasattr(loaded, "serve"):
        return lambda inputs: loaded.serve(inputs)  # The function alone would lose its variables.
    return lambda inputs: loaded.signatures["serving_default"](**inputs)
