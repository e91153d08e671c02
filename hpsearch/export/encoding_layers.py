"""The fitted encoding (see `data/encoding.py`) as Keras layers, from raw columns."""

import math
from typing import Any

import numpy as np
from keras import layers, ops

from hpsearch.data.encoding import CLIP, TICK_SECONDS, AffineScaling, Encoding, Feature, QuantileScaling

Tensor = Any

_LARGEST = float(np.finfo(np.float32).max)
_FAR = 1e15  # past this the soft clip is flat, and float32 could not hold the square


class EncodedColumns:
    """Builds each lookup and each scaling once, however many networks use it."""

    def __init__(self, columns: dict[str, Tensor], encoding: Encoding) -> None:
        self._encoding = encoding
        self._inputs: dict[str, Tensor] = {}
        self._numbers: dict[str, Tensor] = {}
        if encoding.categorical:
            indices = [_index(columns[feature.column], feature) for feature in encoding.categorical]
            self._inputs["categories"] = _as_matrix(indices)
        measures, known, self._flags = [], [], []
        for feature in encoding.measured:
            own, is_known = _measures(columns[feature.column], feature)
            measures += own
            known += [is_known] * len(own)
            self._flags += [ops.subtract(1.0, is_known)] if feature.flags_missing else []
        if measures:
            self._measures, self._known = _as_matrix(measures), _as_matrix(known)

    def network_inputs(self, scaling: str) -> dict[str, Tensor]:
        if not self._encoding.measured:
            return self._inputs
        if scaling not in self._numbers:
            scaled = ops.multiply(_scale(self._measures, self._encoding.scalings[scaling]), self._known)
            with_flags = ops.concatenate([scaled, _as_matrix(self._flags)], 1) if self._flags else scaled
            self._numbers[scaling] = with_flags
        return self._inputs | {"numbers": self._numbers[scaling]}


def unused_token(words: Any) -> str:
    """An out-of-vocabulary token for StringLookup, which refuses one that is also a word."""
    token = "[UNK]"
    while token in words:
        token += "_"
    return token


def _as_matrix(vectors: list[Tensor]) -> Tensor:
    return ops.stack(vectors, axis=1)


def _index(text: Tensor, feature: Feature) -> Tensor:
    """1 + the position in the vocabulary, or 0."""
    indices = {word: index + 1 for index, word in enumerate(feature.vocabulary)}
    aliases = {alias: indices[word] for alias, word in feature.aliases.items() if alias not in indices}
    words = [*indices, *aliases]
    lookup = layers.StringLookup(vocabulary=words, oov_token=unused_token(words), name=f"lookup-{text.name}")
    # LiteRT loses the rank of a lookup, and then takes a batch of one row for a scalar.
    found = ops.cast(ops.reshape(lookup(text), (-1,)), "int32")
    if not aliases:
        return found
    return ops.take(np.array([0, *indices.values(), *aliases.values()], np.int32), found, axis=0)


def _measures(column: Tensor, feature: Feature) -> tuple[list[Tensor], Tensor]:
    """The feature's measures, all finite, and 1.0 where the value is known."""
    if feature.kind == "ordinal":
        index = ops.cast(_index(column, feature), "float32")
        return [ops.subtract(index, 1.0)], ops.minimum(index, 1.0)
    is_known = ops.less_equal(ops.abs(column), _LARGEST)  # false for NaN, in every runtime
    value = ops.where(is_known, column, 0.0)
    measures = [value]
    if feature.kind == "datetime":
        measures = [ticks := ops.floor(ops.multiply(value, 1 / TICK_SECONDS))]
        for period in map(float, feature.periods):
            phase = ops.subtract(ticks, ops.multiply(ops.floor(ops.divide(ticks, period)), period))
            angle = ops.multiply(phase, 2 * math.pi / period)
            measures += [ops.sin(angle), ops.cos(angle)]
    return measures, ops.cast(is_known, "float32")


def _scale(measures: Tensor, scaling: AffineScaling | QuantileScaling) -> Tensor:
    if isinstance(scaling, QuantileScaling):
        return _interpolate(measures, scaling)
    center, spread = np.array([scaling.center, scaling.spread], np.float32)
    z = ops.clip(ops.divide(ops.subtract(measures, center), spread), -_FAR, _FAR)
    return ops.multiply(z, ops.rsqrt(ops.add(ops.multiply(ops.square(z), 1 / CLIP**2), 1.0)))


def _interpolate(measures: Tensor, scaling: QuantileScaling) -> Tensor:
    """The first level, plus each segment's rise times the share of it that lies below the value."""
    shape = (len(scaling.knots), max(map(len, scaling.knots)) - 1)
    starts, widths, rises = (
        np.zeros(shape, np.float32),
        np.ones(shape, np.float32),
        np.zeros(shape, np.float32),
    )
    for row, (knots, levels) in enumerate(zip(scaling.knots, scaling.levels, strict=True)):
        used = slice(len(knots) - 1)
        starts[row, used], widths[row, used], rises[row, used] = knots[:-1], np.diff(knots), np.diff(levels)
    below = ops.clip(ops.divide(ops.subtract(ops.expand_dims(measures, -1), starts), widths), 0.0, 1.0)
    first = np.array([levels[0] for levels in scaling.levels], np.float32)
    return ops.add(ops.sum(ops.multiply(below, rises), axis=-1), first)
