"""Writes a table, whole or not at all: as Parquet, or as CSV that is safe to open in a spreadsheet."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from hpsearch.base.errors import InputError, quoted
from hpsearch.base.files import replacing_file
from hpsearch.base.objective import Array
from hpsearch.base.spreadsheet import Columns, write_rows

_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")


def write_frames(frames: Iterable[pl.DataFrame], path: Path | None) -> None:
    """One frame or more with the same columns, held one at a time. The name of `path` decides the format."""
    frames = iter(frames)
    first = next(frames)  # Most wrong input shows here, before any folder is made.
    frames = chain([first], frames)
    if path and path.suffix.lower() in _PARQUET_SUFFIXES:
        _write_parquet(frames, first.clear().cast({pl.Null: pl.String}), path)
    else:
        _write_csv(({each.name: _values(each) for each in frame} for frame in frames), path)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Gives the name to write under. That file takes the place of `path` if the block ends well."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            yield path
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing_file(target) as draft:
            yield draft
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.") from None


def _write_parquet(frames: Iterator[pl.DataFrame], no_rows: pl.DataFrame, path: Path) -> None:
    from pyarrow.parquet import ParquetWriter  # slow to import

    with (
        _replacing(path) as draft,
        draft.open("wb") as file,
        ParquetWriter(file, no_rows.to_arrow().schema, compression="zstd") as writer,
    ):
        for frame in frames:
            columns = [_as_type(each, no_rows.schema[each.name], path) for each in frame]
            writer.write_table(pl.DataFrame(columns).to_arrow())


def _as_type(column: pl.Series, kind: pl.DataType, path: Path) -> pl.Series:
    """A Parquet column has one type, and the first rows have set it."""
    if column.dtype in (kind, pl.Null):
        return column.cast(kind)
    with suppress(pl.exceptions.PolarsError):
        if (cast := column.cast(kind)).dtype == pl.String or cast.cast(column.dtype).equals(column):
            return cast
    raise InputError(
        f"{path}: {quoted(column.name)} starts as {kind} and goes on as {column.dtype}, "
        "which one Parquet column cannot hold. Write CSV."
    )


def _write_csv(tables: Iterable[Columns], path: Path | None) -> None:
    if path is None:
        write_rows(tables, sys.stdout)
        return
    with _replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        write_rows(tables, file)


def _values(column: pl.Series) -> Sequence[Any] | Array:
    """Through NumPy, a float32 keeps its short spelling, but integers with a gap would become floats."""
    return column.to_numpy() if column.dtype.is_float() else column.to_list()


def as_frame(table: Mapping[str, Array]) -> pl.DataFrame:
    texts = {
        name: pl.Series(each.tolist(), dtype=pl.String)
        for name, each in table.items()
        if each.dtype == object
    }
    return pl.DataFrame({**table, **texts})
