"""Finds the measures in which a label is linear. Models add that line, so they follow it past their rows."""

from collections.abc import Mapping, Sequence

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.base import ColumnKind
from hpsearch.tabular.columns.scaling import fit_measure
from hpsearch.tabular.columns.values import Values
from hpsearch.tabular.tasks.base import Task

REACH = 100.0
"""In spreads from a measure's center. Past it, float32 cannot undo the soft clip, and the line is flat."""

_MOST_CELLS, _ROWS_A_MEASURE = 2_000_000, 20
_LEAST_EXPLAINED = 0.5
_LEAST_PART = 0.1
"""The variance of a measure's term, against that of what the line leaves."""
_MOST_BENT, _BINS = 0.05, 10
"""The variance of the curve that a measure still shows in what the line leaves, against that of its term."""


def find_line(
    features: Sequence[ColumnKind], columns: Mapping[str, Values], label: Task, labels: Array, rows: Array
) -> tuple[tuple[float, ...], ...]:
    """As `Encoding.line`, from these rows."""
    count = sum(len(each.measure_names) for each in features)
    rows = rows[:: len(rows) * count // _MOST_CELLS + 1]
    if not (count and label.parts[0].is_linear_in_units and len(rows) >= _ROWS_A_MEASURE * (count + 1)):
        return ()
    measured = (each for each in features if each.measure_names)
    measures = [part for each in measured for part in each.measures(each.floats(columns[each.column][rows]))]
    centers, spreads = np.transpose([fit_measure(each, ["robust"])["robust"] for each in measures])
    scaled = np.nan_to_num((np.transpose(measures) - centers) / spreads, posinf=0, neginf=0).clip(
        -REACH, REACH
    )
    by_label = zip(label.parts, labels[rows].reshape(len(rows), -1).T, strict=True)
    slopes = np.transpose([_slopes(scaled, own) / part.spread / spreads for part, own in by_label])
    return tuple(map(tuple, slopes.tolist())) if slopes.any() else ()


def _slopes(scaled: Array, labels: Array) -> Array:
    """For each of the [rows, measures]. It is 0 for all but those that clearly act in a line.

    Least squares suits this, because one far row that leaves the line is enough to spoil it.
    """
    slopes = np.zeros(scaled.shape[1])
    scaled, labels = scaled - scaled.mean(axis=0, dtype=float), labels - labels.mean(dtype=float)
    products, variances, kept = scaled.T @ scaled, scaled.var(axis=0), np.arange(len(slopes))
    while len(kept):
        own = products[np.ix_(kept, kept)]
        # The ridge shares a slope out among measures that are all but copies.
        found = np.linalg.solve(own + np.diag(1e-4 * own.diagonal() + 1e-9), (labels @ scaled)[kept])
        left, parts = labels - scaled[:, kept] @ found, found**2 * variances[kept]
        if left.var() >= (1 - _LEAST_EXPLAINED) * labels.var():
            break
        is_linear = [
            part > _LEAST_PART * left.var() and _curve(scaled[:, at], left) < _MOST_BENT * part
            for at, part in zip(kept, parts, strict=True)
        ]
        if all(is_linear):
            slopes[kept] = found
            break
        kept = kept[is_linear]
    return slopes


def _curve(values: Array, left: Array) -> float:
    """The variance of the means of `left`, in equal stretches of the values."""
    bins = np.searchsorted(np.linspace(values.min(), values.max(), _BINS + 1)[1:-1], values)
    return float((np.bincount(bins, left) ** 2 / np.maximum(np.bincount(bins), 1)).sum() / len(left))
