"""A source as a series of parts, each small enough to hold. The same readers parse them."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import IO, Any

import numpy as np
import polars as pl

from hpsearch.data.readers.decoding import compression, decompressing, to_utf8, wide_codec
from hpsearch.data.readers.delimited import HEAD_BYTES, Delimited
from hpsearch.data.readers.dialect import split_rows
from hpsearch.data.readers.files import File, LocalFile, find_files
from hpsearch.data.readers.part import Part, Request, check_width, printable
from hpsearch.data.readers.records import read_frame, read_json, typed_part
from hpsearch.data.readers.remote import RemoteFile
from hpsearch.data.readers.sources import format_of, frame_name, read_file
from hpsearch.errors import InputError, KeyPath
from hpsearch.spec.sources import Frame, Query, RayRows, Rows

BLOCK_BYTES = 16 * 2**20
BLOCK_CELLS = 4_000_000
"""A block of text has about that many bytes, and any other about that many cells."""

_COMPRESSION = 5
_FOOTER_LINES = 10
_JSON_ARRAY = re.compile(rb"\s*\[")


def read_blocks(source: Rows, request: Request, key: KeyPath, *, on_ray: bool = False) -> Iterator[Part]:
    """In order, and named like the parts of `read_source`. `on_ray` lets the cluster read URLs."""
    if isinstance(source, Query):
        from hpsearch.data.readers.sql import query_blocks

        return _numbered(query_blocks(source, BLOCK_CELLS // 8))  # Python's objects are that much larger
    if isinstance(source, RayRows):
        from hpsearch.data.readers.ray_data import dataset_blocks

        return _numbered(dataset_blocks(frame_name(source, key), source, BLOCK_CELLS))
    if isinstance(source, Frame):
        return _numbered(read_frame(frame_name(source, key), each) for each in _slices(source.frame))
    files = find_files(source, key)
    if on_ray and len(files) > 1 and all(isinstance(file, RemoteFile) for file in files):
        from hpsearch.data.readers.ray_data import read_on_cluster

        return read_on_cluster(files, lambda file: file_blocks(file, request))
    return chain.from_iterable(file_blocks(file, request) for file in files)


def is_larger(sources: dict[KeyPath, Rows], limit: int) -> bool:
    """As uncompressed text, or at 8 bytes a cell of Parquet. A query's size is unknown, and counts as 0."""
    files = [
        file for key, rows in sources.items() if isinstance(rows, tuple) for file in find_files(rows, key)
    ]
    total = sum(rows.materialized.size_bytes() or 0 for rows in sources.values() if isinstance(rows, RayRows))
    sizes = [file.size for file in files]
    if 100 * sum(sizes) + total <= limit:  # not worth opening them
        return False
    for file, size in zip(files, sizes, strict=True):
        if total <= limit and size:
            total += _unpacked_size(file, size)
    return bool(total > limit)


def file_blocks(file: File, request: Request) -> Iterator[Part]:
    name = file.name
    with _opened(file) as raw:
        head = raw.read(HEAD_BYTES)
        if (request.options.format or format_of(name, head)) == "parquet" and not compression(head):
            yield from _numbered(_parquet_blocks(name, raw))
            return
    with _opened(file, in_order=True) as raw, decompressing(name, head, raw) as stream:
        head = stream.read(HEAD_BYTES)
        if (request.options.format or format_of(name, head)) in ("xlsx", "parquet"):
            yield read_file(file, request)  # neither can be read from front to back
            return
        notes: list[str] = []
        texts = _as_utf8(name, chain([head], iter(lambda: stream.read(BLOCK_BYTES), b"")), request, notes)
        head = next(texts, b"")
        is_json = (request.options.format or format_of(name, head)) == "jsonl"
        for part in _json_blocks(name, head, texts) if is_json else _csv_blocks(name, head, texts, request):
            yield part.noting(*dict.fromkeys(notes))


@contextmanager
def _opened(file: File, *, in_order: bool = False) -> Iterator[IO[bytes]]:
    if isinstance(file, LocalFile) and file.pipe:
        raise InputError(f"{file.name}: a pipe cannot be streamed, because it is read twice.")
    try:
        with file.open(in_order=in_order) as raw:
            yield raw
    except OSError as error:
        raise InputError(f"{file.name}: cannot be read: {error.strerror or error}.") from None


def _unpacked_size(file: File, size: int) -> int:
    with _opened(file) as raw:
        head = raw.read(1024)
        if format_of("", head) != "parquet":
            return size * (_COMPRESSION if compression(head) else 1)
        try:
            with _parquet(file.name, raw) as parquet:
                return int(8 * parquet.metadata.num_rows * parquet.metadata.num_columns)
        except InputError:  # such as from a server that sends whole files only
            return size


def _numbered(parts: Iterable[Part]) -> Iterator[Part]:
    before = 0
    for part in parts:
        yield replace(part, rows=range(before + 1, before + len(part) + 1))
        before += len(part)


def _slices(frame: Any) -> Iterator[Any]:
    is_lazy = isinstance(frame, pl.LazyFrame)
    step = BLOCK_CELLS // max(len(frame.collect_schema() if is_lazy else frame.columns), 1) + 1
    if is_lazy:
        yield from frame.collect_batches(chunk_size=step)
        return
    for start in range(0, len(frame) or 1, step):
        yield getattr(frame, "iloc", frame)[start : start + step]


@contextmanager
def _parquet(name: str, raw: IO[bytes]) -> Iterator[Any]:
    """PyArrow, because Polars decodes a whole row group at once, and one may be the whole file."""
    import pyarrow
    from pyarrow import parquet

    try:
        yield parquet.ParquetFile(raw, buffer_size=1 << 18, pre_buffer=False)
    except (pyarrow.ArrowException, pl.exceptions.PolarsError, OSError) as error:
        raise InputError(f"{name}: cannot be read as Parquet: {printable(str(error), 200)}") from None


def _parquet_blocks(name: str, raw: IO[bytes]) -> Iterator[Part]:
    with _parquet(name, raw) as parquet:
        check_width(name, width := len(parquet.schema_arrow))
        batches = parquet.iter_batches(BLOCK_CELLS // max(width, 1) + 1, use_threads=False)
        for batch in batches if parquet.metadata.num_rows else [parquet.schema_arrow.empty_table()]:
            # Column by column: of a batch that is converted whole, one column keeps all the others alive.
            yield typed_part(name, batch.schema.names, [pl.Series(cells) for cells in batch.columns])


def _as_utf8(name: str, pieces: Iterator[bytes], request: Request, notes: list[str]) -> Iterator[bytes]:
    """Whole lines, as `to_utf8` gives them."""
    head = next(pieces)
    pieces = chain([head], pieces)
    if codec := request.options.encoding or wide_codec(head):
        pieces = (text.encode() for text in codecs.iterdecode(pieces, codec))
        request = replace(request, options=request.options.model_copy(update={"encoding": None}))
    rest, lines = b"", 0
    try:
        for piece in chain(pieces, [b""]):
            content = rest + piece
            # A last CR may be half of a CRLF.
            end = content.rfind(b"\n") + 1 or content.rstrip(b"\r").rfind(b"\r") + 1
            content, rest = (content[:end], content[end:]) if piece else (content, b"")
            if content:
                content, guesses = to_utf8(name, content, request)
                notes += guesses
                lines += content.count(b"\n")
                yield content
    except UnicodeError as error:
        lines += getattr(error, "object", b"")[: getattr(error, "start", 0)].count(b"\n")
        raise InputError(
            f"{name}: line {lines + 1} is not {codec} text. Set data.encoding to what it is."
        ) from None


def _json_blocks(name: str, content: bytes, texts: Iterator[bytes]) -> Iterator[Part]:
    """An object starts at the start of a line. One array of all the objects is a single block."""
    line, is_array = 1, _JSON_ARRAY.match(content)
    if is_array:
        content = b"".join([content, *texts])
    for text in texts:
        content += text
        if end := content.rfind(b"\n{") + 1:
            yield read_json(name, content[:end], line)
            line, content = line + content.count(b"\n", 0, end), content[end:]
    yield read_json(name, content, line)


def _csv_blocks(name: str, content: bytes, texts: Iterator[bytes], request: Request) -> Iterator[Part]:
    def parse(block: Delimited, content: bytes) -> Part:
        for typed in (True, False):
            if (part := block.parse_regular(content, typed=typed)) is not None:
                return part
        return block.parse_irregular(content)

    while len(content) < HEAD_BYTES and (text := next(texts, None)) is not None:
        content += text
    block = Delimited.sniff(name, content[:HEAD_BYTES], request)
    for text in texts:
        # The last block stays long enough to tell a footer by.
        if text.count(b"\n") > _FOOTER_LINES or len(content) > 2 * BLOCK_BYTES:
            end, rows = _whole_rows(content, block.separator)
            if rows > block.layout.start:
                yield parse(replace(block, is_last=False), content[:end])
                block, content = block.after(rows, content.count(b"\n", 0, end)), content[end:]
            elif len(content) > csv.field_size_limit():  # a quote was never closed, which parsing reports
                break
        content += text
    else:
        yield parse(block, content)
        return
    block.parse_irregular(content)
    raise InputError(f"{name}: row {block.rows_before + 1} is longer than {len(content) >> 20} MB.")


def _whole_rows(content: bytes, separator: str) -> tuple[int, int]:
    """Where the last of these lines ends that is sure to end a row, and the number of rows up to there."""
    if b'"' not in content:
        return len(content), content.count(b"\n")
    raw = np.frombuffer(content, np.uint8)
    ends = np.flatnonzero(raw == ord("\n")) + 1
    if not (np.flatnonzero(raw == ord('"')).searchsorted(ends) % 2).any():
        return len(content), len(ends)
    # Either a cell has a line break in it, or a quote stands for itself, as in 5" nail.
    reader, starts = split_rows(content.decode(), separator), [0]
    try:
        starts += (reader.line_num for _ in reader)
    except csv.Error:
        starts.append(reader.line_num)
    return (int(ends[starts[-2] - 1]), len(starts) - 2) if len(starts) > 2 else (0, 0)
