"""Where each trial ended, or would have, for a sampler that models values and not ranks."""

import math
from collections.abc import Sequence

import numpy as np

from hpsearch.metrics import Array
from hpsearch.spec.search_space import SearchSpace
from hpsearch.study.observation import Observation
from hpsearch.study.schedulers.progress import Progress

V = dict(impute="gain", n=5)


def final_costs(trials: Sequence[Observation], space: SearchSpace, objectives: int) -> Array:
    costs = np.array([each.costs if len(each.costs) == objectives else [math.inf] * objectives for each in trials]).reshape(-1, objectives)
    stopped = [i for i, each in enumerate(trials) if each.costs and each.curve and not each.is_complete]
    complete = sorted((each for each in trials if each.is_complete and each.curve), key=lambda each: each.costs[0])
    if V["impute"] == "none" or not complete or not stopped:
        return costs
    guides = [Progress.of(each, space) for each in complete[: V["n"]]]
    best = complete[0].costs[0]
    for index in stopped:
        own = Progress.of(trials[index], space)
        share, cost = own.shares[-1], own.lowest[-1]
        then = [each.at(share) for each in guides]
        if V["impute"] == "gain":
            gain = sorted(t - each.lowest[-1] for t, each in zip(then, guides))[len(guides) // 2]
            costs[index, 0] = max(best, cost - gain)
        elif V["impute"] == "gap":
            gap = max(0, cost - then[0])
            costs[index, 0] = best + gap * V.get("shrink", lambda s: 1)(share)
    return costs
