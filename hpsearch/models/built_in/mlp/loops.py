"""Builds epoch loops, and lends one to each later trial that differs only in what it takes at run time."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from hpsearch.models.built_in.mlp.network import elastic_layers
from hpsearch.models.built_in.mlp.optimizers import build_optimizer, optimizer_settings
from hpsearch.models.built_in.mlp.precision import apply_precision, with_loss_scaling
from hpsearch.models.built_in.mlp.run_time_values import RunTimeValues, run_time_values
from hpsearch.models.settings.config import Config, Part
from hpsearch.models.settings.training import TrainingSettings
from hpsearch.networks.batches import Resident
from hpsearch.networks.chunks import Window
from hpsearch.networks.division import Division
from hpsearch.networks.epoch import EpochLoop, RowLoss
from hpsearch.networks.replicas import replicas_for
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.metrics import Tensor
from hpsearch.tabular.tasks.base import Task

_MOST_KEPT = 32
_LARGEST_KEPT = 250_000
"""In parameters. Beside a larger network's training, tracing is nothing, and keeping it costs memory."""


class Loops:
    """A loop is good until the next is asked for."""

    def __init__(self, dataset: Dataset, training: TrainingSettings) -> None:
        self._dataset, self._precision = dataset, training.precision
        self._division = Division(replicas_for(training.distribute_strategy), training.gradient_accumulation)
        self._kept: dict[tuple[str, str], tuple[EpochLoop, RunTimeValues]] = {}
        self._resident: dict[str, Resident] = {}

    def loop_for(self, network: keras.Model, config: Config) -> EpochLoop:
        apply_precision(network, self._precision)
        is_plain = not (self._division.is_divided or self._dataset.chunk_rows)
        if not is_plain or network.count_params() > _LARGEST_KEPT:
            return self._build(network, config, build_optimizer(config))
        elastic, values = elastic_layers(network, config), run_time_values(network, config)
        key = _what_is_traced(network, config, values, is_elastic=bool(elastic))
        if key in self._kept:
            loop, variable = self._kept.pop(key)
            loop.restart(network)
            variable.assign(values)
        elif alike := next((loop for (own, _), (loop, _) in self._kept.items() if own == key[0]), None):
            variable = RunTimeValues(alike.model, optimizer := build_optimizer(config), values)
            loop = alike.with_optimizer(with_loss_scaling(optimizer, self._precision), variable.in_place)
            loop.restart(network)
        else:
            variable = RunTimeValues(network, optimizer := build_optimizer(config), values)
            loop = self._build(network, config, optimizer, elastic=elastic, tracing=variable.in_place)
        self._kept[key] = loop, variable
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return loop

    def _build(
        self, network: keras.Model, config: Config, optimizer: keras.Optimizer, **lent: Any
    ) -> EpochLoop:
        label = self._dataset.encoding.label
        return EpochLoop(
            network,
            with_loss_scaling(optimizer, self._precision),
            build_loss(config, label),
            label.predictions,
            self._data(config.scaling),
            self._division,
            **lent,
        )

    def _data(self, scaling: str) -> Resident:
        if self._dataset.chunk_rows:
            return Window.of(self._dataset, scaling)
        if scaling not in self._resident:
            self._resident[scaling] = Resident.of(self._dataset, scaling)
        return self._resident[scaling]


_latest: tuple[tuple[Dataset, TrainingSettings], Loops] | None = None


def loops_for(dataset: Dataset, training: TrainingSettings) -> Loops:
    """A worker gets the same ones again, so that retraining runs the programs that its trials traced."""
    global _latest
    if _latest is None or _latest[0] != (dataset, training):
        _latest = (dataset, training), Loops(dataset, training)
    return _latest[1]


def build_loss(config: Config, label: Task) -> RowLoss:
    of_head = RowLoss(*label.loss(config.loss.name, config.loss.settings, config.label_smoothing))
    if config.heads == 1:
        return of_head

    def mean_over_heads(labels: Tensor, outputs: Tensor) -> Tensor:
        # Each head is fitted on its own: fitting their average would make one network, not an ensemble.
        losses = of_head.compute(
            tf.repeat(labels, config.heads, axis=0), tf.reshape(outputs, (-1, outputs.shape[-1]))
        )
        return tf.reduce_mean(tf.reshape(losses, (-1, config.heads)), axis=1)

    return RowLoss(mean_over_heads, of_head.unit)


def _what_is_traced(
    network: keras.Model, config: Config, values: Collection[str], is_elastic: bool
) -> tuple[str, str]:
    """Of the network, and of its optimizer.

    It is everything but what is known to stay out of the graph, so that a new setting is safe by default.
    """
    settings = {name: value for name, value in config.optimizer.settings.items() if name not in values}
    of_optimizer = optimizer_settings(config)
    traced = replace(
        config,
        optimizer=Part("", {}),
        weight_decay=0,
        dropout=0,
        l1=0,
        l2=0,
        hidden_units=tuple((0 if is_elastic else width, name) for width, name in config.hidden_units),
        learning_rate=0,
        schedule=Part("", {}),
        warmup=0,
        epochs=0,
        max_teraflops=0,
        sample_rows=0,
        average_weights=False,
        batch_size=0,
    )
    layers = [(layer.name, layer.trainable) for layer in network.layers if layer.weights]
    of_network = [name for name in values if name not in of_optimizer]
    return repr((traced, of_network, layers)), repr((config.optimizer.name, settings, list(values)))
