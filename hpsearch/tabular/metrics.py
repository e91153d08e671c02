"""The metrics, computed from predictions. The search, the export and `evaluate` all score with these."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from hpsearch.base.objective import Array, Objective

Tensor = Any
Compute = Callable[[Array, Array, Array | None], float]
"""(labels, predictions, weights)"""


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


def squared_log_errors(labels: Array, predicted: Array) -> Array:
    return np.asarray(np.square(np.log1p(np.maximum(predicted, 0)) - np.log1p(np.maximum(labels, 0))))


def poisson_deviances(labels: Array, predicted: Array) -> Array:
    labels, predicted = np.maximum(labels, 0), np.maximum(predicted, EPSILON)
    return np.asarray(2 * (labels * np.log(np.where(labels > 0, labels / predicted, 1)) - labels + predicted))


def _rmsle(labels: Array, predicted: Array, weights: Array | None) -> float:
    return float(np.sqrt(_mean(squared_log_errors(labels, predicted), weights)))


def _poisson(labels: Array, predicted: Array, weights: Array | None) -> float:
    return _mean(poisson_deviances(labels, predicted), weights)


def _accuracy(labels: Array, probabilities: Array, weights: Array | None) -> float:
    return _mean(probabilities.argmax(axis=1) == labels, weights)


def row_log_losses(labels: Array, probabilities: Array) -> Array:
    of_label = np.where(labels >= 0, probabilities[np.arange(len(labels)), labels], 0)
    return np.asarray(-np.log(np.maximum(of_label, EPSILON)))


def _log_loss(labels: Array, probabilities: Array, weights: Array | None) -> float:
    return _mean(row_log_losses(labels, probabilities), weights)


def _brier(labels: Array, probabilities: Array, weights: Array | None) -> float:
    """Halved for two classes, which makes it the squared error of one probability."""
    of_label = np.where(labels >= 0, probabilities[np.arange(len(labels)), labels], 0)
    errors = np.square(probabilities).sum(axis=1) - 2 * of_label + 1
    return _mean(errors, weights) / (2 if probabilities.shape[1] == 2 else 1)


def scored_classes(count: int) -> Array:
    """The second of two classes is the positive one. More classes are averaged evenly."""
    return np.array([1]) if count == 2 else np.arange(count)


class Cuts(NamedTuple):
    """For each distinct score, from the highest down, the weight of the rows that score at least that."""

    scores: Array
    positives: Array
    negatives: Array

    @classmethod
    def of(cls, is_positive: Array, scores: Array, weights: Array | None) -> "Cuts":
        weights = np.ones(len(scores)) if weights is None else weights
        distinct, rank = np.unique(scores, return_inverse=True)
        positives, negatives = (
            np.bincount(rank, weights * among)[::-1].cumsum() for among in (is_positive, ~is_positive)
        )
        return cls(distinct[::-1], positives, negatives)

    @property
    def precision(self) -> Array:
        return ratio(self.positives, self.positives + self.negatives)

    @property
    def recall(self) -> Array:
        return ratio(self.positives, self.positives[-1])


def ratio(part: Array, whole: Array) -> Array:
    """0 where the whole is."""
    return np.asarray(part / np.where(whole > 0, whole, np.inf))


def _cuts_by_class(labels: Array, probabilities: Array, weights: Array | None) -> Iterator[Cuts]:
    for index in scored_classes(probabilities.shape[1]):
        yield Cuts.of(labels == index, probabilities[:, index], weights)


def _auc(labels: Array, probabilities: Array, weights: Array | None) -> float:
    areas = [
        np.trapezoid(np.r_[0, cuts.positives], np.r_[0, cuts.negatives]) / pairs
        for cuts in _cuts_by_class(labels, probabilities, weights)
        if (pairs := cuts.positives[-1] * cuts.negatives[-1])
    ]
    return float(np.mean(areas)) if areas else 0.5


def _average_precision(labels: Array, probabilities: Array, weights: Array | None) -> float:
    areas = [
        np.diff(cuts.recall, prepend=0) @ cuts.precision
        for cuts in _cuts_by_class(labels, probabilities, weights)
        if cuts.positives[-1]
    ]
    return float(np.mean(areas)) if areas else 0.0


def _tallies(labels: Array, probabilities: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """The weight of each class's rows: rightly chosen, actual and chosen. The last is for the label -1."""
    weights, size = np.ones(len(labels)) if weights is None else weights, probabilities.shape[1] + 1
    actual, chosen = np.where(labels < 0, size - 1, labels).astype(int), probabilities.argmax(axis=1)
    right = np.bincount(actual, weights * (actual == chosen), size)
    return right, np.bincount(actual, weights, size), np.bincount(chosen, weights, size)


def _by_class(formula: Callable[[Array, Array, Array], Array]) -> Compute:
    """Averaged over the classes that occur, as a label or as a choice."""

    def compute(labels: Array, probabilities: Array, weights: Array | None) -> float:
        scored = scored_classes(probabilities.shape[1])
        right, actual, chosen = (each[scored] for each in _tallies(labels, probabilities, weights))
        scores = formula(right, actual, chosen)[actual + chosen > 0]
        return float(scores.mean()) if len(scores) else 0.0

    return compute


_precision = _by_class(lambda right, actual, chosen: ratio(right, chosen))
_recall = _by_class(lambda right, actual, chosen: ratio(right, actual))
_f1 = _by_class(lambda right, actual, chosen: ratio(2 * right, actual + chosen))


def _balanced_accuracy(labels: Array, probabilities: Array, weights: Array | None) -> float:
    right, actual, _ = _tallies(labels, probabilities, weights)
    return float(ratio(right, actual)[actual > 0].mean())


def _mcc(labels: Array, probabilities: Array, weights: Array | None) -> float:
    right, actual, chosen = _tallies(labels, probabilities, weights)
    spreads = (actual.sum() ** 2 - actual @ actual) * (chosen.sum() ** 2 - chosen @ chosen)
    return float(ratio(right.sum() * actual.sum() - actual @ chosen, np.sqrt(max(spreads, 0))))


@dataclass(frozen=True)
class Metric:
    compute: Compute
    judges_choices: bool = False
    """Whether it looks only at which class is chosen, so that a threshold changes it."""
    is_for_amounts: bool = False
    """Whether it has no meaning for a negative label."""


METRICS = {
    "rmse": Metric(_rmse),
    "mse": Metric(_mse),
    "mae": Metric(_mae),
    "mape": Metric(_mape),
    "r2": Metric(_r2),
    "rmsle": Metric(_rmsle, is_for_amounts=True),
    "poisson": Metric(_poisson, is_for_amounts=True),
    "accuracy": Metric(_accuracy, judges_choices=True),
    "log_loss": Metric(_log_loss),
    "auc": Metric(_auc),
    "f1": Metric(_f1, judges_choices=True),
    "average_precision": Metric(_average_precision),
    "brier": Metric(_brier),
    "balanced_accuracy": Metric(_balanced_accuracy, judges_choices=True),
    "mcc": Metric(_mcc, judges_choices=True),
    "precision": Metric(_precision, judges_choices=True),
    "recall": Metric(_recall, judges_choices=True),
}


def is_own(name: str) -> TypeGuard[Objective]:
    """Whether the user's function computes it."""
    return isinstance(name, Objective) and name.compute is not None


def score(
    names: Iterable[str],
    labels: Array,
    predictions: Array,
    weights: Array | None = None,
    choices: Array | None = None,
) -> dict[str, float]:
    """Score numbers [rows] against numbers, or probabilities [rows, classes] against class indices.

    The index -1 stands for a class that the model does not know, and always counts as a miss. `choices` has
    the shape of the probabilities, and its largest entry names the class, where that is not the likeliest.
    Several labels lie along a second axis, and their scores are averaged.
    """
    predictions = predictions.astype(np.float64)
    weights = None if weights is None else weights.astype(np.float64)
    labels = labels.astype(np.float64) if predictions.ndim == labels.ndim else labels

    def compute(name: str) -> float:
        if isinstance(name, Objective) and name.compute:
            return name.compute(labels, predictions, weights)
        metric = METRICS[name]
        judged = choices if metric.judges_choices and choices is not None else predictions
        if labels.ndim == 1:
            return metric.compute(labels, judged, weights)
        pairs = zip(labels.T, judged.swapaxes(0, 1), strict=True)
        return float(np.mean([metric.compute(*pair, weights) for pair in pairs]))

    return {name: compute(name) for name in names}
