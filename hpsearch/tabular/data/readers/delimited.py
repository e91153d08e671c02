"""CSV and its relatives. Polars parses a regular file, and the standard library one that is not."""

import csv
import re
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from hpsearch.base.errors import InputError, counted
from hpsearch.tabular.columns.spellings import NO_VALUE
from hpsearch.tabular.data.readers.dialect import find_separator, first_rows, split_rows
from hpsearch.tabular.data.readers.layout import (
    HEAD_ROWS,
    Layout,
    assemble,
    blank_rows,
    could_be_data,
    find_layout,
    numbered_names,
)
from hpsearch.tabular.data.readers.part import ReadRequest, TablePart, name_key

HEAD_BYTES = 1 << 20

_PLAIN = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_SMALL_FRACTION = re.compile(r"(?!.*\.0*$)-?(0\.\d+|\d{1,5}\.(\d\d?|\d{4,}))", re.ASCII)
"""Neither a code, nor a time, nor a number with a thousands mark."""

_BATCH_ROWS = 50_000


@dataclass(frozen=True)
class Delimited:
    """A text file, as far as its first rows tell."""

    name: str
    request: ReadRequest
    separator: str
    layout: Layout
    first_rows: list[list[str]]
    lines_above: int
    is_padded: bool
    rows_before: int = 0
    lines_before: int = 0
    is_last: bool = True
    """These three place a block in its file."""

    @classmethod
    def sniff(cls, name: str, head: bytes, request: ReadRequest) -> "Delimited":
        if len(head) >= HEAD_BYTES:
            head = head[: head.rfind(b"\n") + 1 or None]
        text = head.decode("utf-8-sig", errors="ignore")
        separator = find_separator(text, request)
        grid, lines = first_rows(text, separator, HEAD_ROWS + int(request.options.header or 0))
        layout = find_layout(name, grid, request)
        body = [row for row in grid[layout.start :] if any(map(str.strip, row))]
        if layout.header and _has_row_names(layout.header, body):
            layout = replace(layout, header=["", *layout.header])
        padding = rf'(^|{re.escape(separator)}) +"'  # Slow to search for, so the literal is tried first.
        is_padded = separator == " " or (' "' in text and re.search(padding, text, re.M) is not None)
        return cls(name, request, separator, layout, body, lines[layout.start], is_padded)

    def after(self, rows: int, lines: int) -> "Delimited":
        """For the block that follows one of so many rows and lines."""
        return replace(
            self,
            layout=Layout(self.layout.header, 0),
            lines_above=0,
            rows_before=self.rows_before + rows,
            lines_before=self.lines_before + lines,
        )

    @property
    def width(self) -> int:
        if self.layout.header is None:
            widths = [len(row) for row in self.first_rows]
            return max(set(widths), key=lambda width: (widths.count(width), width), default=1)
        return len(self.layout.header)

    def parse_regular(self, content: Path | bytes, *, typed: bool) -> TablePart | None:
        """None unless every row is well formed and has the same number of cells."""
        if self.is_padded or not self.first_rows:
            return None
        width = max(self.width, len(self.first_rows[0]))
        floats = self._float_columns() if typed else {}
        try:
            columns = pl.read_csv(
                content,
                has_header=False,
                separator=self.separator,
                skip_lines=self.lines_above,
                schema={f"c{at}": pl.Float32 if at in floats else pl.String for at in range(width)},
                null_values={f"c{at}": word for at, word in floats.items() if word} or None,
                glob=False,
            ).get_columns()
        except (pl.exceptions.PolarsError, OSError):
            return None
        if any(columns[at].is_infinite().any() for at in floats):  # perhaps too large, which must be reported
            return None
        if width > self.width and not blank_rows(columns[self.width :]).all():
            return None
        if columns[-1].has_nulls() and not self._rows_are_whole(content, columns):
            return None
        first = self.rows_before + self.layout.start + 1
        return self._assemble(columns, range(first, first + len(columns[0])))

    def parse_irregular(self, content: bytes) -> TablePart:
        text, width = content.decode(), self.width
        self._check_quotes(text)
        batches: list[pl.DataFrame] = []
        batch: list[list[str]] = []
        numbers, short, comments = [], [], []
        schema = {f"c{at}": pl.String for at in range(width)}
        reader = islice(split_rows(text, self.separator), self.layout.start, None)
        for number, row in enumerate(reader, self.rows_before + self.layout.start + 1):
            if not row or (len(row) == 1 < width and not row[0].strip()):
                continue
            if len(row) != width and row[0].startswith("#") and not self._could_be_data(row):
                comments.append(number)
                continue
            if any(map(str.strip, row[width:])):
                raise InputError(
                    f"{self.name}: row {number} has {len(row)} cells, and the table has "
                    f"{counted(width, 'column')}. Put quotes around a cell that contains {self.separator!r}, "
                    "or set data.separator or data.header."
                )
            if len(row) < width:
                short.append(number)
            numbers.append(number)
            batch.append(row[:width] + [""] * (width - len(row)))
            if len(batch) == _BATCH_ROWS:
                batches.append(pl.DataFrame(batch, schema, orient="row"))
                batch = []
        batches.append(pl.DataFrame(batch, schema, orient="row"))
        part = self._assemble(pl.concat(batches).get_columns(), np.array(numbers, np.int64))
        if comments:
            part = part.noting(f"left out {counted(len(comments), 'comment')}, first at row {comments[0]}.")
        if len(cut := np.intersect1d(short, part.rows).astype(int)):
            part = part.noting(
                f"{counted(len(cut), 'row')} ended early, first row {cut[0]}. "
                "The last cells count as missing."
            )
        return part

    @property
    def _keeps_blanks(self) -> bool:
        names = {name_key(name) for name in self.layout.header or () if name}
        return self.request.is_to_predict and bool(names) and names <= self.request.keys

    def _could_be_data(self, row: list[str]) -> bool:
        fits = len(row) > 1 and not any(map(str.strip, row[self.width :]))
        return fits and could_be_data(row, self.layout.header, self.request)

    def _assemble(self, columns: list[pl.Series], rows: range | np.ndarray) -> TablePart:
        part = assemble(
            self.name,
            self.layout,
            columns,
            rows,
            self.request,
            blanks=self._keeps_blanks,
            is_end=self.is_last,
        )
        return replace(part, separator=self.separator)

    def _float_columns(self) -> dict[int, str]:
        """The columns that are quicker to parse as floats at once, each with its word for missing."""
        if self.request.options.decimal == "," or self.request.options.missing or self.request.usual.missing:
            return {}
        texts = {name_key(name) for name in self.request.texts}
        header = self.layout.header or numbered_names(self.width)
        floats = {}
        for at, name in enumerate(header):
            cells = {row[at] for row in self.first_rows[:50] if at < len(row)}
            words = [cell for cell in cells if cell and not _PLAIN.fullmatch(cell)]
            is_float = len(words) <= 1 and all(word.lower() in NO_VALUE for word in words)
            if is_float and name_key(name) not in texts and any(map(_SMALL_FRACTION.fullmatch, cells)):
                floats[at] = "".join(words)
        return floats

    def _rows_are_whole(self, content: Path | bytes, columns: list[pl.Series]) -> bool:
        """Polars pads a short row without a word, but it leaves the file short of separators."""
        blank = int(blank_rows(columns).sum())
        if blank and self._keeps_blanks:
            return False
        raw = (
            np.memmap(content, np.uint8, "r")
            if isinstance(content, Path)
            else np.frombuffer(content, np.uint8)
        )
        above = b"".join(bytes(raw[:HEAD_BYTES]).split(b"\n", self.lines_above)[:-1])
        found, has_quotes = -above.count(self.separator.encode()), False
        for start in range(0, len(raw), HEAD_BYTES):
            block = raw[start : start + HEAD_BYTES]
            found += int(np.count_nonzero(block == ord(self.separator)))
            has_quotes = has_quotes or bool((block == ord('"')).any())
        for cells in columns if has_quotes else ():
            if cells.dtype == pl.String:
                found -= int(cells.str.count_matches(self.separator, literal=True).sum())
        rows = len(columns[0])
        return found in ((rows - blank) * (len(columns) - 1), rows * (len(columns) - 1))

    def _check_quotes(self, text: str) -> None:
        """A quote that is never closed would swallow the rows after it."""
        if '"' not in text:
            return
        reader, start = split_rows(text, self.separator, strict=True), 0
        while True:
            try:
                next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if reader.line_num > start + 1 or "expected after" not in str(error):
                    raise InputError(
                        f"{self.name}: line {self.lines_before + start + 1} opens a quote that is not closed."
                    ) from None
            start = reader.line_num


def _has_row_names(header: list[str], body: list[list[str]]) -> bool:
    """R writes a name before each row, and no cell for it in the header."""
    return (
        len(body) > 1
        and len(header) > 1
        and all(len(row) == len(header) + 1 for row in body)
        and any(row[-1].strip() for row in body)
        and len({row[0] for row in body}) == len(body)
        and (all(row[0].isdecimal() for row in body) or not any(_PLAIN.fullmatch(row[0]) for row in body))
    )
