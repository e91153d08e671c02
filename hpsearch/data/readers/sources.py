"""Finds a source's files, and gives each to the reader for its format."""

import glob
import os
import re
from pathlib import Path

from hpsearch.data.readers.decoding import decompress, is_compressed, is_plain_utf8, to_utf8
from hpsearch.data.readers.delimited import HEAD_BYTES, Delimited
from hpsearch.data.readers.joining import joined
from hpsearch.data.readers.part import Part, Request, natural_key
from hpsearch.data.readers.records import read_frame, read_json, read_parquet
from hpsearch.data.readers.remote import NOT_DATA, RemoteFile, find_remote
from hpsearch.errors import InputError, KeyPath, SettingError, did_you_mean
from hpsearch.spec.data import Format
from hpsearch.spec.sources import Frame, Query, RayRows, Rows

File = Path | RemoteFile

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


def file_name(file: File) -> str:
    return _shown(file) if isinstance(file, Path) else file.name


def find_files(patterns: tuple[str, ...], key: KeyPath) -> list[File]:
    """In the order given, and within a glob or a folder in natural order: 2 before 10."""
    found: dict[File, File] = {}
    for pattern in patterns:
        if "://" in pattern:
            found |= {file: file for file in find_remote(pattern, key)}
            continue
        try:
            paths = _matches(Path(pattern))
            for path in sorted(paths, key=lambda path: natural_key(str(path))):
                found.setdefault(path.resolve(), path)
        except (OSError, ValueError, RuntimeError) as error:
            raise SettingError(
                key, f"{pattern[:200]!r} cannot be read: {getattr(error, 'strerror', error)}."
            ) from None
        if not paths:
            raise SettingError(key, f"{_shown(Path(pattern))}: no such file.{_nearest(Path(pattern))}")
    return list(found.values())


def _matches(pattern: Path) -> list[Path]:
    if not pattern.exists() and "\\" in str(pattern):
        pattern = Path(str(pattern).replace("\\", "/"))
    if pattern.is_dir():
        paths = list(pattern.iterdir())
    elif pattern.exists():
        return [pattern]
    else:
        # The folders that exist are taken as they are written, even with brackets in their names.
        root = next(parent for parent in pattern.parents if parent.exists())
        matches = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        paths = [root / match for match in matches]
    return [path for path in paths if path.is_file() and not path.name.startswith(NOT_DATA)]


def _nearest(path: Path) -> str:
    names = os.listdir(path.parent) if os.access(path.parent, os.R_OK) and path.parent.is_dir() else []  # noqa: PTH208
    hint = did_you_mean(path.name, names, otherwise="")
    return f" {hint}" if hint.startswith("Did") else ""


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def read_file(file: File, request: Request) -> Part:
    name = file_name(file)
    try:
        part = _read_in_place(name, file, request) if isinstance(file, Path) and file.is_file() else None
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
    if is_compressed(head):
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
