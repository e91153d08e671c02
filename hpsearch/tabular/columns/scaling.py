"""Fits the scalings of measures and of a regression label."""

from collections.abc import Callable, Collection
from statistics import NormalDist
from typing import Any

import numpy as np
from pydantic import BaseModel

from hpsearch.base.objective import Array

MAX_KNOTS = 64
STEADY = "steady"
"""The robust scaling, without the measures that only tell the date. See `data/clocks.py`."""
_SAMPLE = 100_000  # enough to place any quantile within a few tenths of a percent
_TINY, _HUGE = 1e-30, 1e38

Fits = dict[str, tuple[Any, Any]]
"""One measure's center and spread, or knots and levels, by the name of the scaling."""


class AffineScaling(BaseModel, frozen=True):
    """(measure - center) / spread, then the soft clip. A measure with a spread of 0 becomes 0."""

    center: tuple[float, ...]
    spread: tuple[float, ...]


class QuantileScaling(BaseModel, frozen=True):
    """For each measure, linear interpolation from strictly rising knots to levels, flat past the ends."""

    knots: tuple[tuple[float, ...], ...]
    levels: tuple[tuple[float, ...], ...]


def fit_measure(measure: Array, names: Collection[str]) -> Fits:
    return {name: _FITTERS[name](measure) for name in names}


def gather_scalings(fits: list[Fits], names: Collection[str]) -> dict[str, AffineScaling | QuantileScaling]:
    scalings: dict[str, AffineScaling | QuantileScaling] = {}
    for name in sorted(names):
        first, second = (tuple(fit[name][index] for fit in fits) for index in (0, 1))
        if name == "quantile":
            scalings[name] = QuantileScaling(knots=first, levels=second)
        else:
            scalings[name] = AffineScaling(center=first, spread=second)
    return scalings


def fit_label(labels: Array) -> tuple[float, float]:
    """The mean and deviation once the outer half percent at each end is pulled in."""
    ordered = _ordered(some_of(labels))
    margin = max(len(ordered) // 200, 1) if len(ordered) >= 20 else 0
    low, high = ordered[margin], ordered[-1 - margin]
    first, third = np.quantile(ordered, [0.25, 0.75])
    if third > first:
        low, high = max(low, first - 20 * (third - first)), min(high, third + 20 * (third - first))
    return _standard(np.clip(ordered, low, high) if high > low else labels)


def some_of(values: Array) -> Array:
    """All of them, or a seeded sample of very many."""
    if len(values) <= _SAMPLE:
        return values
    return values.take(np.sort(np.random.default_rng(0).integers(len(values), size=_SAMPLE)))


def is_sparse(sample: Array) -> bool:
    """Whether so few values are known and unusual that a sample says little about them."""
    known = sample[np.isfinite(sample)]
    return not len(known) or bool(np.count_nonzero(known != np.median(known[:1001])) < 1000)


def _standard(measure: Array) -> tuple[float, float]:
    known = measure[np.isfinite(measure)].astype(np.float64)
    return _usable(known.mean(), known.std()) if len(known) else (0.0, 1.0)


def _robust(measure: Array) -> tuple[float, float]:
    ordered = _ordered(measure)
    first, median, third = (ordered[int(share * (len(ordered) - 1) + 0.5)] for share in (0.25, 0.5, 0.75))
    if third > first:
        return _usable(median, third - first)
    # Most values are the same one, so the scale is how far the others typically lie from it.
    others = measure[np.isfinite(measure) & (measure != median)].astype(np.float64)
    return _usable(median, np.median(np.abs(others - median)) if len(others) else 0)


def _quantile(measure: Array) -> tuple[tuple[float, ...], tuple[float, ...]]:
    ordered = _ordered(measure)
    knots = np.unique(ordered)
    if len(knots) > MAX_KNOTS:
        knots = np.unique(ordered[np.linspace(0, len(ordered) - 1, MAX_KNOTS).round().astype(int)])
    if len(knots) == 1:
        only = float(knots[0])
        return (only, float(np.float32(only + max(abs(only) / 1024, 1)))), (0.0, 0.0)
    # A tied value stands at the middle of its ranks.
    shares = (ordered.searchsorted(knots, "left") + ordered.searchsorted(knots, "right")) / (2 * len(ordered))
    levels = (NormalDist().inv_cdf(share) for share in np.clip(shares, 1e-3, 1 - 1e-3))
    return tuple(knots.tolist()), tuple(levels)


def _ordered(measure: Array) -> Array:
    """The known values in order. Never empty."""
    known = np.sort(measure[np.isfinite(measure)]).astype(np.float64)
    return known if len(known) else np.zeros(1)


def _usable(center: float, spread: float) -> tuple[float, float]:
    """As float32, which is what every model computes in."""
    return float(np.float32(center)), float(np.float32(min(spread, _HUGE))) if spread > _TINY else 1.0


_FITTERS: dict[str, Callable[[Array], tuple[Any, Any]]] = {
    "standard": _standard,
    "robust": _robust,
    STEADY: _robust,
    "quantile": _quantile,
}
