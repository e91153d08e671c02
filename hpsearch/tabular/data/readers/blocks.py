"""Cuts text into blocks of whole rows, and parses each."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from hpsearch.base.errors import InputError
from hpsearch.tabular.data.readers.delimited import HEAD_BYTES, Delimited
from hpsearch.tabular.data.readers.dialect import split_rows
from hpsearch.tabular.data.readers.layout import FOOTER_ROWS
from hpsearch.tabular.data.readers.part import ReadRequest, TablePart
from hpsearch.tabular.data.readers.records import read_json

BLOCK_BYTES = 16 * 2**20

_JSON_ARRAY = re.compile(rb"\s*\[")


def read_pieces(stream: IO[bytes], whole: bool, request: ReadRequest) -> Iterator[bytes]:
    # Predicting gains nothing by large blocks.
    size = BLOCK_BYTES // 8 if request.is_to_predict else BLOCK_BYTES
    yield stream.read(-1 if whole else HEAD_BYTES)
    yield from iter(lambda: stream.read(size), b"")


def json_blocks(name: str, content: bytes, texts: Iterator[bytes]) -> Iterator[TablePart]:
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


def csv_blocks(
    name: str, content: bytes, texts: Iterator[bytes], request: ReadRequest, *, typed: bool
) -> Iterator[TablePart]:
    def parse(block: Delimited, content: bytes) -> TablePart:
        for has_floats in (True, False) if typed else (False,):
            if (part := block.parse_regular(content, typed=has_floats)) is not None:
                return part
        return block.parse_irregular(content)

    while len(content) < HEAD_BYTES and (text := next(texts, None)) is not None:
        content += text
    block = Delimited.sniff(name, content[:HEAD_BYTES], request)
    for text in texts:
        # The last block stays long enough to tell a footer by.
        if text.count(b"\n") > FOOTER_ROWS or len(content) > 2 * BLOCK_BYTES:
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
