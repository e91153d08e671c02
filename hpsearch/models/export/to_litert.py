"""The LiteRT format, with built-in operators only, so that it needs no part of TensorFlow to run."""

from pathlib import Path

import tensorflow as tf

from hpsearch.models.export.names import Columns
from hpsearch.models.export.runtimes import in_batches, litert_runner


def write(saved_model: Path, path: Path) -> None:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model), signature_keys=["serving_default"])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    path.write_bytes(converter.convert())


def run(path: Path, inputs: Columns) -> Columns:
    return in_batches(litert_runner(path), inputs)
