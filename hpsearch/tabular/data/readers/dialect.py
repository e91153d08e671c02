"""Works out what separates the cells of a text file, and splits its lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from hpsearch.tabular.data.readers.layout import HEAD_ROWS, count_names, looks_like_value
from hpsearch.tabular.data.readers.part import ReadRequest

_SEPARATORS = ("\t", ";", "|", ",")
_DECLARED = re.compile(r'"?sep=(.)"?\r?\n', re.IGNORECASE)
_SNIFFED_ROWS = 60

csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))


def split_rows(text: str, separator: str, *, strict: bool = False) -> Any:
    """A `csv.reader`. It allows spaces before a quoted cell, which Polars does not."""
    lines: Iterator[str] = io.StringIO(text, newline="")
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def first_rows(text: str, separator: str, count: int = HEAD_ROWS) -> tuple[list[list[str]], list[int]]:
    """Rows, and the number of lines before each of them and after the last."""
    reader = split_rows(text, separator)
    rows: list[list[str]] = []
    lines = [0]
    with suppress(csv.Error):
        for row in islice(reader, count):
            rows.append([] if not rows and _DECLARED.match(text) else row)
            lines.append(reader.line_num)
    return rows, lines


def find_separator(text: str, request: ReadRequest) -> str:
    if request.options.separator:
        return request.options.separator
    if (declared := _DECLARED.match(text)) and declared[1].isascii() and declared[1] != '"':
        return declared[1]
    candidates = dict.fromkeys(each for each in (request.usual.separator, *_SEPARATORS, " ") if each)
    return max(candidates, key=lambda separator: _fit(text, separator, request))


def _fit(text: str, separator: str, request: ReadRequest) -> tuple[float, ...]:
    """Greater for a separator that shows the expected names, rows of one width, and whole numbers."""
    rows = [row for row in first_rows(text, separator, _SNIFFED_ROWS)[0] if any(map(str.strip, row))]
    if not rows:
        return (0,)
    header = max(rows, key=lambda row: count_names(row[:2000], request))
    found = count_names(header[:2000], request)
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda each: (widths[each], each))
    if found and len(header) == 1 == len(request.keys) and header is rows[0] and separator != " ":
        width = 1  # a file of one column, which splits the same way with any separator that it lacks
    elif width == 1:
        return (0, 0, -1 if separator == " " else 0)
    evenness = widths[width] / len(rows)
    if separator == " ":  # titles and names have spaces too, so this one has to fit well
        is_even = evenness > 0.8 and (not found or abs(len(header) - width) <= 1)
        return (found, evenness - 0.5) if is_even else (-1,)
    cells = [cell.strip() for row in rows for cell in row[:100]]
    return found, evenness, sum(map(looks_like_value, cells)) / len(cells)
