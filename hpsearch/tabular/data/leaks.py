"""Finds columns that give the label away, and words each finding as a question for the table's owner."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from hpsearch.base.errors import quoted
from hpsearch.base.objective import Array
from hpsearch.tabular.columns.values import Coded, Values

_ROWS, _LEAST_ROWS = 4000, 50
_SUSPICIOUS = 0.9
_FORMULA_ROWS, _PAIRED_COLUMNS = 1000, 30
_CLOSE = 0.005
"""Relative to the label. It allows for a rate that was rounded."""
_LEAST_SHARE, _LEAST_MATCHES, _TIMES_CHANCE = 0.15, 20, 5


def find_leaks(columns: Mapping[str, Values], labels: Array, rows: Array) -> list[str]:
    """First the columns that the label can be computed from, then those that all but predict it."""
    if len(rows) < _LEAST_ROWS:
        return []
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _ROWS), replace=False)
    shares, found = _explained(columns, labels[rows], rows), {}
    if labels.dtype.kind == "f":
        rows, likeliest = rows[:_FORMULA_ROWS], sorted(shares, key=lambda name: -shares[name])
        numbers = {name: values for name in likeliest if not isinstance(values := columns[name][rows], Coded)}
        found = _reproducing(numbers, labels[rows])
    for name, share in shares.items():
        if share >= _SUSPICIOUS and not any(name in names for names in found):
            found[name,] = f"It all but gives the label away: alone it explains {share:.0%}."
    return [
        f"{'Are' if names[1:] else 'Is'} {' and '.join(map(quoted, names))} known when you predict? "
        f"{why} If not, list {'them' if names[1:] else 'it'} under data.drop."
        for names, why in found.items()
    ]


def _reproducing(numbers: dict[str, Array], labels: Array) -> dict[tuple[str, ...], str]:
    """Columns, then pairs of others, that match the label in far more rows than they do shuffled labels."""
    shuffled, matches = np.roll(labels, 1), []  # the rows are in random order
    least = max(_LEAST_SHARE * len(labels), _LEAST_MATCHES)
    with np.errstate(all="ignore"):
        for names, formula, values in _formulas(numbers):
            count = np.isclose(values, labels, _CLOSE, 0).sum()
            if count >= least and count >= _TIMES_CHANCE * np.isclose(values, shuffled, _CLOSE, 0).sum():
                matches.append((names, formula, count / len(labels)))
    found: dict[tuple[str, ...], str] = {}
    for names, formula, share in sorted(matches, key=lambda match: (len(match[0]), -match[2])):
        if not any(name in earlier for name in names for earlier in found):
            who = "The pair" if names[1:] else "It"
            shown = formula.format(*map(quoted, names))
            found[names] = f"{who} gives the label away: {shown} matches the label in {share:.0%} of rows."
    return found


def _formulas(numbers: dict[str, Array]) -> Iterator[tuple[tuple[str, ...], str, Array]]:
    yield from (((name,), "it", values) for name, values in numbers.items())
    for (first, a), (second, b) in combinations(list(numbers.items())[:_PAIRED_COLUMNS], 2):
        for formula, values in {"{} + {}": a + b, "{} * {}": a * b, "{} * {} / 100": a * b / 100}.items():
            yield (first, second), formula, values
        for names, x, y in ((first, second), a, b), ((second, first), b, a):
            for formula, values in {"{} - {}": x - y, "{} / {}": x / y, "100 * {} / {}": 100 * x / y}.items():
                yield names, formula, values


def _explained(columns: Mapping[str, Values], labels: Array, rows: Array) -> dict[str, float]:
    """For each column, the share of a constant's error that a lookup table on it removes.

    A number is judged by its rank, so that an outlier can neither hide a leak nor feign one.
    """
    targets, error = (_ranks(labels), _squared_error) if labels.dtype.kind == "f" else (labels, _misses)
    if (baseline := error(np.zeros(len(rows), int), targets)) < 10:
        return {}
    return {name: 1 - error(_bins(values[rows]), targets) / baseline for name, values in columns.items()}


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
