"""Sources whose cells already have types: frames and JSON."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from hpsearch.base.errors import InputError
from hpsearch.tabular.data.readers.part import TablePart, check_width, clean_name, make_part


def frame_blocks(name: str, frame: Any, cells: int | None) -> Iterator[TablePart]:
    """Of about so many cells each, or else one of all the rows."""
    is_lazy = isinstance(frame, pl.LazyFrame)
    check_width(name, width := len(frame.collect_schema() if is_lazy else frame.columns))
    if not (is_lazy or isinstance(frame, pl.DataFrame) or hasattr(frame, "iloc")):
        raise InputError(f"{name}: expected a pandas or Polars frame, got {type(frame).__module__}.")
    step = cells // max(width, 1) + 1 if cells else sys.maxsize
    if is_lazy:
        slices = frame.collect_batches(chunk_size=step) if cells else [frame.collect()]
    elif len(frame) <= step:
        slices = [frame]
    else:
        slices = (getattr(frame, "iloc", frame)[at : at + step] for at in range(0, len(frame), step))
    for rows in slices:
        is_polars = isinstance(rows, pl.DataFrame)
        columns = rows.get_columns() if is_polars else [_from_pandas(cells) for _, cells in rows.items()]
        yield typed_part(name, [str(column) for column in rows.columns], columns)


def read_json(name: str, content: bytes, first_line: int = 1) -> TablePart:
    """JSON Lines, or one array of objects. Polars and PyArrow refuse or alter a key of mixed types."""
    columns: dict[str, list[Any]] = {}
    rows: list[int] = []
    for number, record in _records(name, content.decode(), first_line):
        if not isinstance(record, dict):
            raise InputError(f"{name}: row {number} is not a JSON object.")
        for key, value in _flattened(record):
            cells = columns.setdefault(key, [])
            if len(cells) != len(rows):
                cells[:] = (cells + [None] * (len(rows) - len(cells)))[: len(rows)]
            cells.append(value)
        check_width(name, len(columns))
        rows.append(number)
    series = (from_objects(cells + [None] * (len(rows) - len(cells))) for cells in columns.values())
    return replace(make_part(name, list(columns), series, np.array(rows, np.int64)), is_sparse=True)


def typed_part(name: str, header: Sequence[str], columns: Sequence[pl.Series]) -> TablePart:
    flat = [
        each for own, cells in zip(header, columns, strict=True) for each in _fields(own, cells.alias(""))
    ]
    rows = range(1, len(columns[0]) + 1 if columns else 1)
    part = make_part(name, [own for own, _ in flat], [_plain(cells) for _, cells in flat], rows)
    originals = {clean_name(own): cells for own, cells in reversed(flat) if cells.dtype != pl.Object}
    return replace(part, originals=originals)


def from_objects(cells: Sequence[Any]) -> pl.Series:
    """Numbers if every cell is one, and otherwise text."""
    kinds = set(map(type, cells)) - {type(None)}
    if any(issubclass(kind, list | tuple | dict | bytes | memoryview | np.ndarray) for kind in kinds):
        return pl.Series([b""], dtype=pl.Binary).new_from_index(0, len(cells))
    try:
        if kinds == {int}:
            return pl.Series(cells, dtype=pl.Int64)
        if kinds and kinds <= {int, float, Decimal}:
            return pl.Series([None if cell is None else float(cell) for cell in cells], dtype=pl.Float64)
        if kinds == {str}:
            return pl.Series(cells, dtype=pl.String)
    except (OverflowError, TypeError, ValueError):
        pass  # integers too long for 64 bits, or broken Unicode
    return pl.Series([_as_text(cell) for cell in cells], dtype=pl.String)


def _as_text(cell: Any) -> str | None:
    if cell is None or cell != cell:
        return None
    if isinstance(cell, timedelta):
        return str(cell.total_seconds())
    return (
        str(cell).lower()
        if isinstance(cell, bool | np.bool_)
        else str(cell).encode(errors="replace").decode()
    )


def _from_pandas(cells: Any) -> pl.Series:
    """Without PyArrow, which Polars' own conversion needs."""
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iufb":
        return pl.Series(np.ascontiguousarray(cells.to_numpy()))
    if cells.dtype.kind == "M":
        return pl.Series(cells.to_numpy("datetime64[us]"))
    return from_objects(
        [None if gone else cell for cell, gone in zip(cells.tolist(), cells.isna(), strict=True)]
    )


def _fields(name: str, cells: pl.Series) -> Iterator[tuple[str, pl.Series]]:
    if isinstance(cells.dtype, pl.Struct):
        for field in cells.struct.unnest().get_columns():
            yield from _fields(f"{name}.{field.name}", field.alias(""))
    else:
        yield name, cells


def _plain(cells: pl.Series) -> pl.Series:
    kind = cells.dtype
    if kind in (pl.Boolean, pl.Categorical, pl.Enum, pl.Null, pl.Time):
        return cells.cast(pl.String)
    if kind in (pl.Date, pl.Datetime):
        return cells.dt.epoch("us").cast(pl.Datetime("us"))
    if kind == pl.Duration:
        return cells.dt.total_microseconds() / 1e6
    if kind == pl.Object:
        return from_objects(cells.to_list())
    return cells.cast(pl.Float64) if kind == pl.Decimal else cells


def _records(name: str, text: str, line: int) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder()
    position, counted_to = 0, 0
    while True:
        while text[position : position + 1].isspace():
            position += 1
        if position >= len(text):
            return
        line, counted_to = line + text.count("\n", counted_to, position), position
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", "it is too long or too deeply nested")
            raise InputError(
                f"{name}: line {line} starts a value that is not valid JSON: {problem}."
            ) from None
        yield from enumerate(value, 1) if isinstance(value, list) and line == 1 else [(line, value)]


def _flattened(record: dict[str, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and depth < 8:
            yield from _flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, value
