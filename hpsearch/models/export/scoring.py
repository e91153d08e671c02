"""Test scores, with what is needed to judge them: an interval, and a constant predictor's score."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.data.examples import Examples
from hpsearch.tabular.metrics import is_own, score
from hpsearch.tabular.tasks.base import Task

_RESAMPLED_ROWS = 3_000_000
_PAIRED_RESAMPLES, _PAIRED_ROWS = 100, 30_000
_LEAST_OWN_RESAMPLES, _OWN_SECONDS = 40, 2.0
"""A metric of the user's own may be slow."""


def score_test_rows(
    names: Sequence[str], test: Examples, predictions: Array, dataset: Dataset
) -> dict[str, Any]:
    assert test.labels is not None
    label = dataset.encoding.label
    names, choices = list(dict.fromkeys([*names, *label.decision_metrics])), label.choices(predictions)
    return {
        "test": score(names, test.labels, predictions, test.weights, choices),
        "test_interval": bootstrap_intervals(names, test.labels, predictions, test.weights, choices),
        "test_constant": constant_scores(names, dataset, test.labels, test.weights),
    }


def bootstrap_intervals(
    names: Sequence[str],
    labels: Array,
    predictions: Array,
    weights: Array | None,
    choices: Array | None = None,
) -> dict[str, list[float]]:
    """The middle 95% of the scores of resampled rows: from 1,000 resamples, down to 100 on many rows."""
    random, scores, deadline = np.random.default_rng(0), [], time.monotonic() + _OWN_SECONDS
    own, known = list(filter(is_own, names)), [name for name in names if not is_own(name)]
    for _ in range(int(np.clip(_RESAMPLED_ROWS // len(labels), 100, 1000))):
        counts = np.bincount(random.integers(len(labels), size=len(labels)), minlength=len(labels))
        resampled = counts if weights is None else counts * weights
        if not resampled.any():
            continue
        scores.append(score(known, labels, predictions, resampled, choices))
        if own and (len(scores) <= _LEAST_OWN_RESAMPLES or time.monotonic() < deadline):
            rows = np.repeat(np.arange(len(labels)), counts)  # The user's function may ignore weights.
            scores[-1] |= score(
                own, labels[rows], predictions[rows], None if weights is None else weights[rows]
            )
    values = {name: [each[name] for each in scores if name in each] for name in names}
    return {name: np.nanquantile(each, [0.025, 0.975]).tolist() for name, each in values.items()}


def error_of_difference(name: str, labels: Array, one: Array, other: Array, weights: Array | None) -> float:
    """The standard error of the gap between two models' scores on the same rows, by a paired bootstrap."""

    def gap(rows: Array, own: Array | None) -> list[float]:
        first, second = (score([name], labels[rows], each[rows], own)[name] for each in (one, other))
        return [first - second]

    return float(bootstrap_errors(gap, len(labels), weights, _PAIRED_RESAMPLES)[0])


def bootstrap_errors(
    measure: Callable[[Array, Array | None], list[float]], count: int, weights: Array | None, resamples: int
) -> Array:
    """The standard errors of what `measure` gives for rows and their weights. Many rows are sampled."""
    random, size, found = np.random.default_rng(0), min(count, _PAIRED_ROWS), []
    for _ in range(resamples):
        rows = random.integers(count, size=size)
        own = None if weights is None else weights[rows]
        if own is None or own.any():
            found.append(measure(rows, own))
    return np.asarray(np.nanstd(found, axis=0) * np.sqrt(size / count))


def constant_scores(
    names: Sequence[str], dataset: Dataset, labels: Array, weights: Array | None
) -> dict[str, float]:
    """Scores for always predicting what is best for the training rows as a whole."""
    rows, all_weights = dataset.fitted_rows(), dataset.weights()
    known = dataset.labels()[rows]
    known_weights = np.ones(len(rows)) if all_weights is None else all_weights[rows].astype(np.float64)
    scores: dict[str, float] = {}
    for name in names:
        constant = dataset.encoding.label.constant(name, known, known_weights)
        predictions = np.broadcast_to(constant, (len(labels), *np.shape(constant)))
        scores |= score([name], labels, predictions, weights)
    return scores


def loss_table(examples: Examples, predictions: Array, objective: str, label: Task) -> dict[str, Any]:
    """`row` counts from 1 through all the input's rows, so it stays right when some have no label."""
    assert examples.labels is not None and examples.positions is not None
    table = {"row": examples.positions + 1} | label.loss_columns(examples.labels, predictions, objective)
    return table | ({} if examples.weights is None else {"weight": examples.weights})
