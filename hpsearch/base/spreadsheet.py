"""CSV that is safe to open in a spreadsheet. None and NaN become empty cells."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

import numpy as np

from hpsearch.base.objective import Array

_FORMULA = re.compile(r"\s*[=+\-@]")
_NOTHING_TO_RUN = re.compile(r"[\s=+\-@/*<>?!.]+|\s*[+-]\$?[.,]?\d[\d.,]*([eE][+-]?\d+)?%?\s*")
"""Signs with no operand, such as `+` and `+/-`, or one number, such as `-1,5` and `+5%`."""
_BLOCK_ROWS = 50_000
Columns = Mapping[str, Sequence[Any] | Array]


def write_rows(tables: Iterable[Columns], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    for index, columns in enumerate(tables):
        if not index:
            writer.writerow(map(_cell, columns))
        for start in range(0, max(map(len, columns.values()), default=0), _BLOCK_ROWS):
            block = [_cells(values[start : start + _BLOCK_ROWS]) for values in columns.values()]
            writer.writerows(zip(*block, strict=True))


def _cells(values: Sequence[Any] | Array) -> Any:
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        return np.where(np.isnan(values), "", values.astype(str)).tolist()
    return [_cell(value) for value in values]


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value)
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = text.replace("\r\n", "\n").replace("\r", "\n")  # a bare return would go unquoted, and end the row
    return f"'{text}" if _FORMULA.match(text) and not _NOTHING_TO_RUN.fullmatch(text) else text
