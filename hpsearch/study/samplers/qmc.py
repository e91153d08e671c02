"""Quasi-random draws. Optuna's QMC sampler covers only the parameters that its first trial had."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Literal

from hpsearch.spec.dimensions import Dimension, Suggest
from hpsearch.spec.study import Method
from hpsearch.study.observation import Observation
from hpsearch.study.samplers.base import Sampler


class QmcOptions(Method):
    qmc_type: Literal["sobol", "halton"] = "sobol"
    """The sequence."""
    scramble: bool = True
    """Whether the seed scrambles the sequence."""


class Qmc(Sampler):
    Options = QmcOptions
    options: QmcOptions

    def is_ready(self) -> bool:
        return bool(self.dimensions)

    def propose(
        self, number: int, seed: int, trials: Sequence[Observation], dimensions: Mapping[str, Dimension]
    ) -> Suggest:
        from scipy.stats import qmc

        sequence = qmc.Sobol if self.options.qmc_type == "sobol" else qmc.Halton
        engine = sequence(len(dimensions), scramble=self.options.scramble, seed=seed)
        with warnings.catch_warnings(action="ignore"):  # Sobol asks for a power of two.
            point = (engine.fast_forward(number) if number else engine).random(1)[0].tolist()
        quantiles = dict(zip(dimensions, point, strict=True))
        return lambda name, dimension: dimension.at_quantile(quantiles[name])
