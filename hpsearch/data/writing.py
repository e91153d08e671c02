"""Writes CSV that is safe to open in a spreadsheet."""

import csv
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from hpsearch.errors import InputError
from hpsearch.metrics import Array

_FORMULA = re.compile(r"\s*[=+\-@]")
_NOTHING_TO_RUN = re.compile(r"[\s=+\-@/*<>?!.]+|\s*[+-]\$?[.,]?\d[\d.,]*([eE][+-]?\d+)?%?\s*")
"""Signs with no operand, such as `+` and `+/-`, or one number, such as `-1,5` and `+5%`."""
_BLOCK_ROWS = 50_000


def write_csv(columns: Mapping[str, Sequence[Any] | Array], path: Path | None) -> None:
    """Write to `path`, whole or not at all, or to stdout. None and NaN become empty cells."""
    if path is None:
        _write(columns, sys.stdout)
        return
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            _write_file(columns, path)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            _write_file(columns, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}.") from None


def _write_file(columns: Mapping[str, Sequence[Any] | Array], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        _write(columns, file)


def _write(columns: Mapping[str, Sequence[Any] | Array], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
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
