"""The Gaussian process, but TPE for several objectives and for very many parameters."""

from collections.abc import Mapping, Sequence

from hpsearch.config.dimensions import Dimension, Suggest
from hpsearch.search.samplers.gp import Gp
from hpsearch.search.samplers.tpe import Tpe, TpeOptions
from hpsearch.storage.observation import Observation

MOST_PARAMETERS = 40


class Auto(Gp):
    def propose(
        self, number: int, seed: int, trials: Sequence[Observation], dimensions: Mapping[str, Dimension]
    ) -> Suggest:
        suits_gp = self.objectives == 1 and all(len(each.params) <= MOST_PARAMETERS for each in trials)
        if suits_gp or self.results < self.options.n_startup_trials:
            return super().propose(number, seed, trials, dimensions)
        tpe = Tpe(TpeOptions(name="tpe"), self.space, self.seed, self.objectives)
        return tpe.propose(number, seed, trials, dimensions)
