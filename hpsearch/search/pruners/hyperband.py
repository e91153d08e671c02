"""Successive halving in brackets, which start at different rungs."""

import math
import zlib
from bisect import bisect_right
from itertools import accumulate
from typing import Any, Self

from pydantic import model_validator

from hpsearch.base.errors import SettingError
from hpsearch.config.study import Positive
from hpsearch.search.pruners.asha import Asha, AshaOptions


class HyperbandOptions(AshaOptions):
    max_resource: Positive | None = None
    """The epochs of a full trial. Default: training.epochs."""

    @model_validator(mode="after")
    def _check_resources(self) -> Self:
        if self.max_resource is not None and self.max_resource < self.min_resource:
            raise SettingError(("max_resource",), f"it is below min_resource, {self.min_resource}.")
        return self


class Hyperband(Asha):
    Options = HyperbandOptions
    options: HyperbandOptions

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        count = max(1, sum(epoch <= (self.options.max_resource or self.epochs) for epoch in self._rungs))
        shares = (
            math.ceil(count * self.options.reduction_factor**s / (s + 1)) for s in reversed(range(count))
        )
        self._bounds = list(accumulate(shares))

    def bracket(self, origin: int) -> int:
        # Optuna hashes the study's name here, so that renaming a study changes its results.
        return bisect_right(self._bounds, zlib.crc32(f"{self.seed}_{origin}".encode()) % self._bounds[-1])
