"""How much of the objective's variation over the whole space is due to each setting.

A sampler that learns crowds its trials near the best, and moves settings together. So the shares come from
a model of the objective that is asked all over the space, and not from the trials themselves.
"""

import math

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.search.samplers.cube import Cube
from hpsearch.search.samplers.gaussian_process import GaussianProcess, one_thread

_FIT_STEPS = 40
"""More than the sampler takes, which fits again and again."""
_MOST_MODELLED = 200
_DRAWS = 2048
_SURVEYED = 15
"""So many trials, the furthest apart, show which costs are usual in the space."""
_WILD = 20
"""A cost is cut off at so many times the usual distance from the best."""
_LEAST_EVIDENCE = 15
"""Twice the log of a likelihood ratio: the model against the mean cost, on trials that are left out."""
_LEAST_SIGNAL = 10
"""A setting's effect against the model's error, summed over the trials as in an F-test."""
_LEAST_SHARE = 0.02


def total_effects(cube: Cube, costs: Array) -> tuple[Array, Array]:
    """For each axis, its share of the sum of Sobol's total effects, and whether that is more than chance.

    `costs` are those of `cube.tried`, infinite where a trial diverged.
    """
    chosen = _spread_out(cube, _MOST_MODELLED)
    costs = _tamed(costs[chosen])
    if not np.ptp(costs):
        return np.zeros(len(cube.is_label)), np.zeros(len(cube.is_label), bool)
    with one_thread():
        model = GaussianProcess(cube.tried[chosen], costs, cube.is_label, _FIT_STEPS)
        variances = _variances(model, cube)
    # Both are in units of the costs' variance, which is the error of a model that knows nothing.
    shares, error = variances / (variances.sum() or 1), np.mean(model.left_out_errors() ** 2)
    predicts = -len(costs) * math.log(error) > _LEAST_EVIDENCE
    return shares, predicts & (len(costs) * variances > _LEAST_SIGNAL * error) & (shares >= _LEAST_SHARE)


def _spread_out(cube: Cube, most: int) -> list[int]:
    """Rows of `cube.tried`, each the furthest from those before it."""
    chosen, nearest = [], np.full(len(cube.tried), np.inf)
    for _ in range(min(most, len(nearest))):
        chosen.append(row := int(nearest.argmax()))
        gaps = cube.tried - cube.tried[row]
        nearest = np.minimum(nearest, np.where(cube.is_label, gaps != 0, gaps**2).sum(axis=1))
        nearest[row] = -1
    return chosen


def _tamed(costs: Array) -> Array:
    """From 0 for the best. One wild value must not decide everything, and divergence is the worst."""
    if not (is_finite := np.isfinite(costs)).any():
        return np.zeros(len(costs))
    excess = costs - costs[is_finite].min()
    if not len(worse := excess[is_finite & (excess > 0)]):
        return 1.0 - is_finite
    ceiling = min(worse.max(), _WILD * np.median(worse[:_SURVEYED]))
    return np.where(is_finite, np.minimum(excess / ceiling, 1), 1.25)


def _variances(model: GaussianProcess, cube: Cube) -> Array:
    """Jansen's estimator: half the mean squared change when one setting alone is drawn again."""
    random, axes = np.random.default_rng(0), len(cube.is_label)
    points, others = (cube.snap(random.random((_DRAWS, axes))) for _ in range(2))
    before = model.mean(cube.as_tried(points))
    changed = (np.where(is_drawn, others, points) for is_drawn in np.eye(axes, dtype=bool))
    return np.array([np.mean((model.mean(cube.as_tried(each)) - before) ** 2) / 2 for each in changed])
