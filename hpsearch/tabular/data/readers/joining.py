"""Several parts as one series of rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import polars as pl

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.spellings import as_text
from hpsearch.tabular.data.readers.part import TablePart


def joined(blocks: Iterable[TablePart]) -> list[TablePart]:
    """One part for each run of blocks with one name."""
    return [_join(list(run)) for _, run in groupby(blocks, lambda block: block.name)]


def with_columns(block: TablePart, names: Iterable[str]) -> TablePart:
    """Just these. A block of JSON lacks the keys that none of its rows has, and there they are empty."""
    empty = pl.Series([None], dtype=pl.String).new_from_index(0, len(block))
    return replace(block, columns={name: block.columns.get(name, empty) for name in names})


def place(parts: Iterable[TablePart], row: int) -> str:
    for part in parts:
        if row < len(part):
            return part.place(row)
        row -= len(part)
    raise IndexError(row)


def keeping(parts: list[TablePart], kept: Array) -> list[TablePart]:
    """`kept` has an entry for each row of all the parts."""
    masks = np.split(kept, np.cumsum([len(part) for part in parts])[:-1])
    return [part.keeping(mask) for part, mask in zip(parts, masks, strict=True)]


def _join(blocks: list[TablePart]) -> TablePart:
    names = dict.fromkeys(name for block in blocks for name in block.columns)
    blocks = [with_columns(block, names) for block in blocks]
    spans = [block.rows for block in blocks]
    ranges = [span for span in spans if isinstance(span, range)]
    is_unbroken = len(ranges) == len(spans) and ranges[-1].stop - ranges[0].start == sum(map(len, ranges))
    return replace(
        blocks[0],
        columns={name: _of_one_type([block.columns[name] for block in blocks]) for name in names},
        rows=range(ranges[0].start, ranges[-1].stop)
        if is_unbroken
        else np.concatenate([np.arange(s.start, s.stop) if isinstance(s, range) else s for s in spans]),
        notes=tuple(dict.fromkeys(note for block in blocks for note in block.notes)),
    )


def _of_one_type(pieces: Sequence[pl.Series]) -> pl.Series:
    kinds = {piece.dtype for piece in pieces if piece.count()} or {pieces[0].dtype}
    if any(not kind.is_numeric() and kind not in (pl.String, pl.Datetime) for kind in kinds):
        return pl.Series([b""], dtype=pl.Binary).new_from_index(0, sum(map(len, pieces)))
    if len(kinds) > 1 and not all(kind.is_numeric() for kind in kinds):
        return pl.concat([as_text(piece) for piece in pieces], rechunk=True)
    kind = kinds.pop() if len(kinds) == 1 else pl.Float64()
    return pl.concat([piece.cast(kind, strict=False) for piece in pieces], rechunk=True)
