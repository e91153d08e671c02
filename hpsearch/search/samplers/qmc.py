"""Quasi-random draws. Optuna's QMC sampler covers only the parameters that its first trial had."""

import warnings
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from hpsearch.base.trial import Scalar
from hpsearch.config.dimensions import Dimension, Suggest
from hpsearch.config.study import Method
from hpsearch.search.samplers.base import Sampler
from hpsearch.storage.observation import Observation

_AXES_DEFINED_BY_RUN = 64
"""The sequence must be chosen before the parameters are known. Any past these are drawn at random."""


class QmcOptions(Method):
    qmc_type: Literal["sobol", "halton"] = "sobol"
    """The sequence."""
    scramble: bool = True
    """Whether the seed scrambles the sequence."""


class Qmc(Sampler):
    Options = QmcOptions
    options: QmcOptions

    def is_ready(self) -> bool:
        return bool(self.dimensions) or self.defined_by_run

    def propose(
        self, number: int, seed: int, trials: Sequence[Observation], dimensions: Mapping[str, Dimension]
    ) -> Suggest:
        engine = self._engine if number >= self._engine.num_generated else self._engine.reset()
        with warnings.catch_warnings(action="ignore"):  # Sobol asks for a power of two.
            ahead = number - engine.num_generated
            point = (engine.fast_forward(ahead) if ahead else engine).random(1)[0].tolist()

        def suggest(name: str, dimension: Dimension) -> Scalar:
            self.dimensions.setdefault(name, dimension)
            if (axis := list(self.dimensions).index(name)) < len(point):
                return dimension.at_quantile(point[axis])
            return dimension.at_quantile(
                np.random.default_rng([seed, number, zlib.crc32(name.encode())]).random()
            )

        return suggest

    @cached_property
    def _engine(self) -> Any:
        from scipy.stats import qmc

        sequence = qmc.Sobol if self.options.qmc_type == "sobol" else qmc.Halton
        axes = _AXES_DEFINED_BY_RUN if self.defined_by_run else len(self.dimensions)
        return sequence(axes, scramble=self.options.scramble, seed=self.seed)
