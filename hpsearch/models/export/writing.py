"""Writes and verifies a model folder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import keras
import numpy as np

from hpsearch.base.objective import Array
from hpsearch.models.cautions import vocabulary_sizes
from hpsearch.models.export.conversion import EXPECTED_FILE, converted
from hpsearch.models.export.diagnosis import Predictor, diagnose, ranked_columns
from hpsearch.models.export.end_to_end import Network, as_tensors, build_serving_model
from hpsearch.models.export.folder import DIAGNOSTICS_FILE, ENCODING_FILE
from hpsearch.models.export.formats import FORMATS
from hpsearch.models.export.names import Columns, input_names
from hpsearch.models.export.plan import ExportPlan, TrainedNetwork
from hpsearch.models.export.runtimes import as_numpy, in_batches, tensorflow_runner
from hpsearch.models.export.scoring import score_test_rows
from hpsearch.models.export.verification import training_path_outputs, verify, with_awkward_rows
from hpsearch.storage.export_folder import FORMAT_VERSION, INFO_FILE, write_json
from hpsearch.tabular.data.encoding import Encoding


@dataclass(frozen=True)
class Assessment:
    test_predictions: Array | None
    predict_columns: Predictor | None = None
    test_facts: Mapping[str, Any] = field(default_factory=dict)
    """More for info.json."""


@dataclass(frozen=True)
class Servable:
    """A model as it is shipped, with what checking and scoring it takes."""

    model: keras.Model
    networks: list[keras.Model]
    sample: Any
    verify: Callable[[str, Any], None]
    """Raises unless these, from the format of this name, are the trained outputs for `sample`."""
    assess: Callable[[Callable[[Any], Any]], Assessment]
    """Gets the model as it was loaded back from its files."""


def behind_encoding(build: Callable[[TrainedNetwork, str], keras.Model], plan: ExportPlan) -> Servable:
    """`build` gives a network with its weights, under a name. No input can have one of those: see `names`."""
    encoding, label, unseen = plan.dataset.encoding, plan.dataset.encoding.label, plan.unseen
    kinds = [each.config.is_mlp for each in plan.networks]
    first = kinds.index(max(kinds))  # Fine-tuning starts from the first MLP.
    networks = [
        Network(build(each, "network" if at == first else f"network-{at}"), each.config.scaling, each.share)
        for at, each in enumerate(plan.networks)
    ]
    before = unseen and unseen.network
    alone = before and Network(build(before, "before"), before.config.scaling, 1)
    names, model = input_names(encoding), build_serving_model(networks, encoding)
    sample = with_awkward_rows(plan.sample.inputs)
    expected = training_path_outputs(networks, sample, encoding)

    def check(name: str, outputs: Any) -> None:
        verify(name, {key: as_numpy(each.numpy()) for key, each in outputs.items()}, expected, label)

    def assess(loaded: Callable[[Any], Any]) -> Assessment:
        def serve(inputs: Columns) -> Columns:
            by_name = {names[column]: values for column, values in inputs.items()}
            return in_batches(tensorflow_runner(loaded), by_name)

        def predict_columns(inputs: Columns) -> Array:
            return label.scored(training_path_outputs([alone], inputs, encoding) if alone else serve(inputs))

        if (test := plan.test) is None or test.labels is None:
            return Assessment(None, predict_columns)
        served = serve(test.inputs)
        facts = label.describe_test(plan.metrics, test.labels, served, test.weights)
        return Assessment(label.scored(served), predict_columns, facts)

    tensors = as_tensors({names[column]: values for column, values in sample.items()})
    return Servable(model, [each.model for each in networks], tensors, check, assess)


def write_model(servable: Servable, plan: ExportPlan, folder: Path, main: str = "keras") -> dict[str, Any]:
    """Returns what went into info.json. The format `main` is always written, since `predict` reads it."""
    formats = [main, *({"saved_model"} & set(plan.formats) - {main})]
    for name in dict.fromkeys(formats + ["saved_model" for _ in converted(plan.formats)]):
        module, path = FORMATS[name].module, folder / FORMATS[name].file_name
        module.write(servable.model, servable.sample, path)
        servable.verify(name, outputs := (loaded := module.load(path))(servable.sample))
    if plan.dataset.encoding.features and converted(plan.formats):
        plain: Any = {key: np.array(each.numpy().tolist()) for key, each in outputs.items()}
        np.savez(folder / EXPECTED_FILE, **plain)

    found = servable.assess(loaded)  # The SavedModel, if there is one: a graph is thrice as quick as layers.
    scores: dict[str, Any] = {"test": {}}
    if plan.test is not None and found.test_predictions is not None:
        scores = score_test_rows(plan.metrics, plan.test, found.test_predictions, plan.dataset)
    diagnostics = diagnose(plan, found.predict_columns, found.test_predictions)
    write_json(folder / DIAGNOSTICS_FILE, diagnostics)
    encoding, models = plan.dataset.encoding, servable.networks
    names = input_names(encoding)
    info = {
        "format_version": FORMAT_VERSION,
        **_merged(plan.info, found.test_facts),
        **scores,
        **ranked_columns(diagnostics),
        "task": encoding.label.task,
        "label": encoding.label.column,
        "inputs": names,
        "vocabularies": vocabulary_sizes(encoding.features),
        "outputs": list(servable.model.output) if encoding.features else [],
        "classes": list(encoding.label.classes),
        "parameters": sum(model.count_params() for model in models),
        "formats": formats,
        "versions": {name: version(name) for name in ("hpsearch", "keras", "tensorflow", "optuna", "numpy")},
    }
    write_json(folder / INFO_FILE, info)
    write_json(folder / "history.json", plan.history)
    (folder / "weights.txt").write_text(_describe_weights(models), "utf-8")
    _write_assets(
        folder, encoding, next((each for each in models if each.name == "network"), models[0]), names
    )
    return info


def _merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    return {**old, **{key: _merged(old[key], each) if key in old else each for key, each in new.items()}}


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


def _write_assets(folder: Path, encoding: Encoding, network: keras.Model, names: dict[str, str]) -> None:
    (folder / "assets").mkdir()
    (folder / ENCODING_FILE).write_text(encoding.model_dump_json(), "utf-8")
    layers = {layer.name: layer for layer in network.layers}
    for feature, name in zip(encoding.features, names.values(), strict=True):
        if feature.is_text:
            write_json(folder / "assets" / f"{name}.vocabulary.json", feature.vocabulary)
        if layer := layers.get(f"embedding_{name}"):  # One vector for each word of that, in its order.
            np.save(folder / "assets" / f"{name}.embedding.npy", layer.get_weights()[0][1:])
