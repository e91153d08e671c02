"""NSGA-II (Deb et al., 2002) in its steady-state form: each result joins the population as it comes.

Optuna's works in whole generations, which it tracks by reading every trial at every draw.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from hpsearch.base.trial import Scalar
from hpsearch.config.dimensions import Dimension, Suggest
from hpsearch.config.section import Whole
from hpsearch.config.study import Method
from hpsearch.search.samplers.base import Sampler
from hpsearch.storage.observation import Observation

_CROSSOVER_INDEX, _MUTATION_INDEX = 5, 5
"""Lower than the paper's 20, which suits tens of thousands of evaluations: these children stray further."""


class Nsga2Options(Method):
    population_size: Annotated[Whole, Field(ge=2, le=500)] = 20
    """How many trials can be parents. As many are drawn at random first."""


class Nsga2(Sampler):
    Options, learns = Nsga2Options, True
    options: Nsga2Options

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.elite_size = self.options.population_size

    def is_ready(self) -> bool:
        return self.results >= self.options.population_size and len(self.elite) >= 2

    def propose(
        self, number: int, seed: int, trials: Sequence[Observation], dimensions: Mapping[str, Dimension]
    ) -> Suggest:
        random, params = np.random.default_rng(seed), {each.number: each.params for each in trials}
        # The elite is in order, so the lower of two indices wins its tournament.
        first, second = random.integers(len(self.elite), size=(2, 2)).min(axis=1)
        parents = [params[self.elite[index].number] for index in (first, second)]
        mutation = 1 / max(2, len(parents[0]))

        def suggest(name: str, dimension: Dimension) -> Scalar:
            genes = [each[name] for each in parents if name in each and name in dimensions]
            mutates = random.random() < mutation
            if not genes or (mutates and not dimension.is_ordered):
                return dimension.at_quantile(random.random())
            if not dimension.is_ordered:
                return genes[random.integers(len(genes))]
            place = _crossed(dimension.quantile_of(genes[0]), dimension.quantile_of(genes[-1]), random)
            if mutates:
                step = max(1 - random.random() ** (1 / (_MUTATION_INDEX + 1)), 1 / (dimension.size or np.inf))
                place += step * random.choice((-1, 1))
            return dimension.at_quantile(float(np.clip(place, 0, 1)))

        return suggest


def _crossed(one: float, other: float, random: np.random.Generator) -> float:
    """Half the time the first parent's value. Otherwise simulated binary crossover: near either parent's."""
    if random.random() < 0.5:
        return one
    chance = random.random()
    spread = (2 * chance if chance < 0.5 else 0.5 / (1 - chance)) ** (1 / (_CROSSOVER_INDEX + 1))
    return float((one + other + random.choice((-1, 1)) * spread * (one - other)) / 2)
