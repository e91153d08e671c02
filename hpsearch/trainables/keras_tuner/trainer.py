"""A user's model, in a worker. It is exported behind the table's encoding, or with a loader as it is."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from hpsearch.data.dataset import Dataset
from hpsearch.data.encoding import Encoding
from hpsearch.data.examples import Examples
from hpsearch.errors import HpsearchError, RunError
from hpsearch.export.plan import ExportPlan
from hpsearch.export.serving import Network
from hpsearch.export.to_keras import can_hold
from hpsearch.export.verification import compare
from hpsearch.export.writing import Servable, behind_encoding, write_model
from hpsearch.metrics import Array, Tensor
from hpsearch.spec.settings import Settings
from hpsearch.tasks.base import Task
from hpsearch.trainables.context import TrialContext
from hpsearch.trainables.importing import describe
from hpsearch.trainables.keras_trainer import KerasTrainer
from hpsearch.trainables.keras_tuner.building import Built, UserModel
from hpsearch.trainables.keras_tuner.fitting import UserFitting
from hpsearch.trainables.keras_tuner.outputs import as_predictions, as_scored, gives_logits, run_on
from hpsearch.trainables.keras_tuner.rows import Arrays, batches
from hpsearch.training.division import layers_in
from hpsearch.training.tensors import network_inputs
from hpsearch.trial import Trial, TrialResult

_TINY = 1e-30


class UserTrainer(KerasTrainer):
    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        super().__init__(settings, dataset)
        self.user = UserModel(settings, dataset)

    def __call__(self, context: TrialContext) -> TrialResult:
        try:
            return super().__call__(context)
        except (HpsearchError, MemoryError):
            raise
        except Exception as error:
            raise RunError(describe(error, self.user.code)) from error

    def fitting(self, context: TrialContext, *, on_all_rows: bool = False) -> UserFitting:
        return UserFitting(self.user, context, on_all_rows)

    def write(self, plan: ExportPlan, folder: Path) -> dict[str, Any]:
        [trained], user = plan.networks, self.user
        config, searched = trained.config, self.settings.space.dimensions()
        built = user.build_trial(TrialContext.alone(Trial(0, trained.params, 0, config=config)))
        model, validation = built.model, built.splits.validation
        _restore(model, trained.weights)
        drawn = {name: value for name, value in trained.params.items() if name not in searched}
        own = {"batch_size": config.batch_size, "epochs": config.epochs, **drawn}
        plan = replace(plan, info={**plan.info, "model": str(user.code), "config": own})

        labels, outputs = run_on(model, validation)
        predictions = as_predictions(model, outputs, user.label, len(as_scored(labels, user.label)))
        if isinstance(validation, Arrays) and trained.predictions is not None:
            whose = "The predictions of the model that build gives for the trial"
            compare(whose, predictions, trained.predictions, user.label)
        if self.settings.data.loader:
            plan, servable = _as_it_is(plan, built, as_scored(labels, user.label), predictions)
        else:
            network = _as_network(model, plan.dataset.encoding, gives_logits(model, outputs))
            servable = behind_encoding([Network(network, config.scaling, 1.0)], plan)
        for layer in layers_in(model):
            if isinstance(layer, keras.Model):  # Or loading it would need the user's loss and optimizer.
                layer.compiled, layer.optimizer = False, None
        return write_model(servable, plan, folder, "keras" if can_hold(model) else "saved_model")


def _restore(model: keras.Model, weights: list[Array]) -> None:
    try:
        model.set_weights(weights)
    except ValueError as error:
        raise RunError(f"The trained weights do not fit the model that build gives: {error}") from None
    for layer in layers_in(model):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()  # It computes with copies of its weights.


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
    if outputs.shape[1] > len(label.unit_names):
        return ops.subtract(outputs[:, 1:], outputs[:, :1])
    return outputs


def _as_it_is(plan: ExportPlan, built: Built, labels: Array, predicted: Array) -> tuple[ExportPlan, Servable]:
    """`labels` and `predicted` are of the validation rows, in the order in which those came this time."""
    model, splits, label, on_test = built.model, built.splits, plan.dataset.encoding.label, None
    places = np.argsort(plan.dataset.labels()[plan.dataset.validation_rows()]).argsort()
    unseen = None if plan.info.get("retrained_on") == "all" else predicted[labels.argsort()][places]
    plan = replace(plan, held_out=None if unseen is None else plan.dataset.held_out(unseen))
    if splits.test is not None:
        labels, outputs = run_on(model, splits.test)
        plan = replace(plan, test=Examples({}, labels := as_scored(labels, label)))
        on_test = as_predictions(model, outputs, label, len(labels))
    sample = keras.tree.map_structure(tf.convert_to_tensor, next(batches(splits.validation, 16))[0])

    def verify(name: str, outputs: Tensor) -> None:
        compare(f"The predictions of the {name} export", outputs.numpy(), model(sample).numpy(), label)

    return plan, Servable(model, [model], sample, verify, on_test)
