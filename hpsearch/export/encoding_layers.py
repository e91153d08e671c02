"""The fitted encoding (see `data/encoding.py`) as Keras layers, from raw columns."""

import math
from itertools import chain, count, islice

import numpy as np
from keras import layers, ops

from hpsearch.columns.scaling import AffineScaling, QuantileScaling
from hpsearch.columns.spellings import unused_token
from hpsearch.data.encoding import CLIP, TICK_SECONDS, Encoding, Feature
from hpsearch.metrics import Array, Tensor

_LARGEST = float(np.finfo(np.float32).max)
_FAR = 1e15  # past this the soft clip is flat, and float32 could not hold the square


class EncodedColumns:
    """Builds each lookup and each scaling once, however many networks use it.

    The columns of a kind go through each step together, as one matrix: to build or load a model takes
    Keras a time that grows with its operations times its inputs.
    """

    def __init__(self, columns: dict[str, Tensor], encoding: Encoding) -> None:
        self._encoding = encoding
        self._inputs: dict[str, Tensor] = {}
        self._numbers: dict[str, Tensor] = {}
        if encoding.categorical:
            self._inputs["categories"] = _indices(columns, encoding.categorical)
        if encoding.measured:
            self._measures, self._known, self._flags = _measures(columns, encoding.measured)

    def network_inputs(self, scaling: str) -> dict[str, Tensor]:
        if not self._encoding.measured:
            return self._inputs
        if scaling not in self._numbers:
            scaled = ops.multiply(_scale(self._measures, self._encoding.scalings[scaling]), self._known)
            self._numbers[scaling] = scaled if self._flags is None else _joined([scaled, self._flags])
        return self._inputs | {"numbers": self._numbers[scaling]}


def _joined(matrices: list[Tensor]) -> Tensor:
    return ops.concatenate(matrices, axis=1) if len(matrices) > 1 else matrices[0]


def _picked(matrix: Tensor, places: list[int]) -> Tensor:
    """The matrix's columns at these places."""
    if places == list(range(matrix.shape[1])):
        return matrix
    return ops.take(matrix, np.array(places, np.int32), axis=1)


def _indices(columns: dict[str, Tensor], features: list[Feature]) -> Tensor:
    """[rows, features]: 1 + the position in the vocabulary, or 0."""
    lookups, tables = [], []
    for feature in features:
        indices = {word: index + 1 for index, word in enumerate(feature.vocabulary)}
        indices |= {alias: indices[word] for alias, word in feature.aliases.items() if alias not in indices}
        text, token = columns[feature.column], unused_token(indices)
        lookup = layers.StringLookup(vocabulary=list(indices), oov_token=token, name=f"lookup-{text.name}")
        # LiteRT loses the rank of a lookup, and then takes a batch of one row for a scalar.
        lookups.append(ops.reshape(lookup(text), (-1,)))
        tables.append([0, *indices.values()])
    found = ops.cast(ops.stack(lookups, axis=1), "int32")
    if not any(feature.aliases for feature in features):
        return found
    starts = np.cumsum([0, *map(len, tables[:-1])], dtype=np.int32)
    return ops.take(np.concatenate(tables, dtype=np.int32), ops.add(found, starts), axis=0)


def _measures(columns: dict[str, Tensor], features: list[Feature]) -> tuple[Tensor, Tensor, Tensor | None]:
    """The measures, all finite; 1.0 for each that is known; and the missing flags, if there are any."""
    by_kind: dict[str, list[Feature]] = {}
    for feature in features:
        by_kind.setdefault(feature.kind, []).append(feature)
    blocks = [_values(columns, alike) for alike in by_kind.values()]
    values, known = (_joined(list(matrices)) for matrices in zip(*blocks, strict=True))
    place = {feature.column: at for at, feature in enumerate(chain(*by_kind.values()))}

    cycles = [(place[feature.column], period) for feature in features for period in feature.periods]
    if cycles:
        ticks = _picked(values, [at for at, _ in cycles])
        values = _joined([values, *_waves(ticks, np.array([period for _, period in cycles]))])
    order, sines = [], count(len(features))
    for feature in features:
        order.append(place[feature.column])
        for sine in islice(sines, len(feature.periods)):
            order += [sine, sine + len(cycles)]

    owners = [place[feature.column] for feature in features for _ in range(feature.measure_count)]
    flagged = [place[feature.column] for feature in features if feature.flags_missing]
    flags = ops.subtract(1.0, _picked(known, flagged)) if flagged else None
    return _picked(values, order), _picked(known, owners), flags


def _values(columns: dict[str, Tensor], features: list[Feature]) -> tuple[Tensor, Tensor]:
    """For features of one kind: each one's first measure, and 1.0 where it is known."""
    if features[0].kind == "ordinal":
        indices = ops.cast(_indices(columns, features), "float32")
        return ops.subtract(indices, 1.0), ops.minimum(indices, 1.0)
    raw = ops.stack([columns[feature.column] for feature in features], axis=1)
    is_known = ops.less_equal(ops.abs(raw), _LARGEST)  # false for NaN, in every runtime
    values = ops.where(is_known, raw, 0.0)
    if features[0].kind == "datetime":
        values = ops.floor(ops.multiply(values, 1 / TICK_SECONDS))
    return values, ops.cast(is_known, "float32")


def _waves(ticks: Tensor, periods: Array) -> tuple[Tensor, Tensor]:
    lengths, steps = periods.astype(np.float32), (2 * math.pi / periods).astype(np.float32)
    phases = ops.subtract(ticks, ops.multiply(ops.floor(ops.divide(ticks, lengths)), lengths))
    angles = ops.multiply(phases, steps)
    return ops.sin(angles), ops.cos(angles)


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
