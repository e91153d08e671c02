"""The metrics, computed from predictions. The search, the export and `evaluate` all score with these."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hpsearch.errors import did_you_mean

Array = NDArray[Any]
Tensor = Any
Direction = Literal["minimize", "maximize"]

LOSS = "loss"
"""The trial's own loss on the validation rows. Only the epoch loop can compute it."""

COSTS = ("parameters", "latency")
"""What a network costs to ship: its number of weights, and milliseconds for one row. Lower is better."""

EPSILON = 1e-7  # Keras's, so that the values match its metrics


def _mean(values: Array, weights: Array | None) -> float:
    return float(values.mean() if weights is None else values @ weights / weights.sum())


def _mse(labels: Array, predicted: Array, weights: Array | None) -> float:
    return _mean(np.square(predicted - labels), weights)


def _rmse(labels: Array, predicted: Array, weights: Array | None) -> float:
    return float(np.sqrt(_mse(labels, predicted, weights)))


def _mae(labels: Array, predicted: Array, weights: Array | None) -> float:
    return _mean(np.abs(predicted - labels), weights)


def _mape(labels: Array, predicted: Array, weights: Array | None) -> float:
    return 100 * _mean(np.abs(predicted - labels) / np.maximum(np.abs(labels), EPSILON), weights)


def _r2(labels: Array, predicted: Array, weights: Array | None) -> float:
    variance = _mse(labels, np.array(_mean(labels, weights)), weights)
    return 1 - _mse(labels, predicted, weights) / variance if variance else 0.0


def _accuracy(labels: Array, probabilities: Array, weights: Array | None) -> float:
    return _mean(probabilities.argmax(axis=1) == labels, weights)


def row_log_losses(labels: Array, probabilities: Array) -> Array:
    of_label = np.where(labels >= 0, probabilities[np.arange(len(labels)), labels], 0)
    return np.asarray(-np.log(np.maximum(of_label, EPSILON)))


def _log_loss(labels: Array, probabilities: Array, weights: Array | None) -> float:
    return _mean(row_log_losses(labels, probabilities), weights)


def _scored_classes(probabilities: Array) -> Iterable[int]:
    """The second of two classes is the positive one. More classes are averaged evenly."""
    return [1] if probabilities.shape[1] == 2 else range(probabilities.shape[1])


def _auc(labels: Array, probabilities: Array, weights: Array | None) -> float:
    weights = np.ones(len(labels)) if weights is None else weights
    areas = []
    for index in _scored_classes(probabilities):
        rank = np.unique(probabilities[:, index], return_inverse=True)[1]
        positive = np.bincount(rank, weights * (labels == index))
        negative = np.bincount(rank, weights * (labels != index))
        if pairs := positive.sum() * negative.sum():
            areas.append(positive @ (negative.cumsum() - negative / 2) / pairs)
    return float(np.mean(areas)) if areas else 0.5


def _f1(labels: Array, probabilities: Array, weights: Array | None) -> float:
    weights = np.ones(len(labels)) if weights is None else weights
    predicted = probabilities.argmax(axis=1)
    scores = []
    for index in _scored_classes(probabilities):
        actual, chosen = labels == index, predicted == index
        if total := weights @ actual + weights @ chosen:
            scores.append(2 * (weights @ (actual & chosen)) / total)
    return float(np.mean(scores)) if scores else 0.0


@dataclass(frozen=True)
class Metric:
    compute: Callable[[Array, Array, Array | None], float]
    direction: Direction
    keras_names: tuple[str, ...] = ()


_FORMS = ("binary", "categorical", "sparse_categorical")
METRICS = {
    "rmse": Metric(_rmse, "minimize", ("root_mean_squared_error",)),
    "mse": Metric(_mse, "minimize", ("mean_squared_error",)),
    "mae": Metric(_mae, "minimize", ("mean_absolute_error",)),
    "mape": Metric(_mape, "minimize", ("mean_absolute_percentage_error",)),
    "r2": Metric(_r2, "maximize", ("r2_score",)),
    "accuracy": Metric(_accuracy, "maximize", ("acc", *(f"{each}_accuracy" for each in _FORMS))),
    "log_loss": Metric(_log_loss, "minimize", ("crossentropy", *(f"{each}_crossentropy" for each in _FORMS))),
    "auc": Metric(_auc, "maximize", ("roc_auc",)),
    "f1": Metric(_f1, "maximize", ("f1_score",)),
}


def _fold(name: str) -> str:
    return re.sub(r"^val_|[_\- ]", "", name.lower())


_SPELLINGS = {LOSS: LOSS} | {
    _fold(spelling): name for name, metric in METRICS.items() for spelling in (name, *metric.keras_names)
}


def canonical_name(given: object, also: Iterable[str] = ()) -> str:
    """Our name for a metric, from ours or Keras's, in any letter case, with or without `val_`."""
    if isinstance(given, str) and _fold(given) in _SPELLINGS:
        return _SPELLINGS[_fold(given)]
    known = [*METRICS, *also, *(name for metric in METRICS.values() for name in metric.keras_names)]
    raise ValueError(f'"{given}" is not a metric. {did_you_mean(given, known)}')


class Objective(str):
    """The name of a metric of the user's own, with its direction."""

    direction: Direction

    @classmethod
    def of(cls, name: str, direction: Direction) -> "Objective":
        objective = cls(name)
        objective.direction = direction
        return objective


def direction_of(name: str) -> Direction:
    if isinstance(name, Objective):
        return name.direction
    return METRICS[name].direction if name in METRICS else "minimize"


def as_cost(name: str, value: float) -> float:
    """The value, signed so that lower is better."""
    return value if direction_of(name) == "minimize" else -value


def score(
    names: Iterable[str], labels: Array, predictions: Array, weights: Array | None = None
) -> dict[str, float]:
    """Score numbers [rows] against numbers, or probabilities [rows, classes] against class indices.

    The index -1 stands for a class that the model does not know, and always counts as a miss.
    """
    predictions = predictions.astype(np.float64)
    weights = None if weights is None else weights.astype(np.float64)
    labels = labels.astype(np.float64) if predictions.ndim == labels.ndim else labels
    return {name: METRICS[name].compute(labels, predictions, weights) for name in names}
