"""A Gaussian process while the study is small, and TPE where that would be slow or does not apply."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from hpsearch.metrics import Array
from hpsearch.spec.dimensions import Dimension, Suggest
from hpsearch.spec.study import Count, Method
from hpsearch.study.observation import Observation
from hpsearch.study.samplers.base import Sampler
from hpsearch.study.samplers.cube import Cube
from hpsearch.study.samplers.tpe import Tpe, TpeOptions
from hpsearch.trial import Outcome

MOST_TRIALS, MOST_PARAMETERS = 200, 40
_CANDIDATES = 256
_STRIDES = (0.25, 0.1, 0.03)
V = dict(impute="gain", warp="log")


class AutoOptions(Method):
    n_startup_trials: Count = 5
    """Random trials before it starts to model the results."""


class Auto(Sampler):
    Options, learns = AutoOptions, True
    options: AutoOptions

    def is_ready(self) -> bool:
        return self.results >= self.options.n_startup_trials

    def propose(
        self, number: int, seed: int, trials: Sequence[Observation], dimensions: Mapping[str, Dimension]
    ) -> Suggest:
        from hpsearch.study.samplers.gaussian_process import GaussianProcess  # SciPy is slow to import.

        axes = {name: each for name, each in dimensions.items() if each.size != 1}
        if self.objectives > 1 or len(trials) > MOST_TRIALS or len(axes) > MOST_PARAMETERS:
            tpe = Tpe(TpeOptions(name="tpe"), self.space, self.seed, self.objectives)
            return tpe.propose(number, seed, trials, dimensions)
        random, chosen = np.random.default_rng(seed), {}
        trials = [each for each in trials if axes.keys() & each.params.keys()]
        has_ended = np.array([each.outcome is not None for each in trials])
        costs = final_costs([each for each in trials if each.outcome])
        if len(set(costs)) > 1 and np.isfinite(costs).any():
            cube = Cube(axes, [each.params for each in trials])
            model = GaussianProcess(cube.tried[has_ended], _evened(costs), cube.is_label)
            if not has_ended.all():
                model.believe(cube.tried[~has_ended])
            tried = {point.tobytes() for point in cube.tried}

            def promise(points: Array) -> Array:
                seen = cube.as_tried(points)
                return np.where([p.tobytes() in tried for p in seen], -1, model.expected_improvement(seen))

            points = cube.snap(random.random((_CANDIDATES, len(axes))))
            parents = cube.tried[has_ended][np.argsort(costs)[:4]]
            scores = promise(points)
            for stride in _STRIDES:
                parents = np.concatenate([parents[:4], points[np.argsort(-scores)[:4]]])
                near = parents[random.integers(len(parents), size=_CANDIDATES)]
                moves = random.random(near.shape) < random.uniform(0.1, 1, (_CANDIDATES, 1))
                moved = np.where(cube.is_label, random.random(near.shape), random.normal(near, stride))
                near = cube.snap(np.where(moves, moved, near))
                points, scores = np.concatenate([points, near]), np.concatenate([scores, promise(near)])
                parents = parents[:0]
            chosen = cube.params(points[scores.argmax()])
        return lambda name, each: chosen[name] if name in chosen else each.at_quantile(random.random())


def final_costs(trials: Sequence[Observation]) -> Array:
    complete = [each for each in trials if each.is_complete and each.curve]
    costs = np.array([each.costs[0] if each.costs else math.inf for each in trials])
    if V["impute"] == "none" or not complete:
        return costs
    best = min(each.costs[0] for each in complete)
    for index, trial in enumerate(trials):
        if trial.outcome in (Outcome.PRUNED, Outcome.PAUSED) and trial.curve and trial.costs:
            then = [min((c for e, c in each.curve.items() if e <= trial.last_epoch), default=each.costs[0]) for each in complete]
            gain = np.median([t - each.costs[0] for t, each in zip(then, complete)])
            if V["impute"] == "worst":
                costs[index] = max(each.costs[0] for each in complete)
            else:
                costs[index] = max(best, costs[index] - gain)
    return costs


def _evened(costs: Array) -> Array:
    finite = costs[np.isfinite(costs)]
    low = finite.min()
    scale = (np.median(finite) - low) or (finite.max() - low) or 1
    z = np.log1p(V.get("k", 1) * (costs - low) / scale)
    top = z[np.isfinite(z)].max()
    z = np.where(np.isfinite(z), z, top + 0.5)
    if V["warp"] == "rank":
        from scipy import special, stats
        return special.ndtri((stats.rankdata(z) - 0.5) / len(z))
    if V["warp"] == "raw":
        return np.where(np.isfinite(costs), costs, finite.max())
    return z
