"""The Gaussian process for the studies on which it was measured to win, and TPE for the rest."""

from collections.abc import Mapping, Sequence

from hpsearch.config.dimensions import Dimension, Suggest
from hpsearch.search.samplers.gp import MOST_MODELLED, Gp
from hpsearch.search.samplers.tpe import Tpe, TpeOptions
from hpsearch.storage.observation import Observation

MOST_PARAMETERS = 40


class Auto(Gp):
    def propose(
        self, number: int, seed: int, trials: Sequence[Observation], dimensions: Mapping[str, Dimension]
    ) -> Suggest:
        if self.objectives == 1 and self.results <= MOST_MODELLED and len(dimensions) <= MOST_PARAMETERS:
            return super().propose(number, seed, trials, dimensions)
        tpe = Tpe(TpeOptions(name="tpe"), self.space, self.seed, self.objectives)
        return tpe.propose(number, seed, trials, dimensions)
