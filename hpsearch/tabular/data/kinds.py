"""Infers from a sample of its cells what a column holds."""

import re

import numpy as np
import polars as pl

from hpsearch.base.errors import InputError, quoted
from hpsearch.tabular.columns.spellings import as_text, is_boolean, is_no_value
from hpsearch.tabular.columns.values import Content
from hpsearch.tabular.data.cells.dates import DATE_LIKE, Dates, seconds_from_numbers
from hpsearch.tabular.data.cells.numbers import parse_numbers
from hpsearch.tabular.data.column import Column, spread

_FEW = 12
_FLOAT32_EXACT = 1 << 24
_ID_WORDS = {"id", "uuid", "guid", "idx", "rownames", "rowid", "zip", "zipcode", "postcode"}
_TIME_WORDS = {
    "time",
    "timestamp",
    "date",
    "datetime",
    "ts",
    "epoch",
    "at",
    "created",
    "updated",
    "when",
    "day",
}


def infer_content(column: Column) -> Content:
    pieces, is_label = column.cells[: column.parts_before_test], column.role == "label"
    if all(cells.dtype == pl.Datetime for cells in pieces):
        return "dates" if any(cells.count() for cells in pieces) else "nothing"
    if all(cells.dtype.is_float() for cells in pieces) and _has_fractions(pieces[0].head(100)):
        return "numbers"
    known = _sample(pieces, column)
    if known.is_empty():
        return "nothing"
    numbers = parse_numbers(known, ".")
    if numbers.has_nulls():
        if is_boolean(known.unique().head(50).to_list()):
            return "text"
        numbers = numbers.fill_null(parse_numbers(known, ","))
    if _mostly(known, numbers.is_not_null()):
        if _has_fractions(numbers):
            return "numbers"
        if not is_label and not numbers.has_nulls() and _are_dates(column.name, numbers):
            return "dates"
        if any(map(_has_leading_zeros, pieces)):
            return "text"
        return "text" if not is_label and _are_codes(column.name, numbers.drop_nulls()) else "numbers"
    might_be_dates = known.str.contains(DATE_LIKE)
    if might_be_dates.sum() > len(known) / 2 and _mostly(known, Dates.parse(known).best().is_not_null()):
        return "dates"
    units = known.str.extract(r"^-?[0-9][0-9.,]* ?([^0-9]{1,6})$")
    if not units.has_nulls() and units.n_unique() == 1 and known.n_unique() > _FEW:
        column.notes.append(
            f"{quoted(column.name)} is read as text. To use cells like {quoted(known[0])} as numbers, "
            "remove their unit."
        )
    elif numbers.null_count() < len(known) / 2:
        column.notes.append(
            f"{quoted(column.name)} is read as text: most of its cells are numbers, but not those like "
            f"{quoted(known.filter(numbers.is_null())[0])}. "
            "If such cells are missing, list them under data.missing."
        )
    return "text"


def holds_numbers(column: Column) -> bool:
    """Whether every cell can be read as one, whatever it stands for."""
    try:
        column.numbers()
    except InputError:
        return False
    return True


def is_named_like_an_id(name: str) -> bool:
    words = _words(name)
    return bool(_ID_WORDS & set(words[-1:])) or words == ["index"] or words[:1] == ["zip"]


def _sample(pieces: list[pl.Series], column: Column) -> pl.Series:
    """Cells that have a value, as text."""
    total = sum(map(len, pieces))
    sample = pl.concat([as_text(spread(cells, 2000 * len(cells) // max(total, 1) + 1)) for cells in pieces])
    known = sample.filter(~is_no_value(sample, column.missing))
    if len(known) < min(len(sample), 200) < total and len(sample) < total:  # nearly all are missing
        every = pl.concat([as_text(cells) for cells in pieces])
        known = spread(every.filter(~is_no_value(every, column.missing)))
    return known.str.strip_chars()


def _mostly(texts: pl.Series, is_read: pl.Series) -> bool:
    """Whether the cells that were not read are mistakes, rather than categories like `4+` or `A12`."""
    wrong = texts.filter(~is_read)
    if wrong.is_empty():
        return True
    distinct = texts.filter(is_read).n_unique()
    if len(wrong) <= 2 and len(texts) > 3 * len(wrong):
        return True
    if distinct <= _FEW:
        return len(wrong) <= len(texts) / 200
    return len(wrong) <= len(texts) / 10 or wrong.n_unique() <= min(distinct / 10, 3)


def _has_fractions(numbers: pl.Series) -> bool:
    values = numbers.to_numpy()
    return bool((values[np.isfinite(values)] % 1).any())


def _has_leading_zeros(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return False
    # The pattern is too slow for every cell, so padded and quoted codes are looked for in a sample.
    suspects = pl.concat(
        [cells.filter(cells.str.starts_with("0") & (cells.str.len_bytes() > 1)), spread(cells)]
    )
    return bool(suspects.str.contains(r'^ *(?:=")?0[0-9]+"? *$').any())


def _are_dates(name: str, numbers: pl.Series) -> bool:
    if numbers.is_between(19000101, 20991231).all():
        return not seconds_from_numbers(numbers).has_nulls() and not is_named_like_an_id(name)
    if not _TIME_WORDS & set(_words(name)) or is_named_like_an_id(name):
        return False
    return any(numbers.is_between(3e8 * unit, 4e9 * unit).all() for unit in (1, 1e3, 1e6, 1e9))


def _are_codes(name: str, numbers: pl.Series) -> bool:
    """Named like one, or all of one length that is too long for a float32 to tell them apart."""
    if is_named_like_an_id(name):
        return True
    if not numbers.is_between(10 * _FLOAT32_EXACT, 1e18).all() or (numbers % 10 == 0).all():
        return False
    return numbers.log10().floor().n_unique() == 1 and numbers.n_unique() <= len(numbers) / 2


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
