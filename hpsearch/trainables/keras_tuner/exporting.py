"""Exports a user's model: behind the table's encoding, or as it is when a loader supplied its rows."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from hpsearch.data.encoding import Encoding
from hpsearch.data.examples import Examples
from hpsearch.errors import RunError
from hpsearch.export import diagnosis
from hpsearch.export.folder import DIAGNOSTICS_FILE, write_json
from hpsearch.export.formats import FORMATS
from hpsearch.export.plan import ExportPlan
from hpsearch.export.scoring import score_test_rows
from hpsearch.export.serving import Network
from hpsearch.export.verification import TOLERANCE
from hpsearch.export.writing import chosen_formats, write_description, write_networks
from hpsearch.metrics import Array, Tensor
from hpsearch.tasks.base import Task
from hpsearch.trainables.context import TrialContext
from hpsearch.trainables.keras_tuner.building import Built, UserModel
from hpsearch.trainables.keras_tuner.outputs import as_predictions, as_scored, gives_logits, run_on
from hpsearch.trainables.keras_tuner.rows import Arrays, Rows, batches
from hpsearch.training.tensors import network_inputs
from hpsearch.trial import Trial

_TINY = 1e-30


def write_export(user: UserModel, plan: ExportPlan, folder: Path) -> dict[str, Any]:
    [trained], settings = plan.networks, user.settings
    config, searched = trained.config, settings.space.dimensions()
    built = user.build_trial(TrialContext.alone(Trial(0, trained.params, 0, config=config)))
    _restore(built.model, trained.weights)
    drawn = {name: value for name, value in trained.params.items() if name not in searched}
    own = {"batch_size": config.batch_size, "epochs": config.epochs, **drawn}
    plan = replace(plan, info={**plan.info, "model": str(user.code), "config": own})

    labels, outputs = run_on(built.model, built.splits.validation)
    predictions = as_predictions(built.model, outputs, user.label, len(as_scored(labels, user.label)))
    if isinstance(built.splits.validation, Arrays) and trained.predictions is not None:
        _compare("model that build gives for the trial", predictions, trained.predictions, user.label)
    if settings.data.loader:
        return _write_as_it_is(plan, folder, built)
    network = _as_network(built.model, plan.dataset.encoding, gives_logits(built.model, outputs))
    _forget_training(built.model)
    return write_networks([Network(network, config.scaling, 1.0)], plan, folder, _main_format(built.model))


def _restore(model: keras.Model, weights: list[Array]) -> None:
    try:
        model.set_weights(weights)
    except ValueError as error:
        raise RunError(f"The trained weights do not fit the model that build gives: {error}") from None
    for layer in _layers_in(model):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()  # It computes with copies of its weights.


def _layers_in(layer: keras.Layer) -> Iterator[keras.Layer]:
    yield layer
    for inner in getattr(layer, "layers", ()):
        yield from _layers_in(inner)


def _forget_training(model: keras.Model) -> None:
    """Otherwise loading it would need the user's loss, metrics and optimizer."""
    for layer in _layers_in(model):
        if isinstance(layer, keras.Model):
            layer.compiled, layer.optimizer = False, None


def _main_format(model: keras.Model) -> str:
    """model.keras must load with Keras alone, in safe mode. A SavedModel holds a custom layer as a graph."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return all(map(is_plain, value))
        if not isinstance(value, dict):
            return True
        is_foreign = "module" in value and str(value["module"]).split(".")[0] != "keras"
        is_code = value.get("class_name") in ("Lambda", "__lambda__")
        return not is_foreign and not is_code and all(map(is_plain, value.values()))

    try:
        return "keras" if is_plain(keras.saving.serialize_keras_object(model)) else "saved_model"
    except (NotImplementedError, TypeError, ValueError):
        return "saved_model"


def _as_network(model: keras.Model, encoding: Encoding, are_logits: bool) -> keras.Model:
    """With the inputs and outputs of a built-in network, so that it is served and verified like one."""
    inputs = network_inputs(encoding)
    parts = [inputs["numbers"]] if "numbers" in inputs else []
    for index, feature in enumerate(encoding.categorical):
        positions = np.arange(1, len(feature.vocabulary) + 1, dtype=np.int32)[None]
        parts.append(ops.cast(ops.equal(inputs["categories"][:, index : index + 1], positions), "float32"))
    outputs = ops.cast(model(ops.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]), "float32")
    outputs = ops.reshape(outputs, (-1, int(np.prod(outputs.shape[1:]))))
    if encoding.label.classes:
        outputs = _as_logits(outputs, encoding.label, are_logits)
    return keras.Model(inputs, outputs, name="network")


def _as_logits(outputs: Tensor, label: Task, are_logits: bool) -> Tensor:
    if not are_logits:
        if outputs.shape[1] == 1:
            outputs = ops.concatenate([ops.subtract(1.0, outputs), outputs], axis=1)
        outputs = ops.log(ops.maximum(outputs, _TINY))
    if label.task == "binary" and outputs.shape[1] == 2:
        return ops.subtract(outputs[:, 1:], outputs[:, :1])
    return outputs


def _write_as_it_is(plan: ExportPlan, folder: Path, built: Built) -> dict[str, Any]:
    model, splits, label = built.model, built.splits, plan.dataset.encoding.label

    def predicted(rows: Rows) -> tuple[Array, Array]:
        labels, outputs = run_on(model, rows)
        labels = as_scored(labels, label)
        return labels, as_predictions(model, outputs, label, len(labels))

    labels, predictions = predicted(splits.validation if splits.test is None else splits.test)
    scores: dict[str, Any] = {"test": {}}
    if splits.test is not None:
        scores = score_test_rows(plan.metrics, Examples({}, labels), predictions, plan.dataset)
    errors = None
    if splits.test is not None or plan.info.get("retrained_on") != "all":
        on = "validation" if splits.test is None else "test"
        errors = {"on": on, **label.describe_errors(labels, predictions)}
    diagnostics = {"format_version": diagnosis.FORMAT_VERSION, "errors": errors, "columns": None}
    write_json(folder / DIAGNOSTICS_FILE, diagnostics)

    _forget_training(model)
    sample = keras.tree.map_structure(tf.convert_to_tensor, next(batches(splits.validation, 16))[0])
    formats, expected = chosen_formats(plan, _main_format(model)), np.asarray(model(sample))
    for name in formats:
        outputs = _write_and_run(name, model, folder / FORMATS[name].file_name, sample)
        _compare(f"{name} export", np.asarray(outputs), expected, label)
    return write_description([model], plan, folder, scores, formats)


def _write_and_run(name: str, model: keras.Model, path: Path, sample: Any) -> Tensor:
    if name == "keras":
        model.save(path)
        return keras.saving.load_model(path, safe_mode=True)(sample)
    declared = keras.tree.flatten(getattr(model, "inputs", None) or [])
    tensors = keras.tree.flatten(sample)
    # A model that takes sequences of any length keeps doing so.
    shapes = [each.shape for each in (declared if len(declared) == len(tensors) == 1 else tensors)]
    specs = [
        tf.TensorSpec((None, *(shape if len(shape) == each.shape.rank else each.shape)[1:]), each.dtype)
        for shape, each in zip(shapes, tensors, strict=True)
    ]
    archive = keras.export.ExportArchive()
    archive.track(model)
    signature = [keras.tree.pack_sequence_as(sample, specs)]
    archive.add_endpoint("serve", lambda inputs: model(inputs), input_signature=signature)
    archive.write_out(str(path), verbose=False)
    loaded = tf.saved_model.load(str(path))
    return loaded.serve(sample)


def _compare(what: str, got: Array, expected: Array, label: Task) -> None:
    got, expected = got.astype(np.float32), expected.astype(np.float32)
    worst = np.max(np.abs(got - expected) / (np.abs(expected) + label.spread))
    if not worst <= TOLERANCE:
        raise RunError(f"The predictions of the {what} differ from the trained model's by {worst:.2g}.")
