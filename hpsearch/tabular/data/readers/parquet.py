"""Parquet. Polars reads a whole file faster, but decodes a row group at once, so PyArrow reads blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import polars as pl

from hpsearch.base.errors import InputError, printable
from hpsearch.tabular.data.readers.part import TablePart, check_width
from hpsearch.tabular.data.readers.records import typed_part


def read_parquet(name: str, content: Path | bytes) -> TablePart:
    with _reporting_damage(name, pl.exceptions.PanicException):
        check_width(name, len(pl.scan_parquet(content, glob=False).collect_schema()))
        frame = pl.read_parquet(content, glob=False)
    return typed_part(name, frame.columns, frame.get_columns())


def parquet_blocks(name: str, raw: IO[bytes], cells: int) -> Iterator[TablePart]:
    with _opened(name, raw) as parquet:
        check_width(name, width := len(parquet.schema_arrow))
        batches = parquet.iter_batches(cells // max(width, 1) + 1, use_threads=False)
        for batch in batches if parquet.metadata.num_rows else [parquet.schema_arrow.empty_table()]:
            # Column by column: of a batch that is converted whole, one column keeps all the others alive.
            yield typed_part(name, batch.schema.names, [pl.Series(column) for column in batch.columns])


def count_cells(name: str, raw: IO[bytes]) -> int:
    with _opened(name, raw) as parquet:
        return int(parquet.metadata.num_rows * parquet.metadata.num_columns)


@contextmanager
def _opened(name: str, raw: IO[bytes]) -> Iterator[Any]:
    import pyarrow.parquet  # slow to import

    with _reporting_damage(name, pyarrow.ArrowException):
        yield pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 18, pre_buffer=False)


@contextmanager
def _reporting_damage(name: str, kind: type[BaseException]) -> Iterator[None]:
    try:
        yield
    except (kind, pl.exceptions.PolarsError, OSError) as error:
        raise InputError(f"{name}: cannot be read as Parquet: {printable(str(error), 200)}") from None
