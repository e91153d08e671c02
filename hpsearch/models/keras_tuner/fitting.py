"""One configuration of a user's model being trained: a model for each fold, and their pooled scores."""

import math
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hpsearch.base.objective import LOSS, Array
from hpsearch.models.built_in.mlp.latency import measure_latency
from hpsearch.models.keras_tuner.building import Draw, UserModel
from hpsearch.models.keras_tuner.dividing import Divider
from hpsearch.models.keras_tuner.fold import Fold, FoldEpoch, mean_metrics
from hpsearch.models.keras_tuner.objectives import scored_metrics
from hpsearch.models.keras_tuner.rows import Splits, batches
from hpsearch.models.keras_tuner.turns import EndFit, in_turns
from hpsearch.models.settings.config import Config
from hpsearch.networks.batches import Resident
from hpsearch.networks.driver import Epoch, Fitting, Watch
from hpsearch.networks.replicas import Replicas
from hpsearch.tabular.metrics import score


class UserFitting(Fitting):
    def __init__(
        self, user: UserModel, draw: Draw, config: Config, seed: int, folds: list[Splits], replicas: Replicas
    ) -> None:
        self._settings, self._own_metrics = user.settings, user.own_metrics
        self.epochs, self.replicas = config.epochs, replicas
        self.folds = [Fold(user, user.build(draw, each, seed), config, seed, replicas) for each in folds]
        self.divider = Divider(replicas) if replicas.count > 1 else None

    def costs(self) -> dict[str, float]:
        model, validation = self.folds[0].model, self.folds[0].validation
        costs: dict[str, float] = {"parameters": self._parameters()}
        if "latency" in self._settings.recorded_costs:
            inputs = keras.tree.map_structure(tf.convert_to_tensor, next(batches(validation, 1)).inputs)
            latency = measure_latency(partial(_all_outputs, model), Resident(inputs, tf.zeros(1)))
            costs["latency"] = self.replicas.chief_says(latency)
        return costs

    def weights(self) -> list[list[Array]]:
        return [fold.model.get_weights() for fold in self.folds]

    def state(self) -> list[list[Array]]:
        states = [fold.progress.state() for fold in self.folds]
        return states if all(states) else []

    def fits(self, states: list[list[Array]]) -> bool:
        return len(states) == len(self.folds) and all(map(Fold.fits, self.folds, states))

    def restore(self, states: list[list[Array]]) -> None:
        for fold, state in zip(self.folds, states, strict=True):
            fold.progress.restore(state)

    def run(self, first_epoch: int, watch: Watch) -> None:
        epoch = first_epoch - 1

        def tell(latest: list[FoldEpoch]) -> None:
            nonlocal epoch
            if not watch(epoch := epoch + 1, self._pooled(latest)):
                raise EndFit

        divides_calls = self.divider and not self.folds[0].fast
        with suppress(EndFit), self.divider.in_effect() if self.divider and divides_calls else nullcontext():
            in_turns([partial(fold.run, first_epoch) for fold in self.folds], tell)

    def final_metrics(self) -> dict[str, float]:
        returned = mean_metrics([fold.returned for fold in self.folds]) if self._own_metrics else {}
        # Layers that only a train_step calls have no weights until it has run.
        finite = {name: value for name, value in returned.items() if math.isfinite(value)}
        return finite | {"parameters": self._parameters()}

    def _parameters(self) -> int:
        return sum(math.prod(each.shape) for each in self.folds[0].model.weights)

    def _pooled(self, latest: list[FoldEpoch]) -> Epoch:
        loss, predictions = float(np.mean([each.training_loss for each in latest])), np.empty(0, np.float32)
        metrics = mean_metrics([each.metrics for each in latest])
        is_finite = all(each.is_finite for each in latest)
        if is_finite and (parts := [each.scored for each in latest if each.scored]):
            labels, predictions = (np.concatenate([part[index] for part in parts]) for index in (0, 1))
            weights = None if parts[0][2] is None else np.concatenate([part[2] for part in parts])
            names = [name for name in scored_metrics(self._settings) if name != LOSS]
            metrics = score(names, labels, predictions, weights) | metrics
        # Unlike processors may round a metric differently, and the ranks must stop together.
        metrics, is_finite = self.replicas.chief_says((metrics, is_finite))
        return Epoch(loss, metrics, predictions, is_finite and all(map(math.isfinite, metrics.values())))


def _all_outputs(model: keras.Model, inputs: Any) -> Any:
    outputs = keras.tree.flatten(model(inputs))
    return tf.concat([tf.cast(tf.reshape(each, (-1,)), tf.float32) for each in outputs], axis=0)
