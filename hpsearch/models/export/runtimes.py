"""Runs an exported model from its files. ONNX Runtime and LiteRT do so without loading TensorFlow."""

import threading
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hpsearch.base.errors import InputError
from hpsearch.base.objective import Array
from hpsearch.models.export.formats import FORMATS
from hpsearch.models.export.names import Columns
from hpsearch.models.export.native_logs import without_native_logs

Runner = Callable[[Columns], Mapping[str, Any]]
"""From arrays by input name to the outputs by name."""

_BATCH_ROWS = 512
"""With more, what a forest or a radial network computes for them outgrows the processor's cache."""
_Loaded = TypeVar("_Loaded")


def onnx_runner(path: Path) -> Runner:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, dict(inputs)), strict=True))


def litert_runner(path: Path) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    def as_bytes(values: Array) -> Array:
        return np.array([text.encode() for text in values]) if values.dtype == object else values

    def run(inputs: Columns) -> Any:
        with lock:  # An interpreter has one set of buffers.
            return signature(**{name: as_bytes(values) for name, values in inputs.items()})

    with without_native_logs():  # It announces its kernels, and has no setting against that.
        interpreter = Interpreter(model_content=path.read_bytes())
        interpreter.allocate_tensors()
    signature = interpreter.get_signature_runner("serving_default")
    lock = threading.Lock()
    return run


def tensorflow_runner(model: Callable[[dict[str, Any]], Mapping[str, Any]]) -> Runner:
    from hpsearch.models.export.end_to_end import as_tensors, in_full_precision

    return in_full_precision()(lambda inputs: model(as_tensors(inputs)))


def load_keras(folder: Path) -> Any:
    """Raises `TypeError` for a layer whose code is not imported."""
    import keras

    return _loaded(partial(keras.saving.load_model, safe_mode=True), folder, "keras", passing=(TypeError,))


def open_saved_model(folder: Path) -> Any:
    import tensorflow as tf

    with without_native_logs():  # It warns of gradients, which predicting has no use for.
        return _loaded(lambda path: tf.saved_model.load(str(path)), folder, "saved_model")


def load_saved_model(folder: Path) -> Callable[[dict[str, Any]], Any]:
    loaded = open_saved_model(folder)
    return lambda inputs: loaded.serving_default(inputs)  # The function alone would lose its variables.


def light_runner(folder: Path, formats: list[str]) -> Runner | None:
    """Of the first format that needs no TensorFlow, was exported and has its runtime installed."""
    for name, runner in (("onnx", onnx_runner), ("litert", litert_runner)):
        if name in formats:
            with suppress(ModuleNotFoundError):
                return _loaded(runner, folder, name)
    return None


def quickest_runner(folder: Path, formats: list[str], keras_model: Callable[[], Any]) -> Runner:
    """A SavedModel is one graph, which answers a few rows far sooner than Keras's layers do one by one."""
    if runner := light_runner(folder, formats):
        return runner
    has_graph = "saved_model" in formats and (folder / FORMATS["saved_model"].file_name).exists()
    return tensorflow_runner(
        load_saved_model(folder) if has_graph or "keras" not in formats else keras_model()
    )


def in_batches(runner: Runner, inputs: Columns) -> dict[str, Array]:
    rows = len(next(iter(inputs.values())))
    batches = [
        runner({name: values[start : start + _BATCH_ROWS] for name, values in inputs.items()})
        for start in range(0, rows, _BATCH_ROWS)
    ]
    return {name: as_numpy(np.concatenate([batch[name] for batch in batches])) for name in batches[0]}


def as_numpy(output: Array) -> Array:
    """Runtimes give class names as bytes."""
    if output.dtype.kind == "f":
        return output
    names = [name.decode() if isinstance(name, bytes) else str(name) for name in output.ravel()]
    return np.array(names, object).reshape(output.shape)


def _loaded(
    load: Callable[[Path], _Loaded],
    folder: Path,
    format_name: str,
    *,
    passing: tuple[type[Exception], ...] = (ModuleNotFoundError,),
) -> _Loaded:
    path = folder / FORMATS[format_name].file_name
    try:
        return load(path)
    except passing:
        raise
    except Exception as error:  # The runtimes' errors have no other base in common.
        cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        if not path.exists():
            cause = "it is missing"
        elif format_name == "keras" and not zipfile.is_zipfile(path):  # which Keras calls "File not found"
            cause = "it is cut short, or is not a Keras file"
        raise InputError(
            f"{path}: cannot be loaded: {cause}. If it is damaged, restore it from a copy, "
            "or delete it and export the model again."
        ) from error
