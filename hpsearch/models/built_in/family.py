"""What every family does, and how that becomes a trial of one epoch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from hpsearch.base.objective import LOSS, Array
from hpsearch.models.settings.config import Config, Part
from hpsearch.networks.batches import training_weights
from hpsearch.networks.driver import Epoch, Fitting, Watch
from hpsearch.networks.tensors import network_inputs
from hpsearch.tabular.data.dataset import Dataset, Split
from hpsearch.tabular.metrics import Tensor, score
from hpsearch.tabular.tasks.base import Task

Weights = list[Array]


class UnitLoss:
    """A task's loss, as a function of the output layer's units."""

    def __init__(self, label: Task, like: Array, loss: Part | None = None) -> None:
        """For labels `like` these. The default is the task's own loss."""
        name, settings = (loss.name, loss.settings) if loss else (label.parts[0].losses[0], {})
        compute, self.unit = label.loss(name, settings, 0)

        def differentiate(labels: Tensor, units: Tensor) -> tuple[Tensor, Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(units)
                losses = compute(labels, label.output_layer(units)) / self.unit
            return losses, tape.gradient(losses, units)

        specs = [
            tf.TensorSpec((None, *like.shape[1:]), like.dtype),
            tf.TensorSpec((None, len(label.unit_names))),
        ]
        self._differentiate = tf.function(differentiate, autograph=False).get_concrete_function(*specs)

    def __call__(self, labels: Array, units: Array) -> tuple[Array, Array]:
        """Each row's loss in its typical size, and the gradients of that."""
        losses, gradients = self._differentiate(tf.constant(labels), tf.constant(units, tf.float32))
        return losses.numpy(), gradients.numpy()


class Family(ABC):
    """It gives the [rows, units] that a task's output layer takes, so it needs to know no task."""

    def __init__(self, config: Config, dataset: Dataset, seed: int = 0) -> None:
        self.config, self.dataset, self.random = config, dataset, np.random.default_rng(seed)
        self.label, self.labels = dataset.encoding.label, dataset.labels()

    @abstractmethod
    def fit(self, splits: Sequence[Split]) -> tuple[list[Weights], Array]:
        """Each split's weights, and the units of all the held-out rows, which also settle how far to go."""

    @abstractmethod
    def refit(
        self, split: Split, fitted: Sequence[Weights], deadline: float = math.inf
    ) -> tuple[Weights, Array]:
        """As `fit` settled it when it gave those weights. These held-out rows settle nothing.

        From the `time.time()` of the `deadline` on, it leaves out what would only add to a whole model.
        """

    @abstractmethod
    def layers(self, inputs: dict[str, Tensor], weights: Weights) -> Tensor:
        """The units, from Keras's own layers and operations."""

    def network(self, weights: Weights, name: str) -> keras.Model:
        inputs = network_inputs(self.dataset.encoding)
        return keras.Model(inputs, self.label.output_layer(self.layers(inputs, weights)), name=name)

    @cached_property
    def own_loss(self) -> UnitLoss:
        return UnitLoss(self.label, self.labels)

    def targets(self) -> Array:
        """[rows, units]: as in boosting, the loss's downhill gradients at 0. For classes, indicators."""
        return -self.own_loss(self.labels, np.zeros((len(self.labels), len(self.label.unit_names))))[1]

    def row_weights(self, *, of_classes: bool) -> Array:
        """With a mean of 1."""
        dataset = self.dataset
        weights = training_weights(
            self.labels, dataset.weights(), dataset.class_weights() if of_classes else None
        )
        return np.ones(len(self.labels), np.float32) if weights is None else weights

    def affordable(self, flops: float, most: int) -> int:
        """How often `max_teraflops` pays for so much in each fold. Counted, so it is alike on any machine."""
        budget = self.config.max_teraflops * 1e12 / self.dataset.fold_count
        return min(most, int(budget / flops)) if budget else most


class FamilyFitting(Fitting):
    """`on_all_rows` fits the folds first, unless their weights are given as `fitted`."""

    epochs = 1

    def __init__(
        self,
        family: Family,
        metrics: list[str],
        *,
        on_all_rows: bool,
        fitted: Sequence[Weights] = (),
        deadline: float = math.inf,
    ) -> None:
        self._family, self._metrics, self._on_all_rows = family, metrics, on_all_rows
        self._weights, self._deadline = list(fitted), deadline

    def run(self, first_epoch: int, watch: Watch) -> None:
        family, dataset = self._family, self._family.dataset
        label = family.label
        if not self._weights:
            self._weights, units = family.fit(dataset.splits(family.config.sample_rows))
        if self._on_all_rows:
            refitted, units = family.refit(dataset.split_for_retraining(), self._weights, self._deadline)
            self._weights = [refitted]
        predictions = label.predictions(label.output_layer(tf.constant(units, tf.float32))).numpy()
        rows, names = dataset.held_out(predictions), [name for name in self._metrics if name != LOSS]
        scores = score(names, rows.labels, predictions, rows.weights)
        if LOSS in self._metrics:
            loss = UnitLoss(label, rows.labels, family.config.loss)
            scores[LOSS] = float(np.average(loss(rows.labels, units)[0], weights=rows.weights)) * loss.unit
        watch(1, Epoch(math.nan, scores, predictions, all(map(math.isfinite, scores.values()))))

    def costs(self) -> dict[str, float]:
        return {}

    def weights(self) -> list[Weights]:
        return self._weights


def dense(x: Tensor, kernel: Array, name: str, bias: Array | None = None) -> Tensor:
    layer = keras.layers.Dense(
        kernel.shape[1], use_bias=bias is not None, kernel_initializer="zeros", name=name
    )
    y = layer(x)
    layer.set_weights([kernel] if bias is None else [kernel, bias])
    return y
