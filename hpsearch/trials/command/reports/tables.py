"""Reads a printed table's rows as if each cell had its name beside it."""

import re
from collections.abc import Iterable

from hpsearch.trials.command.reports.counters import WRITTEN
from hpsearch.trials.command.reports.words import UNITS, split_unit, words_of

_BORDERS = "|│┃║"
_BETWEEN_CELLS = re.compile(rf"[{_BORDERS}\t]|  |(?<!\d),|,(?!\d)")
_SPACED = re.compile(rf"[{_BORDERS}\t]|  |\d [-+$]?[\d.]+(?![\d.]*:)")
"""Of a row whose cells are not separated by commas, so that its numbers may have some."""
_VALUE = re.compile(rf"(?:{WRITTEN})(?:%|/[\d,]+| ?(?:{'|'.join(UNITS)}))?", re.IGNORECASE)
_HEADER_CELL = re.compile(r"[^\W\d][^=:]{0,60}")


class Tables:
    def __init__(self, metrics: Iterable[str]) -> None:
        self._last_words = {word for name in metrics for word in split_unit(name)[0][-1:]}
        self._headers: list[list[str]] = []
        """The last one that names a metric: split at its borders, and at every space."""

    def as_pairs(self, line: str) -> str:
        """Any other line stays as it is."""
        if "=" in line or ": " in line:
            return line
        is_csv = not _SPACED.search(line.strip())
        parts = _BETWEEN_CELLS.split(line.replace(",", "\t") if is_csv else line)
        splits = [[cell for part in parts if (cell := part.strip())]]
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
