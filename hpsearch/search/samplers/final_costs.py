"""Where each trial ended, or would have, for a sampler that models values and not ranks."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import median_high

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.config.search_space import SearchSpace
from hpsearch.search.pruners.progress import Progress, length_of, share_of
from hpsearch.storage.observation import Observation

_GUIDES = 5


def final_costs(trials: Sequence[Observation], space: SearchSpace, objectives: int) -> Array:
    """A pruned trial is expected to gain what the best trials gained from there on, but not to beat them."""
    costs = np.array(
        [each.costs if len(each.costs) == objectives else [math.inf] * objectives for each in trials]
    ).reshape(-1, objectives)
    stopped = [i for i, each in enumerate(trials) if each.costs and each.curve and not each.is_complete]
    complete = sorted(
        (each for each in trials if each.is_complete and each.curve), key=lambda each: each.costs[0]
    )
    if not complete or not stopped:
        return costs
    guides = [Progress.of(each, space) for each in complete[:_GUIDES]]

    @cache
    def gain(share: float) -> float:
        return median_high(each.at(share) - each.lowest[-1] for each in guides)

    shares = (share_of(trials[i].last_epoch, length_of(trials[i], space)) for i in stopped)
    costs[stopped, 0] = np.maximum(complete[0].costs[0], costs[stopped, 0] - list(map(gain, shares)))
    return costs
