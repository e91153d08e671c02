"""Applies a fitted encoding, a block of rows at a time. `encoding.py` defines the steps."""

from collections.abc import Iterator, Mapping

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.scaling import AffineScaling, QuantileScaling
from hpsearch.tabular.columns.values import Values
from hpsearch.tabular.data.encoding import CLIP, FAR, Encoding

_BLOCK_CELLS = 1 << 17  # small enough to stay in the processor's cache through every step


def encode_inputs(inputs: Mapping[str, Array], encoding: Encoding, scaling: str) -> tuple[Array, Array]:
    """The `numbers` and `categories` of raw serving inputs."""
    columns = {
        each.column: np.asarray(inputs[each.column], object if each.is_text else np.float32)
        for each in encoding.features
    }
    return (
        np.concatenate(list(number_blocks(columns, encoding, scaling))),
        category_indices(columns, encoding),
    )


def number_blocks(columns: Mapping[str, Values], encoding: Encoding, scaling: str) -> Iterator[Array]:
    sources = [(feature, feature.floats(columns[feature.column])) for feature in encoding.measured]
    count = encoding.measure_count
    for rows in _blocks(columns, encoding.number_count):
        # One row per measure, so that every step runs over contiguous memory.
        block = np.empty((encoding.number_count, rows.stop - rows.start), np.float32)
        measure, flag = 0, count
        for feature, values in sources:
            for part in feature.measures(values[rows]):
                block[measure] = part
                measure += 1
            if feature.flags_missing:
                block[flag] = ~np.isfinite(values[rows])
                flag += 1
        _scale(block[:count], encoding.scalings[scaling])
        yield np.ascontiguousarray(block.T)


def category_indices(columns: Mapping[str, Values], encoding: Encoding) -> Array:
    none = np.empty((len(next(iter(columns.values()))), 0), np.int32)
    return np.hstack([none, *(feature.indices(columns[feature.column]) for feature in encoding.categorical)])


def _scale(block: Array, scaling: AffineScaling | QuantileScaling) -> None:
    missing = ~np.isfinite(block)
    if isinstance(scaling, QuantileScaling):
        for measure, knots, levels in zip(block, scaling.knots, scaling.levels, strict=True):
            measure[:] = np.interp(measure, knots, levels)
    else:
        with np.errstate(over="ignore"):
            block -= np.array(scaling.center, np.float32)[:, None]
            block /= np.array([each or 1 for each in scaling.spread], np.float32)[:, None]
        block[np.equal(scaling.spread, 0)] = 0
        np.clip(block, -FAR, FAR, out=block)
        divisor = np.square(block)
        divisor *= 1 / CLIP**2
        divisor += 1
        block /= np.sqrt(divisor, out=divisor)
    np.copyto(block, 0, where=missing)


def _blocks(columns: Mapping[str, Values], width: int) -> Iterator[slice]:
    rows = len(next(iter(columns.values())))
    step = max(_BLOCK_CELLS // max(width, 1), 1024)
    return (slice(start, min(start + step, rows)) for start in range(0, max(rows, 1), step))
