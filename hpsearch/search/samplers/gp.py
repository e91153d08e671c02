"""Bayesian optimisation: the configuration with the highest expected improvement under a Gaussian process."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.base.trial import Scalar
from hpsearch.config.dimensions import Dimension, Suggest
from hpsearch.config.study import Count, Method
from hpsearch.search.samplers.base import BEST_MODELLED, Sampler
from hpsearch.search.samplers.cube import Cube
from hpsearch.search.samplers.final_costs import final_costs
from hpsearch.search.samplers.gaussian_process import GaussianProcess, one_thread
from hpsearch.storage.observation import Observation

MOST_MODELLED = 200
"""A fit takes time in the cube of this."""
_CANDIDATES, _PARENTS = 192, 4
_STRIDES = (0.25, 0.08, 0.02)


class GpOptions(Method):
    n_startup_trials: Count = 5
    """Random trials before it starts to model the results."""


class Gp(Sampler):
    Options, learns = GpOptions, True
    options: GpOptions

    def is_ready(self) -> bool:
        return self.results >= self.options.n_startup_trials

    def propose(
        self, number: int, seed: int, trials: Sequence[Observation], dimensions: Mapping[str, Dimension]
    ) -> Suggest:
        random = np.random.default_rng(seed)
        axes = {name: each for name, each in dimensions.items() if each.size != 1}
        chosen = self._choose([each for each in trials if axes.keys() & each.params.keys()], axes, random)
        return lambda name, each: chosen[name] if name in chosen else each.at_quantile(random.random())

    def _choose(
        self, trials: Sequence[Observation], axes: Mapping[str, Dimension], random: np.random.Generator
    ) -> dict[str, Scalar]:
        """Nothing while the results are all alike."""
        ended = _best_and_latest([each for each in trials if each.outcome])
        running = [each for each in trials if not each.outcome][-MOST_MODELLED:]
        costs = _as_one([_evened(each) for each in final_costs(ended, self.space, self.objectives).T], random)
        if len(set(costs)) < 2:
            return {}
        cube = Cube(axes, [each.params for each in (*ended, *running)])
        known, pending = np.split(cube.tried, [len(ended)])
        tried = {point.tobytes() for point in cube.tried}

        def promise(points: Array) -> Array:
            seen = cube.as_tried(points)
            is_out = np.array([point.tobytes() in tried for point in seen])
            if self.rules:
                is_out |= [not self.rules.allow_some(cube.params(point)) for point in points]
            return np.where(is_out, -1, model.expected_improvement(seen))

        with one_thread():
            model = GaussianProcess(known, costs, cube.is_label)
            if running:
                model.believe(pending)
            return cube.params(_maximise(promise, cube, known[np.argsort(costs)[:_PARENTS]], random))


def _best_and_latest(trials: list[Observation]) -> list[Observation]:
    if len(trials) <= MOST_MODELLED:
        return trials
    older, latest = trials[: BEST_MODELLED - MOST_MODELLED], trials[BEST_MODELLED - MOST_MODELLED :]
    return (
        sorted(older, key=lambda each: each.costs[0] if each.is_complete else math.inf)[:BEST_MODELLED]
        + latest
    )


def _evened(costs: Array) -> Array:
    """Free of their unit, with the worst drawn in so that they do not hide the differences among the best."""
    if not len(finite := costs[np.isfinite(costs)]):
        return np.zeros(len(costs))
    low = finite.min()
    evened = np.log1p((finite - low) / (np.median(finite) - low or finite.max() - low or 1))
    ranked_last = np.full(len(costs), evened.max() + 0.5)
    ranked_last[np.isfinite(costs)] = evened
    return ranked_last


def _as_one(objectives: list[Array], random: np.random.Generator) -> Array:
    """ParEGO (Knowles, 2006): each draw weighs the objectives anew, to aim at another part of the front."""
    if len(objectives) == 1:
        return objectives[0]
    weighted = random.dirichlet(np.ones(len(objectives))) * np.transpose(objectives)
    one: Array = weighted.max(axis=1) + 0.05 * weighted.sum(axis=1)
    return one


def _maximise(
    score: Callable[[Array], Array], cube: Cube, starts: Array, random: np.random.Generator
) -> Array:
    """Looks everywhere, and then ever closer to the best points. Unlike a gradient, it suits labels too."""
    points = cube.snap(random.random((_CANDIDATES, starts.shape[1])))
    scores = score(points)
    for stride in _STRIDES:
        parents = np.concatenate([starts, points[np.argsort(-scores)[:_PARENTS]]])
        near = parents[random.integers(len(parents), size=_CANDIDATES)]
        moves = random.random(near.shape) < random.uniform(0.1, 1, (_CANDIDATES, 1))
        moved = np.where(cube.is_label, random.random(near.shape), random.normal(near, stride))
        near = cube.snap(np.where(moves, moved, near))
        points, scores = np.concatenate([points, near]), np.concatenate([scores, score(near)])
        starts = starts[:1]
    best: Array = points[scores.argmax()]
    return best
