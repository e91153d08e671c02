"""One configuration being trained, epoch by epoch."""

import math
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from hpsearch.base.objective import LOSS, Array
from hpsearch.models.built_in.mlp.averaging import WeightAverage
from hpsearch.models.built_in.mlp.dropout import QuickDropout
from hpsearch.models.built_in.mlp.fine_tuning import start_from_earlier
from hpsearch.models.built_in.mlp.latency import measure_latency
from hpsearch.models.built_in.mlp.loops import Loops
from hpsearch.models.built_in.mlp.network import build_network
from hpsearch.models.built_in.mlp.schedules import first_settled_epoch, learning_rates
from hpsearch.models.built_in.mlp.xla import repays_xla
from hpsearch.models.settings.config import Config
from hpsearch.models.settings.model import ModelSettings
from hpsearch.networks.batches import Batches, plan_batches, training_weights
from hpsearch.networks.chunks import Window, shuffle_by_chunk
from hpsearch.networks.driver import Epoch, Fitting, Watch
from hpsearch.networks.flat_weights import variables_of_any_length
from hpsearch.networks.replicas import replicas_for
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.metrics import score

_VALIDATION_BATCH = 4096


@dataclass
class _Fold:
    training: Array
    validation: Array
    validation_batches: Batches
    state: list[Array] | None = None
    weights: list[Array] | None = None
    average: WeightAverage | None = None

    @property
    def averaged(self) -> list[Array]:
        return self.average.values if self.average else []


class MlpFitting(Fitting):
    """With several folds, one network for each advances in step, so that every epoch has a pooled score.

    `on_all_rows` trains one network on every row, and still scores the first fold's, to watch it by.
    """

    def __init__(
        self,
        config: Config,
        dataset: Dataset,
        seed: int,
        settings: ModelSettings,
        *,
        on_all_rows: bool = False,
        loops: Loops | None = None,
    ) -> None:
        self._config, self._seed, self._metrics = config, seed, settings.recorded_metrics
        self.replicas = replicas_for(settings.training.distribute_strategy)
        # TensorFlow compiles, and keeps, a kernel for each shape of variable. Only latency needs the shapes.
        self._measures_latency = "latency" in settings.recorded_costs
        with nullcontext() if self._measures_latency else variables_of_any_length():
            self.network = build_network(config, dataset, seed, dropout=QuickDropout)
        if dataset.earlier:
            start_from_earlier(self.network, config, dataset, settings.training.freeze)
        self._loop = (loops or Loops(dataset, settings.training)).loop_for(self.network, config)
        self.data = self._loop.data
        self._labels, self._weights = dataset.labels(), dataset.weights()
        self._training_weights = training_weights(self._labels, self._weights, dataset.class_weights())
        self._folds = _folds(dataset, config, on_all_rows)
        self._validation_rows = np.concatenate([fold.validation for fold in self._folds])
        self.epochs, self.settled_epoch = config.epochs, first_settled_epoch(config)
        self._encoding = dataset.encoding
        untrained = self._loop.state() if len(self._folds) > 1 else None
        for fold in self._folds:
            fold.state = untrained
            if config.average_weights:
                fold.average = WeightAverage(self._loop, config.learning_rate, self._loop.model_state())

    def costs(self) -> dict[str, float]:
        costs: dict[str, float] = {"parameters": self.network.count_params()}
        if self._measures_latency:
            costs["latency"] = self.replicas.chief_says(measure_latency(self.network, self.data))
        return costs

    def run(self, first_epoch: int, watch: Watch) -> None:
        for epoch in range(first_epoch, self.epochs + 1):
            if not watch(epoch, self.run_epoch(epoch)):
                return

    def run_epoch(self, epoch: int) -> Epoch:
        """Epochs count from 1. The order of the rows depends only on the seed and the epoch."""
        results = [self._run_fold(fold, epoch) for fold in self._folds]
        training_loss = float(np.mean([loss for loss, _, _ in results]))
        losses = np.concatenate([losses for _, losses, _ in results])
        predictions = np.concatenate([predictions for _, _, predictions in results])
        is_finite = math.isfinite(training_loss) and bool(np.isfinite(predictions).all())
        if not is_finite:
            return Epoch(training_loss, {}, predictions, is_finite)
        weights = None if self._weights is None else self._weights[self._validation_rows]
        names = [name for name in self._metrics if name != LOSS]
        metrics = score(names, self._labels[self._validation_rows], predictions, weights)
        if LOSS in self._metrics:
            metrics[LOSS] = float(np.average(losses, weights=weights))
        # The predictions are the same on every rank, but unlike processors may round a metric differently.
        metrics = self.replicas.chief_says(metrics)
        return Epoch(training_loss, metrics, predictions, all(map(math.isfinite, metrics.values())))

    def weights(self) -> list[list[Array]]:
        return [fold.weights or self._loop.weights() for fold in self._folds]

    def state(self) -> list[list[Array]]:
        return [(fold.state or self._loop.state()) + fold.averaged for fold in self._folds]

    def restore(self, states: list[list[Array]]) -> None:
        for fold, state in zip(self._folds, states, strict=True):
            own = len(state) - len(fold.averaged)
            if fold.average:
                fold.average.values = state[own:]
            if fold.state:
                fold.state = state[:own]
            else:
                self._loop.restore(state[:own])

    def _run_fold(self, fold: _Fold, epoch: int) -> tuple[float, Array, Array]:
        if fold.state:
            self._loop.restore(fold.state)
        loss = self._train(fold, epoch)
        if fold.state:
            fold.state = self._loop.state()
        with fold.average.in_place() if fold.average else nullcontext():
            if isinstance(self.data, Window):
                losses, predictions = self.data.validate(self._loop, fold.validation_batches)
            else:
                losses, predictions = self._loop.validate(fold.validation_batches)
            if fold.state or fold.average:
                fold.weights = self._loop.weights()
        count = len(fold.validation)
        return loss, losses[:count], predictions[:count]

    def _train(self, fold: _Fold, epoch: int) -> float:
        random, size = np.random.default_rng([self._seed, epoch]), self._batch_size()
        rates = learning_rates(self._config, epoch, math.ceil(len(fold.training) / size))
        certain_steps = len(rates) * len(self._folds) * max(epoch, self.settled_epoch)
        xla = repays_xla(certain_steps, self._config, self._encoding, size)
        if isinstance(self.data, Window):
            order = shuffle_by_chunk(fold.training, self.data.chunk_rows, random)
            loss = self.data.train(self._loop, order, size, self._training_weights, rates, xla=xla)
            if fold.average:
                fold.average.update(epoch - 1, rates[-1])
            return loss
        batches = plan_batches(random.permutation(fold.training), size, self._training_weights)
        if fold.average:
            return fold.average.train(batches, rates, epoch, xla=xla)
        return self._loop.train(batches, rates, xla=xla)

    def _batch_size(self) -> int:
        return min(self._config.batch_size, *(len(fold.training) for fold in self._folds))


def _folds(dataset: Dataset, config: Config, on_all_rows: bool) -> list[_Fold]:
    splits = [dataset.split_for_retraining()] if on_all_rows else dataset.splits(config.sample_rows)
    batch_size = max(256, _VALIDATION_BATCH // config.heads)
    longest = max(len(validation) for _, validation in splits)
    size = math.ceil(longest / math.ceil(longest / batch_size))
    return [
        _Fold(training, validation, plan_batches(np.resize(validation, longest), size))
        for training, validation in splits
    ]
