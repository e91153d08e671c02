"""Each export format: how it is written, and how it is run again from its files alone."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras
import tensorflow as tf

from hpsearch.export.serving import Columns, predict


@dataclass(frozen=True)
class Format:
    file_name: str
    write: Callable[[keras.Model, Path], None]
    run: Callable[[Path, Columns], Columns]
    """From inputs by name to outputs by name."""


def _write_saved_model(model: keras.Model, path: Path) -> None:
    signature = {name: tf.TensorSpec((None,), tensor.dtype, name) for name, tensor in model.input.items()}
    archive = keras.export.ExportArchive()
    for layer in model.layers:  # Inputs hold nothing, and walking them is slow when there are thousands.
        if not isinstance(layer, keras.layers.InputLayer):
            archive.track(layer)
    archive.add_endpoint("serving_default", lambda inputs: model(inputs), input_signature=[signature])
    archive.write_out(str(path), verbose=False)


def _run_saved_model(path: Path, inputs: Columns) -> Columns:
    loaded = tf.saved_model.load(str(path))
    return predict(lambda batch: loaded.signatures["serving_default"](**batch), inputs)


FORMATS = {
    "keras": Format(
        "model.keras",
        lambda model, path: model.save(path),
        lambda path, inputs: predict(keras.saving.load_model(path, safe_mode=True), inputs),
    ),
    "saved_model": Format("saved_model", _write_saved_model, _run_saved_model),
}
