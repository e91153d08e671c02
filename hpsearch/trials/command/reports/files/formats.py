"""The formats that a program appends to. One parser is made for each pass through a file."""

import csv
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from hpsearch.trials.command.reports.files.events import Events
from hpsearch.trials.command.reports.files.records import Record, number_in, record_of
from hpsearch.trials.command.reports.words import may_name

_LONGEST_ROW = 2**16
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(\.\d{3})*,\d+(e[-+]?\d+)? ?%?", re.IGNORECASE)


class Parser(Protocol):
    lack: str
    """What is wrong with a file that gives no record."""

    def parse(self, content: bytes, is_whole: bool) -> tuple[list[Record], int]:
        """The records that are complete, and how many bytes they take. `is_whole` if no more will come."""


class _Lines:
    def parse(self, content: bytes, is_whole: bool) -> tuple[list[Record], int]:
        end = len(content) if is_whole else max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
        lines = content[:end].decode("utf-8-sig", errors="replace").replace("\r", "\n").split("\n")
        return [record for line in lines if line.strip() and (record := self._record(line))], end

    def _record(self, line: str) -> Record | None:
        raise NotImplementedError


class JsonLines(_Lines):
    lack = "no line of it is a whole JSON object"

    def _record(self, line: str) -> Record | None:
        with suppress(ValueError, RecursionError):
            if isinstance(fields := json.loads(line), dict):
                return record_of(fields)
        return None


class Csv(_Lines):
    lack = "it has no header with a row of as many cells under it, in UTF-8"

    def __init__(self, needed: Sequence[str]) -> None:
        self._needed, self._header = needed, list[str]()
        self._delimiter = self._declared = self._unended = ""
        self._rank, self._has_rows = (False, False), False
        """Whether the header names a needed metric, and whether it is no comment."""

    def _record(self, line: str) -> Record | None:
        row, self._unended = self._unended + line, ""
        if declared := re.fullmatch(r'"?sep=([^"\w])"?\1* *', row, re.IGNORECASE):
            self._declared = declared[1]
            return None
        is_comment = row.lstrip().startswith("#")
        cells = self._cells(row, self._delimiter or ",", is_comment)
        if self._unended or self._takes_as_header(row, is_comment):
            return None
        if is_comment or not cells or len(cells) != len(self._header):
            return None
        self._has_rows = True
        return record_of(
            {name: cell for name, cell in zip(self._header, cells, strict=True) if name and cell}
        )

    def _takes_as_header(self, row: str, is_comment: bool) -> bool:
        """A title may come first, NumPy's header is a comment, and a retry may write another header."""
        has_own = not self._has_rows or not self._rank[0]
        delimiter = self._declared or (max(",\t;|", key=row.count) if has_own else self._delimiter)
        cells = self._cells(row, delimiter, True)
        if not any(cells) or any(number_in(cell) is not None for cell in cells):
            return False
        rank = any(may_name(cell, self._needed) for cell in cells), not is_comment
        is_again = not is_comment and not {*self._header}.isdisjoint(filter(None, cells))
        if is_header := is_again or (rank[0] > self._rank[0] if self._has_rows else rank >= self._rank):
            self._header, self._delimiter, self._rank = cells, delimiter, rank
        return is_header

    def _cells(self, row: str, delimiter: str, is_ended: bool) -> list[str]:
        try:
            cells = [cell.strip() for cell in next(csv.reader([row], delimiter=delimiter, strict=True))]
        except csv.Error as error:
            # A quoted cell has several lines.
            if not is_ended and "end of data" in str(error) and len(row) < _LONGEST_ROW:
                self._unended = f"{row}\n"
            return []
        return [
            cell.replace(".", "").replace(",", ".")
            if delimiter == ";" and _DECIMAL_COMMA.fullmatch(cell)
            else cell
            for cell in cells
        ]


NewParser = Callable[[Sequence[str]], Parser]
"""It takes the names of the needed metrics."""
_BY_SUFFIX: dict[str, NewParser] = {
    **dict.fromkeys((".csv", ".tsv"), Csv),
    **dict.fromkeys((".json", ".jsonl", ".ndjson", ".txt", ".log"), lambda _: JsonLines()),
}
SUFFIXES = tuple(_BY_SUFFIX)


def parser_for(path: Path) -> NewParser | None:
    return (lambda _: Events()) if "tfevents" in path.name else _BY_SUFFIX.get(path.suffix.lower())
