"""Reads a printed table's rows as if each cell had its name beside it."""

import re
from collections.abc import Iterable

from hpsearch.trials.command.reports.counters import NUMBER
from hpsearch.trials.command.reports.words import words_of

_BORDERS = "|│┃║"
_BETWEEN_CELLS = re.compile(rf"[{_BORDERS},\t]|  ")
_VALUE = re.compile(rf"(?:{NUMBER})(?:%|/\d+)?", re.IGNORECASE)
_HEADER_CELL = re.compile(r"[^\W\d][^=:]{0,60}")


class Tables:
    def __init__(self, metrics: Iterable[str]) -> None:
        self._last_words = {word for name in metrics for word in words_of(name)[-1:]}
        self._headers: list[list[str]] = []
        """The last one that names a metric: split at its borders, and at every space."""

    def as_pairs(self, line: str) -> str:
        """Any other line stays as it is."""
        if "=" in line or ": " in line:
            return line
        splits = [[cell for part in _BETWEEN_CELLS.split(line) if (cell := part.strip())]]
        splits.append(" ".join(splits[0]).split())
        cells = splits[0]
        if len(splits[1]) < 2 or len(splits[1]) > 100:
            return line
        if len(cells) == 2 and _HEADER_CELL.fullmatch(cells[0]) and _VALUE.fullmatch(cells[1]):
            if any(border in line for border in _BORDERS):
                return f"{cells[0]}: {cells[1]}"
        elif all(map(_HEADER_CELL.fullmatch, cells)) and not any(map(_VALUE.fullmatch, splits[1])):
            is_header = len(cells) > 1 or splits[1][0].lower() in ("epoch", "step")
            if is_header and not self._last_words.isdisjoint(words_of(line)):
                self._headers = splits
            return line
        for header, row in zip(self._headers, splits, strict=False):
            numbers = sum(bool(_VALUE.fullmatch(cell)) for cell in row)
            if len(row) == len(header) > 1 and 2 * numbers > len(row):
                return ", ".join(f"{name}={cell}" for name, cell in zip(header, row, strict=True))
        return line
