"""The LiteRT format, with built-in operators only, so that it needs no part of TensorFlow to run."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from hpsearch.export.serving import Columns, as_numpy


def write(saved_model: Path, path: Path) -> None:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model), signature_keys=["serving_default"])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    path.write_bytes(converter.convert())


def run(path: Path, inputs: Columns) -> Columns:
    runner = Interpreter(model_content=path.read_bytes()).get_signature_runner("serving_default")
    as_bytes = {
        name: np.array([text.encode() for text in values]) if values.dtype == object else values
        for name, values in inputs.items()
    }
    return {name: as_numpy(output) for name, output in runner(**as_bytes).items()}
