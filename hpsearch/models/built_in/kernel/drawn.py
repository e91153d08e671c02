"""A kernel's units at points that are drawn around the means of groups of rows, and so are no row's own.

All that the points tell of a group is its mean and one number for its spread.
"""

import numpy as np
from scipy.linalg import blas, lapack

from hpsearch.base.objective import Array
from hpsearch.models.built_in.kernel.metric import Metric, similarities

GROUP_ROWS = 10
"""The fewest in a group."""
_SPREAD, _LEAST_SPREAD = 0.8, 0.2
"""Of the group's own spread. Like rows would put all their units in one place, so each has some."""
_JITTER, _DOUBT = 2e-5, 0.1


def draw_centers(points: Array, count: int, random: np.random.Generator) -> Array:
    """Every group's cloud has the same shape: that of all rows about their groups' means."""
    groups = _groups(points)
    means = np.array([points[rows].mean(axis=0) for rows in groups])
    offsets = [points[rows] - mean for rows, mean in zip(groups, means, strict=True)]
    spreads = np.sqrt([np.square(each).sum(axis=1).mean() for each in offsets])
    spreads /= max(float(np.sqrt(np.square(spreads).mean())), 1e-12)
    pooled = np.concatenate(offsets, dtype=float)
    variances, axes = np.linalg.eigh(pooled.T @ pooled / len(pooled))
    noise = random.normal(size=(count, len(axes))) @ (axes * np.sqrt(np.maximum(variances, 0))).T
    owners = random.permutation(len(groups))[np.arange(count) % len(groups)]
    return np.asarray(
        means[owners] + noise * _SPREAD * np.maximum(spreads, _LEAST_SPREAD)[owners, None], "f4"
    )


def _groups(points: Array) -> list[Array]:
    """Of rows that lie close, by halving each set along its longest axis."""
    groups, waiting = [], [np.arange(len(points))]
    while waiting:
        rows = waiting.pop()
        if (count := len(rows) // GROUP_ROWS) < 2:
            groups.append(rows)
            continue
        own = points[rows] - points[rows].mean(axis=0)
        along = own @ own[np.square(own).sum(axis=1).argmax()]
        for _ in range(2):  # Power iteration.
            along = own @ (own.T @ (along / max(np.abs(along).max(), 1e-30)))
        waiting += np.split(rows[np.argsort(along, kind="stable")], [count // 2 * len(rows) // count])
    return groups


def imitate(centers: Array, points: Array, exact: Array, metric: Metric, damping: float) -> Array | None:
    """Coefficients for `centers` that give nearly what the `exact` ones do for units on the rows' points.

    They start by agreeing at the centers. They are then drawn towards agreeing at each row, the more so the
    better the centers can stand in for it. None if float32 is too coarse.
    """
    among = similarities(centers, centers, metric.smoothness)
    among.flat[:: len(centers) + 1] += _JITTER * damping
    factor, failed = lapack.spotrf(among.T, lower=1, overwrite_a=1)
    if failed:
        return None
    # In coordinates where the units are independent, the equations are far better conditioned.
    features = similarities(points, centers, metric.smoothness).T
    features = blas.strsm(1, factor, features, lower=1, overwrite_b=1)
    start, own = features @ exact, similarities(points, points, metric.smoothness)
    gaps = own @ exact - features.T @ start
    unexplained = np.maximum(own.diagonal() - np.square(features).sum(axis=0), 0)
    trust = 1 / np.sqrt(_DOUBT * (metric.noise * damping + 2 * unexplained))
    features *= trust
    matrix = blas.ssyrk(1, features, lower=1)
    matrix.flat[:: len(centers) + 1] += 1
    _, step, failed = lapack.sposv(matrix, features @ (gaps * trust[:, None]), lower=1, overwrite_a=1)
    return None if failed else np.asarray(blas.strsm(1, factor, start + step, lower=1, trans_a=1))
