"""One column across all of a table's parts, read as numbers, as dates or as text.

Where a cell can be read in two ways, the first of these decides: the user's option, the column's other cells
in that file, the file's other columns, the other files, and how the training files were read.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
import polars as pl

from hpsearch.base.errors import InputError, counted, did_you_mean, printable, quoted
from hpsearch.base.objective import Array
from hpsearch.tabular.columns.spellings import TRUTH, as_text, is_boolean, is_no_value, tidy
from hpsearch.tabular.columns.values import Coded, DateOrder
from hpsearch.tabular.data.cells.dates import Dates, parse_iso, seconds_from_numbers
from hpsearch.tabular.data.cells.numbers import (
    evident_mark,
    parse_numbers,
    parse_whole_numbers,
    reads_both_ways,
)
from hpsearch.tabular.data.readers.joining import place
from hpsearch.tabular.data.readers.part import ReadRequest, TablePart
from hpsearch.tabular.settings.data import DecimalMark

_SAMPLE = 2000
_LARGEST = float(np.finfo(np.float32).max)
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass
class Column:
    name: str
    parts: Sequence[TablePart]
    request: ReadRequest
    role: str = "column"
    parts_before_test: int | None = None
    """Nothing is inferred from the later ones."""
    notes: list[str] = field(default_factory=list)
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    """These two are what reading found, if any cell depended on them."""
    respellings: dict[str, str] = field(default_factory=dict)
    """The texts that reading changed."""
    sample: Callable[[], Sequence[TablePart]] = tuple
    """Of every file, where the parts are only some blocks. It is asked for only when a cell is ambiguous."""
    is_model_input: bool = False
    """A trained model takes a number that 32 bits cannot hold as it takes infinity."""
    lone_truth_is_boolean: bool = False
    found_lone_truth: bool = False
    """Whether that made a difference. `Inference` says what it is."""

    def __post_init__(self) -> None:
        self.cells = [part.columns[require(part, self.name, self.role)] for part in self.parts]
        self.missing = (*self.request.options.missing, *self.request.usual.missing)
        self.rows_before_test = sum(map(len, self.parts[: self.parts_before_test]))
        self.thinning = self.parts[0].thinning

    @property
    def is_nested(self) -> bool:
        return not all(
            each.dtype.is_numeric() or each.dtype in (pl.String, pl.Datetime) for each in self.cells
        )

    def place(self, row: int) -> str:
        return place(self.parts, row)

    def texts(self) -> Coded:
        written = Coded.of(pl.concat([as_text(cells) for _, cells in self._pieces()]))
        plain = tidy(written.texts, self.missing)
        changed = plain != written.texts
        self.respellings = dict(zip(written.texts.filter(changed), plain.filter(changed), strict=True))
        return written.respelled(plain)

    def numbers(self, dtype: type[np.floating] = np.float32) -> Array:
        """With NaN for missing."""
        return _joined([self._numbers(part, cells) for part, cells in self._pieces()], dtype)

    def seconds(self, dtype: type[np.floating] = np.float32) -> Array:
        """Since 1970, with NaN for missing."""
        return _joined([self._seconds(part, cells) for part, cells in self._pieces()], dtype)

    def weights(self) -> Array:
        weights = self.numbers()
        if len(wrong := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
            found = "missing" if np.isnan(weights[wrong[0]]) else f"{weights[wrong[0]]:g}"
            raise InputError(
                f"{self.place(int(wrong[0]))}: the weight {quoted(self.name)} is {found}. "
                "It must be 0 or more."
            )
        return weights

    def _pieces(self) -> Iterator[tuple[TablePart, pl.Series]]:
        if self.is_nested:
            raise InputError(f"{self.parts[0].name}: {quoted(self.name)} holds lists or binary data.")
        return zip(self.parts, self.cells, strict=True)

    def _numbers(self, part: TablePart, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_numeric():
            numbers = cells if cells.dtype == pl.Float32 else cells.cast(pl.Float64)
        elif cells.dtype == pl.String and (whole := parse_whole_numbers(cells)) is not None:
            numbers = whole
        else:
            cells = as_text(cells)
            numbers = parse_numbers(cells, self._decimal_mark(part, cells))
            if len(wrong := self._unread(cells, numbers)):
                words = cells.gather(wrong).str.strip_chars().str.to_lowercase()
                if not (is_boolean(words.unique().head(30).to_list()) and numbers.is_in([0.0, 1.0]).all()):
                    self._refuse(part, cells, wrong, "a number")
                numbers = numbers.scatter(wrong, words.replace_strict(TRUTH, return_dtype=pl.Float64))
                if self.is_model_input:
                    self.notes.append(
                        f"{quoted(self.name)} is numeric, so cells like {quoted(words[0])} count as 1 or 0."
                    )
        numbers = self._without_sentinels(numbers)
        if self.is_model_input or numbers.dtype in (pl.Float32, pl.Int64):
            return numbers
        extremes = pl.Series([numbers.min(), numbers.max()], dtype=pl.Float64)
        if (extremes.abs() > _LARGEST).any():
            huge = (numbers.is_finite() & (numbers.abs() > _LARGEST)).arg_true()
            if len(huge):
                self._refuse(part, cells, huge, "a number that 32 bits can hold")
        return numbers

    def _without_sentinels(self, numbers: pl.Series) -> pl.Series:
        for word in self.missing:
            with suppress(ValueError):
                numbers = numbers.clone().scatter((numbers == float(word)).arg_true(), None)
        return numbers

    def _decimal_mark(self, part: TablePart, cells: pl.Series) -> DecimalMark:
        if self.request.options.decimal:
            return self.request.options.decimal
        marked = cells.filter(cells.str.contains_any([".", ","]))
        if marked.is_empty():
            return "."
        mark = evident_mark(spread(marked))
        if mark is None and len(marked) > _SAMPLE:
            mark = evident_mark(marked)
        if mark is None and (open_cells := reads_both_ways(cells)).any():
            mark = _file_mark(part) or self._settle_mark(part, cells, open_cells.arg_true()[0])
        self.decimal = self.decimal or mark
        return mark or "."

    def _settle_mark(self, part: TablePart, cells: pl.Series, row: int) -> DecimalMark:
        example = cells[row].strip()
        if "," not in example and part.separator in (",", None):
            is_like_training = part.separator is None and self.request.usual.decimal == ","
            if not is_like_training:
                return "."
        parts = sorted([*self.parts, *self.sample()], key=lambda other: other.name != part.name)
        others = (_file_mark(other) for other in parts if other.separator == part.separator)
        if mark := next(filter(None, others), self.request.usual.decimal):
            return mark
        if "," not in example and part.separator != ";":
            self.notes.append(
                f"{part.name}: took the point in numbers like {quoted(example)} as the decimal mark. "
                'If it marks thousands, set data.decimal to ",".'
            )
            return "."
        raise InputError(
            f"{part.place(row)}: {quoted(example)} in {quoted(self.name)} is ambiguous: its mark could "
            'be for decimals or for thousands. Set data.decimal to the decimal mark, "." or ",".'
        )

    def _seconds(self, part: TablePart, cells: pl.Series) -> pl.Series:
        if cells.dtype == pl.Datetime:
            return cells.dt.epoch("s")
        # For a few rows, the steps below cost more than parsing. For many, a miss would parse them twice.
        is_few_texts = cells.dtype == pl.String and len(cells) <= _SAMPLE and not self.missing
        if is_few_texts and (iso := parse_iso(cells)).null_count() == cells.null_count():
            return iso
        first_cells = as_text(cells.head(_SAMPLE)).str.strip_chars()
        if cells.dtype != pl.String or first_cells.cast(pl.Float64, strict=False).is_finite().any():
            cells = as_text(cells).str.strip_chars()
            seconds = seconds_from_numbers(cells.cast(pl.Float64, strict=False))
            if len(self._unread(cells, seconds)):
                seconds = seconds.fill_null(self._written_dates(part, cells))
        else:
            seconds = self._written_dates(part, cells)
        if self.missing:
            seconds = seconds.clone().scatter((tidy(cells, self.missing) == "").arg_true(), None)
        if len(wrong := self._unread(cells, seconds)):
            order = f", with the {_ORDERS[self.date_order]} like the others" if self.date_order else ""
            self._refuse(part, cells, wrong, f"a date{order}")
        return seconds

    def _written_dates(self, part: TablePart, cells: pl.Series) -> pl.Series:
        dates = Dates.parse(cells)
        if not (open_cells := dates.depends_on_order).any():
            return dates.best()
        order = self.request.options.date_order
        if order is None:
            is_like_training = self.request.usual.date_order == "ymd" and (
                dates.readings["ymd"].null_count() <= dates.best().null_count()
            )
            order = "ymd" if is_like_training else dates.evident_order()
            if order is None and not dates.is_ambiguous.any():
                return dates.best()
            order = order or self._settle_order(part, cells, dates.is_ambiguous.arg_true()[0])
            if order not in (self.date_order, self.request.usual.date_order):
                self.notes.append(
                    f"{quoted(self.name)}: read dates like {quoted(cells[open_cells.arg_true()[0]])} "
                    f"with the {_ORDERS[order]}. If that is wrong, set data.date_order."
                )
        self.date_order = order
        return dates.readings[order]

    def _settle_order(self, part: TablePart, cells: pl.Series, row: int) -> DateOrder:
        sampled = {each.name: each.columns[own] for each in self.sample() if (own := each.find(self.name))}
        in_file = [sampled[part.name]] if part.name in sampled else []
        for group in (in_file, part.columns.values(), [*self.cells, *sampled.values()]):
            texts = (each for each in group if each.dtype == pl.String and _might_be_dates(each))
            orders: set[DateOrder | None] = {Dates.parse(each).evident_order() for each in texts}
            if len(found := [order for order in orders if order]) == 1:
                return found[0]
        if self.request.usual.date_order:
            return self.request.usual.date_order
        if cells[row].split()[0].count(".") == 2:  # nobody writes the month first with points
            return "dmy"
        raise InputError(
            f"{part.place(row)}: {quoted(cells[row])} in {quoted(self.name)} is ambiguous: the day or the "
            "month could come first. Set data.date_order to dmy or mdy, or write dates like 2024-01-31."
        )

    def _unread(self, cells: pl.Series, parsed: pl.Series) -> pl.Series:
        """The rows whose cells have no value, and are no spelling of a missing one."""
        if parsed.null_count() == cells.null_count():
            return pl.Series(dtype=pl.UInt32)
        rows = (parsed.is_null() & cells.is_not_null()).arg_true()
        return rows.filter(~is_no_value(cells.gather(rows), self.missing))

    def _refuse(self, part: TablePart, cells: pl.Series, rows: pl.Series, expected: str) -> NoReturn:
        more = f" The same goes for {counted(len(rows) - 1, 'later cell')}." if len(rows) > 1 else ""
        way_out = {
            "column": ", or give the column another kind under data.features",
            "label": ", or set data.task to multiclass",
        }.get(self.role, "")
        raise InputError(
            f"{part.place(rows[0])}: {quoted(cells[rows[0]])} in {quoted(self.name)} is not {expected}."
            f"{more} Correct it, or list it under data.missing{way_out}."
        )


def require(part: TablePart, name: str, role: str) -> str:
    if (own := part.find(name)) is None:
        raise InputError(f"{part.name}: the {role} {quoted(name)} is missing. {column_hint(part, name)}")
    return own


def column_hint(part: TablePart, name: str) -> str:
    if not part.has_header:
        return f"The file has no header, so its columns are column_1 to column_{len(part.columns)}."
    hint = did_you_mean(name, map(printable, part.columns), otherwise="Its columns are")
    if len(part.columns) == 1 and part.separator:
        return f"{hint} If the file has more than one column, set data.separator."
    return hint


def spread(cells: pl.Series, count: int = _SAMPLE) -> pl.Series:
    """All the cells, or a seeded sample of many, in order."""
    if len(cells) <= count:
        return cells
    return cells.gather(np.sort(np.random.default_rng(0).choice(len(cells), count, replace=False)))


def _file_mark(part: TablePart) -> DecimalMark | None:
    """The decimal mark of the first column of numbers that shows it."""
    for cells in part.columns.values():
        if cells.dtype.is_float() and part.separator:
            return "."
        if cells.dtype == pl.String and (mark := evident_mark(sample := spread(cells))):
            known = sample.filter(~is_no_value(sample, ()))
            if parse_numbers(known, mark).null_count() <= len(known) / 10:
                return mark
    return None


def _might_be_dates(cells: pl.Series) -> bool:
    return bool(cells.drop_nulls().head(20).str.contains(r"^\s*[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2}").any())


def _joined(pieces: list[pl.Series], dtype: type[np.floating]) -> Array:
    kind = pl.Float32 if dtype is np.float32 else pl.Float64
    # Through Float64, so that a number is rounded the same way whatever type its file gave it.
    floats = [piece if piece.dtype == kind else piece.cast(pl.Float64).cast(kind) for piece in pieces]
    return pl.concat(floats).to_numpy()
