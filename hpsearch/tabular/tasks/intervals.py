"""Prediction intervals by normalised conformal prediction (Lei et al., 2018), for any model of a number.

A small model of the held-out errors says how far off a row tends to be, below and above: the logarithm of
that distance is a sum of ramps in the features and in the prediction. The distances are then stretched until
they cover enough rows, each of which is judged by a fit that left it out.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.base import picked
from hpsearch.tabular.metrics import Tensor
from hpsearch.tabular.tasks.base import HeldOut

_FEATURE_KNOTS = (0, 0.25, 0.5, 0.75, 0.99)
_PREDICTION_KNOTS = (0, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 1)
_MOST_RAMPS = 128
"""Of the features. The fit keeps those that go most with the size of the errors."""
_PENALTIES = (1e4, 100.0, 20.0, 4.0)
_PREDICTION_SCALE = 2.0
"""Errors follow the prediction more often than any one feature, so its ramps are penalised less."""
_FOLDS, _STEPS = 5, 12
_OUTLIER = 5.0
"""An error counts in the fit as at most so many times the expected one."""
_REACH = 12.0


class Intervals(BaseModel, frozen=True):
    """One entry for each ramp, which rises from 0 to 1 over its stretch of a column."""

    columns: tuple[int, ...]
    """Of the features, with the prediction as one more after them."""
    starts: tuple[float, ...]
    widths: tuple[float, ...]
    slopes: tuple[tuple[float, float], ...]
    """For the distances below and above."""
    distances: tuple[float, float]
    """Where every ramp is 0."""

    def bounds(self, predictions: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        from keras import ops

        values = picked(ops.concatenate([features, ops.expand_dims(predictions, 1)], 1), list(self.columns))
        starts, widths, slopes, distances = (
            np.array(each, np.float32) for each in (self.starts, self.widths, self.slopes, self.distances)
        )
        ramps = ops.clip(ops.divide(ops.subtract(values, starts), widths), 0.0, 1.0)
        reach = ops.multiply(ops.exp(ops.clip(ops.matmul(ramps, slopes), -_REACH, _REACH)), distances)
        return ops.subtract(predictions, reach[:, 0]), ops.add(predictions, reach[:, 1])


def rows_needed(level: float) -> int:
    """With fewer, not even the largest error is a bound at that level."""
    return max(math.ceil(level / (1 - level) - 1e-9), 2 * _FOLDS)


def fit_intervals(level: float, held_out: HeldOut) -> Intervals:
    assert held_out.features is not None
    weights = np.ones(len(held_out.labels)) if held_out.weights is None else held_out.weights.astype(float)
    values = np.column_stack([held_out.features, held_out.predictions])
    errors = held_out.labels.astype(float) - held_out.predictions
    unit = np.abs(errors).mean() or 1.0
    columns, starts, widths = _ramps(values)
    design = _Design.of(np.clip((values[:, columns] - starts) / widths, 0, 1), columns == values.shape[1] - 1)
    sizes, signs = np.abs(errors) / unit, np.where(errors > 0, 1.0, -1.0)
    weights = weights / weights.mean()

    folds = np.random.default_rng(0).permutation(len(errors)) % _FOLDS
    fits = np.array([design.fit(sizes, signs, weights * (folds != fold)) for fold in range(_FOLDS)])
    logs = np.empty((len(errors), len(_PENALTIES)))
    for fold, own in enumerate(fits):
        logs[folds == fold] = design.matrix(signs, folds == fold) @ own.T
    best = (weights @ (np.minimum(sizes[:, None] * np.exp(-logs), 2 * _OUTLIER) + logs)).argmin()

    effective_rows = weights.sum() ** 2 / (weights @ weights)
    share = min(level * (1 + 1 / effective_rows), 1)
    stretch = np.quantile(sizes * np.exp(-logs[:, best]), share, weights=weights, method="inverted_cdf")
    slopes, intercepts = design.by_side(fits[:, best].mean(axis=0))
    used = design.is_of_prediction | slopes.any(axis=1)
    return Intervals(
        columns=columns[used].tolist(),
        starts=starts[used].tolist(),
        widths=widths[used].tolist(),
        slopes=slopes[used].tolist(),
        distances=(unit * stretch * np.exp(intercepts)).tolist(),
    )


def _ramps(values: Array) -> tuple[Array, Array, Array]:
    """The column, start and width of each. The prediction has one even if it never changes."""
    ramps = []
    for column, own in enumerate(values.T):
        is_prediction = column == values.shape[1] - 1
        levels = _PREDICTION_KNOTS if is_prediction else _FEATURE_KNOTS
        knots = np.unique(np.quantile(own, levels, method="nearest"))
        knots = np.append(knots, knots[0] + abs(knots[0]) + 1) if is_prediction and len(knots) == 1 else knots
        # Past the last decimals of a float32, runtimes differ in which side of a ramp a value is on.
        least = 1e-3 * (knots[-1] - knots[0])
        ramps += [(column, low, max(high - low, least)) for low, high in pairwise(knots)]
    columns, starts, widths = zip(*ramps, strict=True)
    return np.array(columns), np.array(starts, np.float32), np.array(widths, np.float32)


class _Design(NamedTuple):
    """Terms that both sides share, then terms by which they differ: those of the prediction alone."""

    terms: Array
    """A column of ones, and the ramps, centred and scaled."""
    means: Array
    is_of_prediction: Array

    @classmethod
    def of(cls, ramps: Array, is_of_prediction: Array) -> "_Design":
        means = ramps.mean(axis=0)
        scaled = (ramps - means) * np.where(is_of_prediction, _PREDICTION_SCALE, 1).astype(np.float32)
        return cls(np.column_stack([np.ones(len(ramps), np.float32), scaled]), means, is_of_prediction)

    @property
    def is_sided(self) -> Array:
        return np.append(True, self.is_of_prediction)

    def matrix(self, signs: Array, rows: Array) -> Array:
        terms = self.terms[rows]
        return np.hstack([terms, terms[:, self.is_sided] * signs[rows, None].astype(np.float32)])

    def fit(self, sizes: Array, signs: Array, weights: Array) -> Array:
        """[penalties, terms]: gamma regression of the sizes with a log link, by Fisher scoring."""
        rows = np.flatnonzero(weights)
        matrix, sizes, weights = self.matrix(signs, rows), sizes[rows], weights[rows]
        fits = np.zeros((len(_PENALTIES), matrix.shape[1]))
        relevance = np.abs((weights * (np.minimum(sizes, _OUTLIER) - 1)) @ matrix)
        is_always_kept = np.append(self.is_sided, np.ones(self.is_sided.sum(), bool))
        kept = np.argsort(np.where(is_always_kept, -np.inf, -relevance))[: _MOST_RAMPS + is_always_kept.sum()]
        matrix = matrix[:, kept].astype(float)
        information = (matrix.T * weights) @ matrix
        for fit, penalty in zip(fits, _PENALTIES, strict=True):
            ridge, found = np.where(kept == 0, 1e-3, penalty), np.zeros(len(kept))
            inverse = np.linalg.inv(information + np.diag(ridge))
            for _ in range(_STEPS):
                excess = np.minimum(sizes * np.exp(-np.clip(matrix @ found, -_REACH, _REACH)), _OUTLIER) - 1
                found += 0.7 * inverse @ ((weights * excess) @ matrix - ridge * found)
            fit[kept] = found
        return fits

    def by_side(self, fit: Array) -> tuple[Array, Array]:
        """The slopes [ramps, 2] and intercepts [2], for the ramps as they were given."""
        shared, sided = np.split(fit, [self.terms.shape[1]])
        difference = np.zeros_like(shared)
        difference[self.is_sided] = sided
        both = np.column_stack([shared - difference, shared + difference])
        slopes = both[1:] * np.where(self.is_of_prediction, _PREDICTION_SCALE, 1)[:, None]
        return slopes, both[0] - self.means @ slopes
