"""Finds columns that all but give the label away."""

from collections.abc import Mapping

import numpy as np

from hpsearch.columns.values import Coded, Values
from hpsearch.metrics import Array

_ROWS = 4000
_LEAST_ROWS = 50
_SUSPICIOUS = 0.9


def find_leaks(columns: Mapping[str, Values], labels: Array, rows: Array) -> dict[str, float]:
    """Those columns, each with the share of a constant's error that a lookup table on it removes.

    A number is judged by its rank, so that an outlier can neither hide a leak nor feign one.
    """
    if len(rows) < _LEAST_ROWS:
        return {}
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _ROWS), replace=False)
    labels = labels[rows]
    is_number = labels.dtype.kind == "f"
    targets = _ranks(labels) if is_number else labels
    unexplained = _squared_error if is_number else _misses
    baseline = unexplained(np.zeros(len(rows), int), targets)
    if baseline < 10:
        return {}
    shares = {
        name: 1 - unexplained(_bins(values[rows]), targets) / baseline for name, values in columns.items()
    }
    return {name: share for name, share in shares.items() if share >= _SUSPICIOUS}


def _ranks(values: Array) -> Array:
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


def _bins(values: Values) -> Array:
    if not isinstance(values, Coded):
        count = min(len(values) // 10, 200)
        is_few = len(np.unique(values)) <= count
        return np.unique(values if is_few else _ranks(values) * count // len(values), return_inverse=True)[1]
    return np.unique(values.codes, return_inverse=True)[1]


def _squared_error(bins: Array, targets: Array) -> float:
    """Each row is predicted by the mean of the others in its bin."""
    others = np.bincount(bins)[bins] - 1
    means = (np.bincount(bins, targets)[bins] - targets) / np.maximum(others, 1)
    return float(np.square(targets - np.where(others > 0, means, targets.mean())).sum())


def _misses(bins: Array, classes: Array) -> float:
    """The rows outside their bin's commonest class. A row alone in its bin counts as one."""
    pairs, counts = np.unique(bins * (classes.max() + 1) + classes, return_counts=True)
    commonest = np.zeros(bins.max() + 1, int)
    np.maximum.at(commonest, pairs // (classes.max() + 1), counts)
    return float(len(bins) - commonest[commonest > 1].sum())
