"""The formats that a program appends to. One parser is made for each pass through a file."""

import csv
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from hpsearch.trials.command.reports.files.events import Events
from hpsearch.trials.command.reports.files.records import Record, number_in, record_of

_LONGEST_ROW = 2**16


class Parser(Protocol):
    def parse(self, content: bytes, is_whole: bool) -> tuple[list[Record], int]:
        """The records that are complete, and how many bytes they take. `is_whole` if no more will come."""


class _Lines:
    def parse(self, content: bytes, is_whole: bool) -> tuple[list[Record], int]:
        end = len(content) if is_whole else content.rfind(b"\n") + 1
        lines = content[:end].decode("utf-8-sig", errors="replace").split("\n")
        return [record for line in lines if line.strip() and (record := self._record(line))], end

    def _record(self, line: str) -> Record | None:
        raise NotImplementedError


class JsonLines(_Lines):
    def _record(self, line: str) -> Record | None:
        with suppress(ValueError, RecursionError):
            if isinstance(fields := json.loads(line), dict):
                return record_of(fields)
        return None


class Csv(_Lines):
    def __init__(self) -> None:
        self._header: list[str] = []
        self._delimiter = self._unended = ""

    def _record(self, line: str) -> Record | None:
        self._delimiter = self._delimiter or max(",\t;", key=line.count)
        row, self._unended = self._unended + line, ""
        try:
            cells = [cell.strip() for cell in next(csv.reader([row], delimiter=self._delimiter, strict=True))]
        except csv.Error as error:
            if "end of data" in str(error) and len(row) < _LONGEST_ROW:  # A quoted cell has several lines.
                self._unended = f"{row}\n"
            return None
        # A retry that appends may write its header again, and with other columns.
        is_like_header = not self._header or not {*self._header}.isdisjoint(filter(None, cells))
        if is_like_header and all(number_in(cell) is None for cell in cells if cell not in self._header):
            self._header = cells
        elif len(cells) == len(self._header):
            return record_of(
                {name: cell for name, cell in zip(self._header, cells, strict=True) if name and cell}
            )
        return None


_BY_SUFFIX: dict[str, Callable[[], Parser]] = {
    **dict.fromkeys((".csv", ".tsv"), Csv),
    **dict.fromkeys((".json", ".jsonl", ".ndjson", ".txt", ".log"), JsonLines),
}
SUFFIXES = tuple(_BY_SUFFIX)


def parser_for(path: Path) -> Callable[[], Parser] | None:
    return Events if "tfevents" in path.name else _BY_SUFFIX.get(path.suffix.lower())
