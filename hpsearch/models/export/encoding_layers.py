"""The fitted encoding (see `data/encoding.py`) as Keras layers, from raw columns."""

from collections.abc import Callable
from itertools import chain, count, islice

import numpy as np
from keras import ops

from hpsearch.tabular.columns.base import ColumnKind, Tensors, picked, side_by_side
from hpsearch.tabular.columns.registry import sharing
from hpsearch.tabular.columns.scaling import AffineScaling, QuantileScaling
from hpsearch.tabular.data.encoding import CLIP, FAR, Encoding
from hpsearch.tabular.metrics import Tensor


class EncodedColumns:
    """Builds each lookup and each scaling once, however many networks use it."""

    def __init__(self, columns: Tensors, encoding: Encoding) -> None:
        self._encoding = encoding
        self._inputs: Tensors = {}
        self._numbers: Tensors = {}
        if groups := sharing(encoding.categorical, "index_layers"):
            indices = side_by_side([group[0].index_layers(group, columns) for group in groups])
            order = _in_order(groups, encoding.categorical, lambda each: each.index_count)
            self._inputs["categories"] = picked(indices, order)
        if groups := sharing(features := encoding.measured, "measure_layers"):
            blocks = [group[0].measure_layers(group, columns) for group in groups]
            values, known = (side_by_side(list(matrices)) for matrices in zip(*blocks, strict=True))
            self._measures = picked(values, _in_order(groups, features, lambda each: len(each.measure_names)))
            places = list(zip(features, _in_order(groups, features, lambda _: 1), strict=True))
            self._known = picked(known, [at for each, at in places for _ in each.measure_names])
            flagged = [at for each, at in places if each.flags_missing]
            self._flags = ops.subtract(1.0, picked(known, flagged)) if flagged else None

    def network_inputs(self, scaling: str) -> dict[str, Tensor]:
        if not self._encoding.measured:
            return self._inputs
        if scaling not in self._numbers:
            scaled = ops.multiply(_scale(self._measures, self._encoding.scalings[scaling]), self._known)
            self._numbers[scaling] = scaled if self._flags is None else side_by_side([scaled, self._flags])
        return self._inputs | {"numbers": self._numbers[scaling]}


def _in_order(
    groups: list[list[ColumnKind]], features: list[ColumnKind], width: Callable[[ColumnKind], int]
) -> list[int]:
    """The places of the features' entries in a matrix that holds them group by group."""
    counter = count()
    places = {each.column: list(islice(counter, width(each))) for each in chain(*groups)}
    return [place for each in features for place in places[each.column]]


def _scale(measures: Tensor, scaling: AffineScaling | QuantileScaling) -> Tensor:
    if isinstance(scaling, QuantileScaling):
        return _interpolate(measures, scaling)
    center, spread = np.array([scaling.center, scaling.spread], np.float32)
    z = ops.clip(ops.divide(ops.subtract(measures, center), spread + (spread == 0)), -FAR, FAR)
    z = z if spread.all() else ops.multiply(z, np.sign(spread))
    return ops.multiply(z, ops.rsqrt(ops.add(ops.multiply(ops.square(z), 1 / CLIP**2), 1.0)))


def _interpolate(measures: Tensor, scaling: QuantileScaling) -> Tensor:
    """The first level, plus each segment's rise times the share of it that lies below the value."""
    shape = (len(scaling.knots), max(map(len, scaling.knots)) - 1)
    starts, widths, rises = (np.full(shape, fill, np.float32) for fill in (0, 1, 0))
    for row, (knots, levels) in enumerate(zip(scaling.knots, scaling.levels, strict=True)):
        used = slice(len(knots) - 1)
        starts[row, used], widths[row, used], rises[row, used] = knots[:-1], np.diff(knots), np.diff(levels)
    below = ops.clip(ops.divide(ops.subtract(ops.expand_dims(measures, -1), starts), widths), 0.0, 1.0)
    first = np.array([levels[0] for levels in scaling.levels], np.float32)
    return ops.add(ops.sum(ops.multiply(below, rises), axis=-1), first)
