"""How far luck alone can move the difference between the winner's score and another trial's.

The winner is the best of several `rivals`, and so is lucky. Each rival gets an equal share of the risk that
luck is taken for a gain.
"""

import math
import statistics
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from hpsearch.base.errors import RunError
from hpsearch.base.objective import Array
from hpsearch.search.samplers.cube import Cube
from hpsearch.search.samplers.gaussian_process import GaussianProcess, one_thread

RISK = 0.05
_RISK_OF_AN_ESTIMATE = 0.01
"""Lower, since a model makes the noise look smaller than it is, and real noise has long tails."""
_FEWEST_TRIALS = 16
_MOST_MODELLED = 200


class Noise(NamedTuple):
    deviation: float
    """Of one trial's score."""
    margin: float
    """What a gain must exceed."""


def measured(differences: Sequence[float], rivals: int) -> Noise:
    """From the difference under each of two or more seeds."""
    spread, seeds = statistics.stdev(differences), len(differences)
    quantile = student_quantile(1 - RISK / rivals, seeds - 1)
    return Noise(spread / math.sqrt(2), quantile * spread / math.sqrt(seeds))


def estimated(cube: Cube, costs: Array) -> Noise | None:
    """From how far a model misses each of the better half of the trials, when it is given only the others.

    That is their noise, and whatever else the model cannot follow. None if the trials cannot tell.
    """
    scored = np.flatnonzero(np.isfinite(costs))
    if len(scored) < _FEWEST_TRIALS:
        return None
    rows = scored[:: math.ceil(len(scored) / _MOST_MODELLED)]
    ranks = np.unique(costs[rows], return_inverse=True)[1].astype(float)
    with suppress(RunError):  # No model fits.
        # Their own scores would choose the lucky ones, which are alike. So their neighbours' ranks choose.
        good = rows[np.argsort(ranks - _misses(cube, rows, ranks))[: len(rows) // 2]]
        freedom = len(good) - 1
        if np.ptp(costs[good]):
            deviation = math.sqrt((_misses(cube, good, costs[good]) ** 2).sum() / freedom)
            quantile = student_quantile(1 - _RISK_OF_AN_ESTIMATE / (len(scored) - 1), freedom)
            return Noise(deviation, quantile * math.sqrt(2) * deviation)
    return None


def student_quantile(share: float, freedom: int) -> float:
    """For a share above a half. The angle arctan(t / sqrt(freedom)) has a density that is easy to sum."""
    edges = np.linspace(0, math.pi / 2, 4001)
    mass = np.concatenate([[0], np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))])
    return math.sqrt(freedom) * math.tan(np.interp(2 * share - 1, mass / mass[-1], edges))


def _misses(cube: Cube, rows: Array, values: Array) -> Array:
    with one_thread():
        standardised = GaussianProcess(cube.tried[rows], values, cube.is_label).left_out_errors()
    return standardised * float(values.std())
