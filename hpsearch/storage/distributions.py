"""Our dimensions as Optuna's distributions, which is how they are stored."""

from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from hpsearch.config.dimensions import Choice, Dimension, Range


def distribution_of(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(dimension.values)
    if dimension.is_integer:
        return IntDistribution(
            int(dimension.min), int(dimension.last), dimension.log, int(dimension.step or 1)
        )
    return FloatDistribution(dimension.min, dimension.last, dimension.log, dimension.step)


def dimension_of(distribution: Any) -> Dimension:
    if isinstance(distribution, CategoricalDistribution):
        return Choice(distribution.choices)
    is_plain = isinstance(distribution, IntDistribution) and distribution.step == 1
    return Range(
        distribution.low, distribution.high, distribution.log, None if is_plain else distribution.step
    )
