"""Bayesian optimisation: the most gain that a Gaussian process expects, for the least expense."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.base.trial import Scalar
from hpsearch.config.dimensions import Dimension, Suggest
from hpsearch.config.study import Count, Method
from hpsearch.search.samplers.base import Sampler
from hpsearch.search.samplers.cube import Axes, Cube
from hpsearch.search.samplers.expenses import Expenses
from hpsearch.search.samplers.gaussian_process import GaussianProcess, Guide, one_thread
from hpsearch.search.samplers.guides import guides_for
from hpsearch.search.samplers.scores import MOST_SCORED, Scores, scores_of
from hpsearch.search.samplers.thrift import cheap_place, pricing
from hpsearch.storage.observation import Observation

_CANDIDATES, _PARENTS = 96, 4
_STRIDES = (0.2, 0.2), (0.01, 0.15)
_DARING = (0.6, 1), (2, 0.5)
"""Shares of the budget, and what the model's doubt is multiplied by there. Left to itself, it would settle
on the first hill that it finds. At the end, there is no time left to use what doubt might teach."""
_EDGE = 0.2
"""The model is least sure at the ends of the ranges, and would spend a small number of trials there."""
_SECOND_CHANCES = 0.25
"""The share of draws that change one choice of the best trial. The model writes a choice off for good if
it was first tried with poor numbers. A search that counts its expense has trials enough to come back."""
_LONGEST_BETWEEN_FITS = 64


class GpOptions(Method):
    n_startup_trials: Count = 6
    """Random trials before it starts to model the results."""


class Gp(Sampler):
    Options, learns = GpOptions, True
    options: GpOptions

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._axes, self._guides = Axes({}), list[Guide]()
        self._fitted: dict[int, Array] = {}
        """The kernel's settings, by the number of results that they were fitted to."""

    def is_ready(self) -> bool:
        return self._has_enough_results() or self.spending.is_scarce

    def propose(
        self, number: int, seed: int, trials: Sequence[Observation], dimensions: Mapping[str, Dimension]
    ) -> Suggest:
        random, chosen = np.random.default_rng(seed), dict[str, Scalar]()
        if self._has_enough_results():
            with one_thread():
                self._lay_out({name: each for name, each in dimensions.items() if each.size != 1})
                comparable = [each for each in trials if self._axes.names.keys() & each.params]
                chosen = self._choose(comparable, random)
        is_first_guess = self.spending.is_scarce and not self._has_enough_results()

        def suggest(name: str, dimension: Dimension) -> Scalar:
            if name in chosen:
                return chosen[name]
            place = cheap_place(name, dimension, random) if is_first_guess else random.random()
            return dimension.at_quantile(place)

        return suggest

    def _has_enough_results(self) -> bool:
        """With earlier studies to go by, two will do."""
        return self.results >= min(self.options.n_startup_trials, 2 if self.earlier else math.inf)

    def _lay_out(self, dimensions: Mapping[str, Dimension]) -> None:
        if dimensions != self._axes.given:
            self._axes, self._fitted = Axes(dimensions), {}
            self._guides = guides_for(self._axes, self.space.defaults(), self.earlier)

    def _choose(self, trials: Sequence[Observation], random: np.random.Generator) -> dict[str, Scalar]:
        """Nothing while the results are all alike."""
        ended = [each for each in trials if each.outcome]
        running = [each for each in trials if not each.outcome][-MOST_SCORED:]
        scores = self._scores(ended, random.dirichlet(np.ones(self.objectives)))
        if len(set(scores.values)) < 2:
            return {}
        cube = self._axes.cube([each.params for each in (*scores.trials, *running)])
        known, pending = np.split(cube.tried, [len(scores.trials)])
        model = self._model(scores, known, cube, self._kernel_settings(ended))
        if running:
            model.believe(pending)
        tried, price = {point.tobytes() for point in cube.tried}, self._pricing(scores, known, cube)
        daring = float(np.interp(self.spending.share_spent(), *_DARING))

        def promise(points: Array) -> Array:
            seen = cube.as_tried(points)
            is_out = np.array([point.tobytes() in tried for point in seen])
            if self.rules:
                is_out |= [not self.rules.allow_some(self._axes.params(cube, point)) for point in points]
            return np.where(is_out, -np.inf, model.log_expected_improvement(seen, daring) - price(seen))

        ranked = known[np.argsort(scores.values)]
        if cube.is_label.any() and not self.spending.is_scarce and random.random() < _SECOND_CHANCES:
            promises = promise(others := cube.with_one_label_changed(ranked[0]))
            if np.isfinite(promises).any():
                return self._axes.params(cube, others[promises.argmax()])
        return self._axes.params(cube, _maximise(promise, cube, ranked[:_PARENTS], random))

    def _scores(self, ended: list[Observation], weights: Array) -> Scores:
        return scores_of(ended, self.space, weights, self.spending.is_scarce)

    def _model(self, scores: Scores, points: Array, cube: Cube, fitted: Array | None) -> GaussianProcess:
        return GaussianProcess(
            points,
            scores.values,
            cube.is_label,
            fitted=fitted,
            earliness=scores.earliness,
            guides=self._guides,
        )

    def _kernel_settings(self, ended: list[Observation]) -> Array | None:
        """Fitted whenever the results have grown by a quarter or so. A resumed study fits the same ones."""
        newest = self.results % min(_LONGEST_BETWEEN_FITS, 1 << max(0, (self.results // 3).bit_length() - 1))
        if (count := self.results - newest) not in self._fitted:
            if self.objectives > 1 or len(older := ended[: len(ended) - newest][-MOST_SCORED:]) < 2:
                return None
            scores = self._scores(older, np.ones(1))
            cube = self._axes.cube([each.params for each in scores.trials])
            self._fitted = {count: self._model(scores, cube.tried, cube, None).fitted}
        return self._fitted[count]

    def _pricing(self, scores: Scores, points: Array, cube: Cube) -> Callable[[Array], Array]:
        """Gives what to take off the log of each point's gain."""
        rows = [row for row, each in enumerate(scores.trials) if each.expense]
        if not (rows and self.spending.is_scarce):
            return partial(_at_the_edge, cube=cube)
        paid = [scores.trials[row] for row in rows]
        return pricing(Expenses(self._axes.dimensions, cube, points[rows], paid), self.spending)


def _at_the_edge(points: Array, cube: Cube) -> Array:
    prices: Array = _EDGE * ((2 * points[:, ~cube.is_label] - 1) ** 4).sum(axis=1)
    return prices


def _maximise(
    score: Callable[[Array], Array], cube: Cube, starts: Array, random: np.random.Generator
) -> Array:
    """Looks everywhere, and then ever closer to the best points. Unlike a gradient, it suits labels too."""
    points = cube.snap(random.random((_CANDIDATES, starts.shape[1])))
    scores = score(points)
    for shortest, longest in _STRIDES:
        stride = shortest * (longest / shortest) ** random.random((_CANDIDATES, 1))
        parents = np.concatenate([starts, points[np.argsort(-scores)[:_PARENTS]]])
        near = parents[random.integers(len(parents), size=_CANDIDATES)]
        moves = random.random(near.shape) < random.uniform(0.1, 1, (_CANDIDATES, 1))
        moved = np.where(cube.is_label, random.random(near.shape), random.normal(near, stride))
        near = cube.snap(np.where(moves, moved, near))
        points, scores = np.concatenate([points, near]), np.concatenate([scores, score(near)])
        starts = starts[:1]
    best: Array = points[scores.argmax()]
    return best
