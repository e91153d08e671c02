"""Gives each of a source's files to the reader for its format."""

import re
from pathlib import Path

from hpsearch.data.readers.decoding import compression, decompress, is_plain_utf8, to_utf8
from hpsearch.data.readers.delimited import HEAD_BYTES, Delimited
from hpsearch.data.readers.files import File, LocalFile, find_files
from hpsearch.data.readers.joining import joined
from hpsearch.data.readers.part import Part, Request
from hpsearch.data.readers.records import read_frame, read_json, read_parquet
from hpsearch.errors import InputError, KeyPath
from hpsearch.spec.data import Format
from hpsearch.spec.sources import Frame, Query, RayRows, Rows

_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]')


def read_source(source: Rows, request: Request, key: KeyPath = ()) -> list[Part]:
    """One part for each file. `key` is the setting that named the source."""
    if isinstance(source, RayRows):
        from hpsearch.data.readers.blocks import read_blocks

        return joined(read_blocks(source, request, key))
    if isinstance(source, Frame):
        return [read_frame(frame_name(source, key), source.frame)]
    if isinstance(source, Query):
        from hpsearch.data.readers.sql import read_query  # SQLAlchemy is slow to import

        return [read_query(source)]
    return [read_file(file, request) for file in find_files(source, key)]


def frame_name(source: Frame, key: KeyPath) -> str:
    return " ".join(["the", *map(str, key[-1:]), "dataset" if isinstance(source, RayRows) else "frame"])


def read_file(file: File, request: Request) -> Part:
    name = file.name
    try:
        is_in_place = isinstance(file, LocalFile) and not file.pipe
        part = _read_in_place(name, file.path, request) if is_in_place else None
        if part is not None:
            return part
        content = decompress(name, file.read_bytes())
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror}.") from None
    form = request.options.format or format_of(name, content)
    if form == "parquet":
        return read_parquet(name, content)
    if form == "xlsx":
        from hpsearch.data.readers.workbook import read_workbook

        return read_workbook(name, content, request)
    content, notes = to_utf8(name, content, request)
    if (request.options.format or format_of(name, content)) == "jsonl":
        return read_json(name, content).noting(*notes)
    text = Delimited.sniff(name, content[:HEAD_BYTES], request)
    part = text.parse_regular(content, typed=False)
    return (text.parse_irregular(content) if part is None else part).noting(*notes)


def _read_in_place(name: str, path: Path, request: Request) -> Part | None:
    """The common cases, without a copy of the file in memory."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if compression(head):
        return None
    form = request.options.format or format_of(name, head)
    if form == "parquet":
        return read_parquet(name, path)
    if form == "csv" and request.options.encoding is None and is_plain_utf8(head):
        return Delimited.sniff(name, head, request).parse_regular(path, typed=True)
    return None


def format_of(name: str, head: bytes) -> Format:
    """By content, since names like `adult.data` say nothing."""
    if head.startswith(b"PAR1") and b"\0" in head[:HEAD_BYTES]:
        return "parquet"
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return "xlsx"
    return "jsonl" if _JSON.match(head) or name.lower().endswith((".jsonl", ".ndjson")) else "csv"
