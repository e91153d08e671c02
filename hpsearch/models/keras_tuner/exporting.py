"""Exports a user's model: behind the table's encoding, or with a loader as it is."""

from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from hpsearch.base.errors import RunError
from hpsearch.base.objective import LOSS, Array
from hpsearch.base.trial import Trial
from hpsearch.models.export import to_keras
from hpsearch.models.export.arrays import compare_outputs, describe_interface, made_up
from hpsearch.models.export.formats import FORMATS
from hpsearch.models.export.plan import ExportPlan, TrainedNetwork
from hpsearch.models.export.verification import compare
from hpsearch.models.export.writing import Assessment, Servable, behind_encoding, write_model
from hpsearch.models.keras_tuner.building import UserModel
from hpsearch.models.keras_tuner.fold import evaluate
from hpsearch.models.keras_tuner.objectives import scored_metrics
from hpsearch.models.keras_tuner.outputs import gives_logits, run_on, scored
from hpsearch.models.keras_tuner.rows import Arrays, Splits, batches
from hpsearch.networks.division import layers_in
from hpsearch.networks.tensors import network_inputs
from hpsearch.storage.export_folder import FORMAT_VERSION, INFO_FILE, write_json
from hpsearch.tabular.columns.base import side_by_side
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.data.examples import Examples
from hpsearch.tabular.metrics import Tensor
from hpsearch.tabular.tasks.base import Task
from hpsearch.trials.context import TrialContext
from hpsearch.trials.own_code.importing import describe

_TINY = 1e-30


class _Member(NamedTuple):
    model: keras.Model
    trained: TrainedNetwork
    are_logits: bool


def write_user_model(user: UserModel, plan: ExportPlan, folder: Path) -> dict[str, Any]:
    metrics = [name for name in scored_metrics(user.settings) if name != LOSS] or [user.label.objective]
    plan = replace(plan, metrics=metrics, info=_described(user, plan))
    if not user.settings.data.loader:

        def build(trained: TrainedNetwork, name: str) -> keras.Model:
            return _as_network(_rebuilt(user, trained), plan.dataset.encoding, name)

        return _write(behind_encoding(build, plan), plan, folder, {})
    members = [_rebuilt(user, trained) for trained in plan.networks]
    splits = user.folds(members[0].trained.config.scaling)[0]
    facts: dict[str, Any] = {} if user.is_scored else {"task": None, "label": None, "test": {}}
    try:
        sample = _sample(members[0].model, splits)
    except Exception as error:
        if user.is_scored or len(members) > 1:
            raise
        return _write_weights(members[0].model, plan, folder, describe(error, user.code))
    model, are_logits = _averaged(members, sample, user.label)
    on_test = None
    if user.is_scored:
        plan, on_test = _with_scored_rows(plan, model, splits, user.label)
    else:
        plan = replace(plan, test=None, held_out=None)
        if splits.test is not None and len(members) == 1:
            with suppress(Exception):  # Its own fit or train_step may be all that knows how.
                facts["test"] = evaluate(model, splits.test)
    expected = model(sample)

    def verify(name: str, outputs: Any) -> None:
        compare_outputs(name, keras.tree.flatten(outputs), keras.tree.flatten(expected))

    labels = next(batches(splits.validation, 1)).labels
    facts["arrays"] = describe_interface(model, sample, labels, are_logits)
    servable = Servable(
        model, [each.model for each in members], sample, verify, lambda _: Assessment(on_test)
    )
    return _write(servable, plan, folder, facts, keeps_loss=not user.is_scored)


def _rebuilt(user: UserModel, trained: TrainedNetwork) -> _Member:
    context = TrialContext.alone(Trial(0, trained.params, 0))
    splits = user.folds(trained.config.scaling)[0]
    model, _, splits = user.build(lambda name, dimension, _: context.suggest(name, dimension), splits, 0)
    if len(model.weights) < len(trained.weights) and model.compiled:  # Its layers get them in its train_step.
        with suppress(Exception):
            model.train_on_batch(*next(batches(splits.train, 2)))
    try:
        model.set_weights(trained.weights)
    except ValueError as error:
        raise RunError(f"The trained weights do not fit the model that build gives: {error}") from None
    for layer in layers_in(model):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()  # It computes with copies of its weights.
    if not user.is_scored:
        return _Member(model, trained, are_logits=False)
    outputs = run_on(model, splits.validation)
    predictions, then = scored(model, outputs, user.label).predictions, trained.predictions
    if isinstance(splits.validation, Arrays) and then is not None and len(then) == len(predictions):
        compare("The predictions of the model that build gives for the trial", predictions, then, user.label)
    return _Member(model, trained, bool(user.label.classes) and gives_logits(model, outputs.inputs))


def _described(user: UserModel, plan: ExportPlan) -> dict[str, Any]:
    """With the model's own parameters in place of the built-in network's configuration."""
    searched = user.settings.space.dimensions()

    def with_own_config(trial: Any) -> dict[str, Any]:
        drawn = {name: value for name, value in trial["params"].items() if name not in searched}
        return {**trial, "config": {key: trial["config"][key] for key in ("batch_size", "epochs")} | drawn}

    info: dict[str, Any] = with_own_config(plan.info) | {"model": str(user.code)}
    if ensemble := info.get("ensemble"):
        info["ensemble"] = ensemble | {"members": list(map(with_own_config, ensemble["members"]))}
    return info


def _write(
    servable: Servable, plan: ExportPlan, folder: Path, facts: dict[str, Any], keeps_loss: bool = False
) -> dict[str, Any]:
    model = servable.model
    loss = model.get_compile_config() if keeps_loss and model.compiled else None
    for layer in layers_in(model):
        if isinstance(layer, keras.Model):  # Or loading it would need the user's loss and optimizer.
            layer.compiled, layer.optimizer = False, None
    if loss and to_keras.own_objects(loss := loss | {"optimizer": "sgd"}) == []:
        model.compile_from_config(loss)  # For `evaluate`. Loading needs an optimizer, and this has no state.
    own = to_keras.own_objects(model)
    info = write_model(servable, plan, folder, "keras" if own == [] else "saved_model") | facts
    if own and "keras" in plan.formats:
        path = folder / FORMATS["keras"].file_name
        try:
            to_keras.write(model, servable.sample, path)
            servable.verify("keras", to_keras.load(path)(servable.sample))
            info |= {"formats": [*info["formats"], "keras"], "custom_objects": own}
        except Exception:  # Its get_config is incomplete. The SavedModel needs none.
            path.unlink(missing_ok=True)
    write_json(folder / INFO_FILE, info)
    return info


def _write_weights(model: keras.Model, plan: ExportPlan, folder: Path, reason: str) -> dict[str, Any]:
    """For a model that cannot be called, such as a pair of networks that only its train_step joins."""
    model.built, model.optimizer = True, None
    model.save_weights(folder / "model.weights.h5")
    versions = {name: version(name) for name in ("hpsearch", "keras", "tensorflow")}
    info = {"format_version": FORMAT_VERSION, **plan.info, "formats": [], "weights_only": reason}
    write_json(folder / "history.json", plan.history)
    write_json(folder / INFO_FILE, info := info | {"versions": versions})
    return info


def _as_network(member: _Member, encoding: Encoding, name: str) -> keras.Model:
    """With the inputs and outputs of a built-in network, so that it is served and verified like one."""
    inputs, model = network_inputs(encoding), member.model
    parts = [inputs["numbers"]] if "numbers" in inputs else []
    for index, feature in enumerate(encoding.categorical):
        positions = np.arange(1, len(feature.vocabulary) + 1, dtype=np.int32)[None]
        parts.append(ops.cast(ops.equal(inputs["categories"][:, index : index + 1], positions), "float32"))
    outputs = ops.cast(model(side_by_side(parts)), "float32")
    outputs = ops.reshape(outputs, (-1, int(np.prod(outputs.shape[1:]))))
    if encoding.label.classes:
        outputs = _as_logits(outputs, encoding.label, member.are_logits)
    return keras.Model(inputs, outputs, name=name)


def _as_logits(outputs: Tensor, label: Task, are_logits: bool) -> Tensor:
    if not are_logits:
        if outputs.shape[1] == 1:
            outputs = ops.concatenate([ops.subtract(1.0, outputs), outputs], axis=1)
        outputs = ops.log(ops.maximum(outputs, _TINY))
    if outputs.shape[1] > len(label.unit_names):
        return ops.subtract(outputs[:, 1:], outputs[:, :1])
    return outputs


def _sample(model: keras.Model, splits: Splits) -> Any:
    """A few rows that the model takes. If its fit prepares them first, made-up ones of its inputs' shape."""
    sample = keras.tree.map_structure(tf.convert_to_tensor, next(batches(splits.validation, 16)).inputs)
    try:
        model(sample)
    except Exception:
        if not getattr(model, "inputs", None):
            raise
        made = [tf.constant(made_up(each.shape, each.dtype)) for each in model.inputs]
        model(sample := keras.tree.pack_sequence_as(getattr(model, "input", made[0]), made))
    return sample


def _averaged(members: list[_Member], sample: Any, label: Task) -> tuple[keras.Model, bool]:
    """The model, and whether it gives logits. An average of several is one of probabilities."""
    if len(members) == 1:
        return members[0].model, members[0].are_logits
    declared = getattr(members[0].model, "inputs", None) or keras.tree.flatten(sample)
    flat = [
        keras.Input(like.shape[1:], dtype=given.dtype.name)
        for like, given in zip(declared, keras.tree.flatten(sample), strict=True)
    ]
    inputs, parts = keras.tree.pack_sequence_as(sample, flat), []
    for index, (model, trained, are_logits) in enumerate(members):
        model.name = f"network-{index}"
        outputs = model(inputs)
        if are_logits:
            outputs = (
                ops.softmax(outputs) if outputs.shape[-1] == len(label.classes) else ops.sigmoid(outputs)
            )
        parts.append([ops.multiply(each, trained.share) for each in keras.tree.flatten(outputs)])
    sums = [keras.layers.Add()(list(each)) for each in zip(*parts, strict=True)]
    return keras.Model(inputs, keras.tree.pack_sequence_as(outputs, sums), name="average"), False


def _with_scored_rows(
    plan: ExportPlan, model: keras.Model, splits: Splits, label: Task
) -> tuple[ExportPlan, Array | None]:
    """A dataset may come in another order each time, so its rows are matched with their predictions here."""
    if not isinstance(splits.validation, Arrays):
        labels, predicted, _ = scored(model, run_on(model, splits.validation), label)
        places = np.argsort(plan.dataset.labels()[plan.dataset.validation_rows()]).argsort()
        plan = replace(plan, held_out=plan.dataset.held_out(predicted[labels.argsort()][places]))
    if splits.test is None:
        return plan, None
    labels, predicted, weights = scored(model, run_on(model, splits.test), label)
    return replace(plan, test=Examples({}, labels, weights)), predicted
