"""What is known before the first trial: the user's defaults, and the rankings of earlier studies.

Each is a guess at the scores. The Gaussian process starts from them, and weighs each anew by how well it
agrees with the results. So a good guide saves trials, and a bad one soon fades.
"""

from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.base.trial import Params, Ranking
from hpsearch.search.samplers.cube import Axes
from hpsearch.search.samplers.gaussian_process import GaussianProcess, Guide

_TRUST_IN_STUDIES = 0.7
"""Their weights together at first, and by how much those may be off."""
_TRUST_IN_DEFAULTS = 0.3
_REACH_OF_DEFAULTS = 0.3
"""As a share of each range."""


def guides_for(axes: Axes, defaults: Params, earlier: Sequence[Ranking]) -> list[Guide]:
    models = [model for ranking in earlier if (model := model_of(ranking, axes))]
    found = [
        Guide(model, _TRUST_IN_STUDIES / len(models), _TRUST_IN_STUDIES / len(models) ** 0.5)
        for model in models
    ]
    if given := axes.within(defaults):
        cube = axes.cube([given])
        is_given = np.isin(list(axes.dimensions), [axes.names[name] for name in given])

        def closeness(points: Array) -> Array:
            gaps = points - cube.tried[0]
            squares = np.where(cube.is_label, (gaps != 0) / 4, gaps**2)[:, is_given]
            scores: Array = -np.exp(-squares.mean(axis=1) / (2 * _REACH_OF_DEFAULTS**2))
            return scores

        found.append(Guide(closeness, _TRUST_IN_DEFAULTS, 1))
    return found


def model_of(ranking: Ranking, axes: Axes) -> Callable[[Array], Array] | None:
    """The scores that a study would give to points. Ranks carry over to other data where values do not."""
    rows = [(own, rank) for params, rank in ranking if (own := axes.within(params))]
    if len({rank for _, rank in rows}) < 2:
        return None
    cube = axes.cube([params for params, _ in rows])
    scores = np.array([NormalDist().inv_cdf(rank) for _, rank in rows])
    return GaussianProcess(cube.tried, scores, cube.is_label).mean
