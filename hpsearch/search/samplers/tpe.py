"""Optuna's Tree-structured Parzen Estimator."""

from collections.abc import Mapping, Sequence

from hpsearch.config.dimensions import Dimension, Suggest
from hpsearch.config.study import Count, Method, Positive
from hpsearch.search.samplers.base import Sampler
from hpsearch.storage.observation import Observation


class TpeOptions(Method):
    n_startup_trials: Count = 10
    """Random trials before it starts to model the results."""
    n_ei_candidates: Positive = 24
    """Candidates compared for each draw."""
    multivariate: bool = True
    """Whether to model the parameters together."""


class Tpe(Sampler):
    Options, learns = TpeOptions, True
    options: TpeOptions

    def is_ready(self) -> bool:
        return self.results >= self.options.n_startup_trials

    def propose(
        self, number: int, seed: int, trials: Sequence[Observation], dimensions: Mapping[str, Dimension]
    ) -> Suggest:
        from optuna.samplers import TPESampler  # here, so that `hpsearch check` does without Optuna

        from hpsearch.search.samplers.optuna_bridge import suggester

        sampler = TPESampler(
            seed=seed,
            n_startup_trials=0,
            n_ei_candidates=self.options.n_ei_candidates,
            multivariate=self.options.multivariate,
        )
        return suggester(sampler, trials, dimensions, self.objectives)
