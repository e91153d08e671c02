"""Predicts and evaluates with the export of a model that takes a loader's arrays."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hpsearch.base.errors import InputError
from hpsearch.base.objective import Array
from hpsearch.models.export.array_scores import as_predictions, as_scored, weight_of_each_label
from hpsearch.models.export.runtimes import open_saved_model
from hpsearch.models.export.scoring import loss_table
from hpsearch.tabular.data.array_files import WEIGHTS, flatten, read_arrays
from hpsearch.tabular.data.examples import Examples
from hpsearch.tabular.data.writing import as_frame, write_frames
from hpsearch.tabular.tasks.base import Task

_BATCH_ROWS = 256


class ArrayModel:
    def __init__(self, folder: Path, info: Mapping[str, Any], label: Task, load: Callable[[], Any]) -> None:
        """`load` gives the `keras.Model`."""
        if "arrays" not in info:
            raise InputError(f"{folder}: it does not say which arrays the model takes. Export it again.")
        self._folder, self._load, self._runs_keras = folder, load, info["formats"][0] == "keras"
        self._arrays, self._label, self._is_scored = info["arrays"], label, info["task"] is not None
        self._info = info

    def predict(self, data: Any) -> Iterator[pl.DataFrame]:
        for outputs in self._run(self._read(data, labelled=False)):
            yield as_columns(outputs, self._info, self._label)

    def evaluate(self, data: Any, objective: str, losses: Path | None) -> dict[str, float]:
        if not self._is_scored:
            if losses:
                raise InputError("A loss for each row needs one array of labels.")
            return self._evaluate_as_compiled(data)
        label, (examples, predictions) = self._label, self._scored(data)
        assert examples.labels is not None
        if losses:
            write_frames([as_frame(loss_table(examples, predictions, objective, label))], losses)
        return label.score(label.usual_metrics, examples.labels, predictions, examples.weights)

    def _scored(self, data: Any) -> tuple[Examples, Array]:
        """The labels with their weights, and the predictions, as the metrics take them."""
        arrays, label = self._read(data, labelled=True), self._label
        given, outputs = arrays["y"], np.concatenate([each for [each] in self._run(arrays)])
        if given.dtype.kind not in "biuf" or not np.isfinite(given).all():
            raise InputError("The labels must be finite numbers.")
        labels, width = as_scored(given, label), len(label.classes)
        if outputs.size / len(labels) not in (max(width, 1), 1 if width == 2 else None):
            raise InputError(f"Labels of shape {given.shape} do not fit outputs of shape {outputs.shape}.")
        if width:
            labels = np.where((labels >= 0) & (labels < width), labels, -1)
        weights = weight_of_each_label(arrays[WEIGHTS], len(labels)) if WEIGHTS in arrays else None
        if weights is not None and not (len(weights) == len(labels) and weights.min() >= 0 < weights.sum()):
            raise InputError(f"{WEIGHTS} needs a number for each row or label, none negative and not all 0.")
        rows = np.arange(len(labels)) // (len(labels) // len(given))
        predictions = as_predictions(outputs, label, len(labels), self._arrays["logits"])
        return Examples({}, labels, weights, positions=rows), predictions

    def _evaluate_as_compiled(self, data: Any) -> dict[str, float]:
        import keras

        arrays, model = self._read(data, labelled=True), self._load() if self._runs_keras else None
        if not (model and model.compiled):
            raise InputError(
                f"{self._folder}: the model is scored by code of your own, which the export does not hold. "
                "Score the outputs of `predict` with that."
            )
        x, y = (keras.tree.map_structure(arrays.get, self._arrays[part]) for part in "xy")
        try:
            scores = model.evaluate(x, y, sample_weight=arrays.get(WEIGHTS), verbose=0, return_dict=True)
        except ValueError as error:
            raise InputError(
                f"The labels do not fit the model: {' '.join(str(error).split())[:600]}"
            ) from None
        return {name: float(value) for name, value in scores.items() if np.ndim(value) == 0}

    def _read(self, data: Any, *, labelled: bool) -> dict[str, Array]:
        arrays = read_arrays(data, self._arrays["x"], self._arrays["y"], labelled=labelled)
        for name, spec in zip(flatten(self._arrays["x"]), self._arrays["inputs"], strict=True):
            array, shape = arrays[name], tuple(spec["shape"])
            pairs = zip(shape, array.shape[1:], strict=False)
            if array.ndim != 1 + len(shape) or any(wanted not in (None, got) for wanted, got in pairs):
                raise InputError(f"{name} has rows of shape {array.shape[1:]}, but the model takes {shape}.")
            if (array.dtype.kind in "biuf") == (spec["dtype"] == "string"):
                raise InputError(f"{name} holds {array.dtype}, but the model takes {spec['dtype']}.")
        return arrays

    def _run(self, arrays: Mapping[str, Array]) -> Iterator[list[Array]]:
        import tensorflow as tf

        inputs = list(zip(flatten(self._arrays["x"]), self._arrays["inputs"], strict=True))
        for start in range(0, len(arrays[inputs[0][0]]), _BATCH_ROWS):
            batch = [
                tf.cast(tf.constant(arrays[name][start : start + _BATCH_ROWS]), spec["dtype"])
                for name, spec in inputs
            ]
            try:
                yield [each.numpy() for each in flatten(self._call(batch))]
            except tf.errors.InvalidArgumentError as error:
                raise InputError(
                    f"The model cannot take these rows: {' '.join(error.message.split())[:600]}"
                ) from None

    @cached_property
    def _call(self) -> Callable[[list[Any]], Any]:
        import tensorflow as tf

        if self._runs_keras:
            return lambda flat: self._load()(tf.nest.pack_sequence_as(self._arrays["x"], flat))
        loaded = open_saved_model(self._folder)
        [nesting], _ = loaded.serve.concrete_functions[0].structured_input_signature
        return lambda flat: loaded.serve(tf.nest.pack_sequence_as(nesting, flat))


def as_columns(outputs: list[Array], info: Mapping[str, Any], label: Task) -> pl.DataFrame:
    """Where a row has one number or class, the columns of a table's model. Else one for each entry."""
    arrays, width, first = info["arrays"], max(len(label.classes), 1), outputs[0]
    if not (info["task"] is not None and first[0].size in (width, 1)) or (width == 2 and first.ndim > 2):
        return pl.DataFrame(_entries(dict(zip(arrays["outputs"], outputs, strict=True))))
    served = {"prediction": (predictions := as_predictions(first, label, len(first), arrays["logits"]))}
    if label.classes:
        names = np.array(label.classes, object)[predictions.argmax(axis=1)]
        served = {"prediction": names, "probabilities": predictions}
    return pl.DataFrame(label.output_columns(served))


def _entries(outputs: Mapping[str, Array]) -> dict[str, Array]:
    columns: dict[str, Array] = {}
    for name, output in outputs.items():
        entries = output.reshape(len(output), -1).T
        columns |= {f"{name}_{n}" if len(entries) > 1 else name: each for n, each in enumerate(entries)}
    return columns
