"""The one reader: a source of any kind and format as parts, whole or in blocks small enough to hold."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO

from hpsearch.base.errors import InputError, KeyPath
from hpsearch.tabular.data.readers.blocks import csv_blocks, json_blocks, read_pieces
from hpsearch.tabular.data.readers.decoding import as_utf8, compression, decompressing, is_plain_utf8
from hpsearch.tabular.data.readers.delimited import HEAD_BYTES, Delimited
from hpsearch.tabular.data.readers.files import LocalFile, SourceFile, find_files
from hpsearch.tabular.data.readers.joining import joined
from hpsearch.tabular.data.readers.parquet import count_cells, parquet_blocks, read_parquet
from hpsearch.tabular.data.readers.part import ReadRequest, TablePart
from hpsearch.tabular.data.readers.records import frame_blocks
from hpsearch.tabular.data.readers.remote import RemoteFile
from hpsearch.tabular.data.readers.workbook import read_workbook
from hpsearch.tabular.settings.data import FileFormat
from hpsearch.tabular.settings.sources import Frame, Query, RayRows, Rows

BLOCK_CELLS = 4_000_000
"""A block that is not text has about that many cells."""

_COMPRESSION = 5
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]')


def read_source(source: Rows, request: ReadRequest, key: KeyPath = ()) -> list[TablePart]:
    return list(read_blocks(source, request, key, whole=True))


def read_blocks(
    source: Rows, request: ReadRequest, key: KeyPath = (), *, whole: bool = False, on_ray: bool = False
) -> Iterator[TablePart]:
    """In order, each named after its file. With `whole`, a file, a query or a frame is one block.

    `key` is the setting that named the source. `on_ray` lets the cluster read URLs.
    """
    blocks = _source_blocks(source, request, key, whole, on_ray)
    return blocks if request.kept else (replace(block, originals={}) for block in blocks)


def _source_blocks(
    source: Rows, request: ReadRequest, key: KeyPath, whole: bool, on_ray: bool
) -> Iterator[TablePart]:
    cells = None if whole else BLOCK_CELLS
    if isinstance(source, Query):
        from hpsearch.tabular.data.readers.sql import query_blocks  # SQLAlchemy is slow to import

        return _numbered(query_blocks(source, cells and cells // 8))  # Python's objects are that much larger
    if isinstance(source, RayRows):
        from hpsearch.tabular.data.readers.ray_data import dataset_blocks  # and so is PyArrow

        blocks = _numbered(dataset_blocks(_called("dataset", key), source, BLOCK_CELLS))
        return iter(joined(blocks)) if whole else blocks
    if isinstance(source, Frame):
        return _numbered(frame_blocks(_called("frame", key), source.frame, cells))
    files = find_files(source, key)
    if on_ray and len(files) > 1 and all(isinstance(file, RemoteFile) for file in files):
        from hpsearch.tabular.data.readers.ray_data import read_on_cluster

        return read_on_cluster(files, lambda file: _file_blocks(file, request, whole))
    return chain.from_iterable(_file_blocks(file, request, whole) for file in files)


def is_larger(sources: dict[KeyPath, Rows], limit: int) -> bool:
    """As uncompressed text, or at 8 bytes a cell of Parquet. A query's size is unknown, and counts as 0."""
    files = [
        file for key, rows in sources.items() if isinstance(rows, tuple) for file in find_files(rows, key)
    ]
    total = sum(rows.materialized.size_bytes() or 0 for rows in sources.values() if isinstance(rows, RayRows))
    if 100 * sum(file.size for file in files) + total <= limit:  # not worth opening them
        return False
    for file in files:
        if total <= limit and file.size:
            total += _unpacked_size(file)
    return bool(total > limit)


def _file_blocks(file: SourceFile, request: ReadRequest, whole: bool) -> Iterator[TablePart]:
    def format_of(head: bytes) -> FileFormat:
        return request.options.format or _format_of(name, head)

    name = file.name
    if whole and isinstance(file, RemoteFile):
        file = file.downloaded()
    path = file.path if whole and isinstance(file, LocalFile) and not file.pipe else None
    with _opened(file) as raw:
        head = raw.read(HEAD_BYTES)
        form = None if compression(head) else format_of(head)
        if form == "parquet" and not whole:
            yield from _numbered(parquet_blocks(name, raw, BLOCK_CELLS))
            return
        if path and (part := _read_in_place(name, path, form, head, request)) is not None:
            yield part
            return
    with _opened(file, in_order=True) as raw, decompressing(name, head, raw) as stream:
        pieces = read_pieces(stream, whole, request)
        form = format_of(head := next(pieces))
        pieces = chain([head], pieces)
        if form == "parquet":
            yield read_parquet(name, b"".join(pieces))  # it cannot be read from front to back
        elif form == "xlsx":
            yield read_workbook(name, b"".join(pieces), request)  # nor can this
        else:
            notes: list[str] = []
            texts = as_utf8(name, pieces, request, notes)
            if format_of(head := next(texts, b"")) == "jsonl":
                parts = json_blocks(name, head, texts)
            else:
                parts = csv_blocks(name, head, texts, request, typed=not whole)
            yield from (part.noting(*dict.fromkeys(notes)) for part in parts)


def _read_in_place(
    name: str, path: Path, form: FileFormat | None, head: bytes, request: ReadRequest
) -> TablePart | None:
    """The common cases, without a copy of the file in memory."""
    if form == "parquet":
        return read_parquet(name, path)
    if form == "csv" and request.options.encoding is None and is_plain_utf8(head):
        return Delimited.sniff(name, head, request).parse_regular(path, typed=True)
    return None


@contextmanager
def _opened(file: SourceFile, *, in_order: bool = False) -> Iterator[IO[bytes]]:
    try:
        with file.open(in_order=in_order) as raw:
            yield raw
    except OSError as error:
        raise InputError(f"{file.name}: cannot be read: {error.strerror or error}.") from None


def _format_of(name: str, head: bytes) -> FileFormat:
    """By content, since names like `adult.data` say nothing."""
    if head.startswith(b"PAR1") and b"\0" in head[:HEAD_BYTES]:
        return "parquet"
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return "xlsx"
    return "jsonl" if _JSON.match(head) or name.lower().endswith((".jsonl", ".ndjson")) else "csv"


def _unpacked_size(file: SourceFile) -> int:
    with _opened(file) as raw:
        head = raw.read(1024)
        if _format_of("", head) != "parquet":
            return file.size * (_COMPRESSION if compression(head) else 1)
        try:
            return 8 * count_cells(file.name, raw)
        except InputError:  # such as from a server that sends whole files only
            return file.size


def _numbered(parts: Iterable[TablePart]) -> Iterator[TablePart]:
    before = 0
    for part in parts:
        yield replace(part, rows=range(before + 1, before + len(part) + 1))
        before += len(part)


def _called(thing: str, key: KeyPath) -> str:
    return " ".join(["the", *map(str, key[-1:]), thing])
