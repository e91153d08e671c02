"""CMA-ES, whose state follows from the results alone, so that every process and restart can rebuild it.

Optuna's keeps a pickle in the trials' attributes, discards results that come after their generation, and
draws choices and conditional parameters at random.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from hpsearch.base.errors import SettingError
from hpsearch.base.objective import Array
from hpsearch.base.trial import UNSPENT, Scalar
from hpsearch.config.dimensions import Dimension, Suggest
from hpsearch.config.section import Whole
from hpsearch.config.settings import Settings
from hpsearch.config.study import Method
from hpsearch.search.samplers.base import Sampler
from hpsearch.search.samplers.evolution_strategy import EvolutionStrategy
from hpsearch.storage.observation import Observation

_LABELS_COPIED_FROM, _LABELS_BY_CHANCE = 5, 0.25


class CmaesOptions(Method):
    sigma0: Annotated[float, Field(gt=0, le=1)] = 1 / 6
    """The first standard deviation, as a share of each range."""
    popsize: Annotated[Whole, Field(ge=4)] | None = None
    """The results of a generation. Default: 4 + 3 ln(parameters)."""


class Cmaes(Sampler):
    Options, learns = CmaesOptions, True
    options: CmaesOptions

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._ended: list[Observation] = []
        self._axes: dict[str, Dimension] = {}
        self._strategy: EvolutionStrategy
        self._used, self._last_number = 0, -1

    @classmethod
    def check(cls, settings: Settings) -> None:
        if len(settings.objectives) > 1:
            raise SettingError(
                ("study", "sampler"), "cmaes has one objective. For several, use nsga2 or tpe."
            )

    def tell(self, trial: Observation) -> None:
        super().tell(trial)
        if trial.is_inside and trial.outcome not in (None, *UNSPENT):
            self._ended.append(trial)

    def is_ready(self) -> bool:
        return bool(self.dimensions)

    def propose(
        self, number: int, seed: int, trials: Sequence[Observation], dimensions: Mapping[str, Dimension]
    ) -> Suggest:
        random, places = np.random.default_rng(seed), dict[str, float]()
        steady = {name: each for name, each in self.dimensions.items() if name not in self.unsteady}
        if axes := {name: each for name, each in steady.items() if each.is_ordered and each.size != 1}:
            self._catch_up(axes)
            places = dict(zip(axes, self._point_at(self._normal(number, random)).tolist(), strict=True))
        best = sorted((each for each in trials if each.is_complete), key=_rank)

        def suggest(name: str, dimension: Dimension) -> Scalar:
            if name in places and dimension.signature == axes[name].signature:
                return dimension.at_quantile(places[name])
            known = [each.params[name] for each in best if name in each.params and name in dimensions]
            if len(known) < 2 * _LABELS_COPIED_FROM or random.random() < _LABELS_BY_CHANCE:
                return dimension.at_quantile(random.random())
            return known[random.integers(_LABELS_COPIED_FROM)]

        return suggest

    def _catch_up(self, axes: dict[str, Dimension]) -> None:
        """From the first result again, when a define-by-run trial has found a new parameter."""
        if axes != self._axes:
            self._axes, self._used = axes, 0
            self._start_at(np.full(len(axes), 0.5))
        while len(self._ended) - self._used >= (size := self._strategy.population):
            random = np.random.default_rng([self.seed, self._used, 3])
            generation = sorted(self._ended[self._used : self._used + size], key=_rank)
            self._used += size
            self._strategy.update(np.array([self._point(each, random) for each in generation]))
            if self._strategy.has_converged:
                self._start_at(random.random(len(axes)))

    def _start_at(self, mean: Array) -> None:
        self._strategy = EvolutionStrategy(mean, self.options.sigma0, self.options.popsize)

    def _normal(self, number: int, random: np.random.Generator) -> Array:
        """Trials in a row go in orthogonal directions, and so cover more than independent draws would."""
        size, is_redraw, self._last_number = len(self._axes), number == self._last_number, number
        if is_redraw:
            return random.standard_normal(size)
        generation, index = divmod(number, self._strategy.population)
        block, column = divmod(index, size)
        normals = np.random.default_rng([self.seed, generation, block, 4]).standard_normal((size, column + 1))
        axes, triangle = np.linalg.qr(normals)
        normal: Array = axes[:, -1] * np.sign(triangle[-1, -1]) * np.linalg.norm(normals[:, -1])
        return normal

    def _point_at(self, normal: Array) -> Array:
        """Folded back at the cube's faces, since clipping would give many trials the same value."""
        point = self._strategy.point(normal)
        folded: Array = 1 - np.abs(1 - point % 2)
        return folded

    def _point(self, trial: Observation, random: np.random.Generator) -> list[float]:
        """A parameter that the trial lacked had no effect, so it gets a value that pulls nowhere."""
        return [
            each.quantile_of(trial.params[name]) if name in trial.params else chance
            for (name, each), chance in zip(
                self._axes.items(), self._point_at(random.standard_normal(len(self._axes))), strict=True
            )
        ]


def _rank(trial: Observation) -> tuple[float, float]:
    """Complete trials, then those that were stopped, from the latest, and last those that went wrong."""
    if not trial.costs:
        return math.inf, math.inf
    return -math.inf if trial.is_complete else -trial.last_epoch, trial.costs[0]
