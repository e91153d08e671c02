"""Writes and verifies a model folder."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import keras
import numpy as np

from hpsearch.data.encoding import Encoding
from hpsearch.export.diagnosis import diagnose
from hpsearch.export.folder import DIAGNOSTICS_FILE, ENCODING_FILE, FORMAT_VERSION, INFO_FILE, write_json
from hpsearch.export.formats import FORMATS
from hpsearch.export.names import input_names
from hpsearch.export.plan import ExportPlan
from hpsearch.export.scoring import score_test_rows
from hpsearch.export.serving import Columns, Network, build_serving_model, predict
from hpsearch.export.verification import training_path_predictions, verify, with_awkward_rows
from hpsearch.metrics import Array


def chosen_formats(plan: ExportPlan, main: str) -> list[str]:
    """`main` is always written, since `predict` reads it. It is keras, unless a user's model cannot be."""
    return [name for name in FORMATS if name == main or (name in plan.formats and name != "keras")]


def write_networks(
    networks: list[Network], plan: ExportPlan, folder: Path, main_format: str = "keras"
) -> dict[str, Any]:
    encoding = plan.dataset.encoding
    names = input_names(encoding)
    model = build_serving_model(networks, encoding)

    sample = with_awkward_rows(plan.sample.inputs)
    expected = training_path_predictions(networks, sample, encoding)
    formats = chosen_formats(plan, main_format)
    for name in formats:
        path = folder / FORMATS[name].file_name
        FORMATS[name].write(model, path)
        outputs = FORMATS[name].run(path, {names[column]: values for column, values in sample.items()})
        verify(name, outputs, expected, encoding.label)

    def predict_columns(inputs: Columns) -> Array:
        served = predict(model, {names[column]: values for column, values in inputs.items()})
        return encoding.label.scored(served)

    scores: dict[str, Any] = {"test": {}}
    test_predictions = None
    if plan.test is not None:
        test_predictions = predict_columns(plan.test.inputs)
        scores = score_test_rows(plan.metrics, plan.test, test_predictions, plan.dataset)
    write_json(folder / DIAGNOSTICS_FILE, diagnose(plan, predict_columns, test_predictions))
    return write_description([network.model for network in networks], plan, folder, scores, formats)


def write_description(
    models: list[keras.Model], plan: ExportPlan, folder: Path, scores: dict[str, Any], formats: list[str]
) -> dict[str, Any]:
    """Everything in the folder but the model itself. Returns what went into info.json."""
    encoding = plan.dataset.encoding
    names = input_names(encoding)
    info = {
        "format_version": FORMAT_VERSION,
        **plan.info,
        **scores,
        "task": encoding.label.task,
        "label": encoding.label.column,
        "inputs": names,
        "classes": list(encoding.label.classes),
        "parameters": sum(model.count_params() for model in models),
        "formats": formats,
        "versions": {name: version(name) for name in ("hpsearch", "keras", "tensorflow", "optuna", "numpy")},
    }
    write_json(folder / INFO_FILE, info)
    write_json(folder / "history.json", plan.history)
    (folder / "weights.txt").write_text(_describe_weights(models), "utf-8")
    _write_assets(folder, encoding, names)
    _write_embeddings(folder, models[0], names)
    return info


def _describe_weights(models: list[keras.Model]) -> str:
    shapes = [each for model in models for each in _shapes_in(model)]
    width = max(len(name) for name, _ in shapes)
    lines = [f"{name:<{width}}  {shape}" for name, shape in shapes]
    return "\n".join([*lines, f"total: {sum(model.count_params() for model in models):,}", ""])


def _shapes_in(layer: keras.Layer) -> list[tuple[str, tuple[int, ...]]]:
    if isinstance(layer, keras.Model) and layer.layers:
        inside = [each for inner in layer.layers for each in _shapes_in(inner)]
    else:
        inside = [(weight.name, tuple(weight.shape)) for weight in layer.weights]
    return [(f"{layer.name}/{name}", shape) for name, shape in inside]


def _write_assets(folder: Path, encoding: Encoding, names: dict[str, str]) -> None:
    (folder / "assets").mkdir()
    (folder / ENCODING_FILE).write_text(encoding.model_dump_json(), "utf-8")
    for feature in encoding.features:
        if feature.is_text:
            write_json(folder / "assets" / f"{names[feature.column]}.vocabulary.json", feature.vocabulary)


def _write_embeddings(folder: Path, network: keras.Model, names: dict[str, str]) -> None:
    """One vector for each word of a column's vocabulary, in its order."""
    layers = {layer.name: layer for layer in network.layers}
    for name in names.values():
        if layer := layers.get(f"embedding_{name}"):
            np.save(folder / "assets" / f"{name}.embedding.npy", layer.get_weights()[0][1:])
