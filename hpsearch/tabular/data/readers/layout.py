"""Finds the table in a grid of text: its header among titles, and its rows among blanks and footers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median_high

import numpy as np
import polars as pl

from hpsearch.base.errors import InputError, counted, quoted
from hpsearch.base.objective import Array
from hpsearch.tabular.columns.spellings import NO_VALUE, TRUTH
from hpsearch.tabular.data.cells.dates import Dates
from hpsearch.tabular.data.cells.numbers import parse_numbers
from hpsearch.tabular.data.readers.part import ReadRequest, TablePart, check_width, make_part, name_key

HEAD_ROWS, FOOTER_ROWS = 300, 10

Grid = Sequence[Sequence[str]]

_VALUE = re.compile(r"[-+(\u2212$€£¥ ]*[.,]?\d[-+\d.,:/'\u2019\seETZ]*(%|[$€£¥)]|[AaPp][Mm])?")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    start: int
    """The index in the grid of the first row of data."""
    notes: tuple[str, ...] = ()


def looks_like_value(cell: str) -> bool:
    """A number or a date, as opposed to a name."""
    return len(cell) < 50 and _VALUE.fullmatch(cell) is not None


def count_names(row: Sequence[str], request: ReadRequest) -> int:
    initials = request.initials
    likely = (
        cell for cell in set(row) if (first := cell.lstrip()[:1].lower()) in initials or not first.isascii()
    )
    return len(request.keys & {name_key(cell) for cell in likely if len(cell) < 1000})


def could_be_data(row: Sequence[str], header: Sequence[str] | None, request: ReadRequest) -> bool:
    """Whether a row that looks like totals, units or a remark must be given to a model all the same."""
    if not (request.is_to_predict or next(filter(None, row), None) in request.categories):
        return False
    measured = request.keys - set(map(name_key, request.texts))
    names = header or numbered_names(len(row))
    cells = [cell.strip() for name, cell in zip(names, row, strict=False) if name_key(name) in measured]
    words = {*NO_VALUE, *TRUTH, *(word.lower() for word in request.options.missing + request.usual.missing)}
    rest = pl.Series([cell for cell in cells if cell.lower() not in words], dtype=pl.String)
    numbers = parse_numbers(rest, ".").fill_null(parse_numbers(rest, ","))
    return not (numbers.has_nulls() and numbers.fill_null(Dates.parse(rest).best()).has_nulls())


def numbered_names(count: int) -> list[str]:
    return [f"column_{at + 1}" for at in range(count)]


def find_layout(name: str, grid: Grid, request: ReadRequest) -> Layout:
    check_width(name, max(map(len, grid), default=0))
    rows = _FirstRows([[cell.strip() for cell in row] for row in grid], request)
    if not rows.wide:
        raise InputError(f"{name}: is empty.")
    given = request.options.header
    if given is False:
        return rows.without_header(
            rows.wide[0] if rows.first_data is None else min(rows.wide[0], rows.first_data)
        )
    if given is not None and given is not True:
        if given > len(grid) or not any(rows.cells[given - 1]):
            raise InputError(f"{name}: data.header is row {given}, which is empty.")
        return Layout(rows.cells[given - 1], given)

    index = rows.named_header()
    if index is None and request.usual.header is not False:
        index = rows.likely_header()
    if index is None and given is None:
        note = (
            "has no header, so its columns are called column_1, column_2, ... If it has one, set data.header."
        )
        start = next(at for at, row in enumerate(rows.cells) if at == rows.wide[0] or rows.is_data(row))
        return rows.without_header(start, *[note] * (request.usual.header is not False))
    index = rows.wide[0] if index is None else index
    notes = []
    if any(any(row) for row in rows.cells[:index]):
        notes.append(f"took row {index + 1} as the header. If that is wrong, set data.header.")
    start = index + 1
    while start < min(index + 3, len(grid) - 1) and rows.is_caption(rows.cells[start]):
        if could_be_data(rows.cells[start], rows.cells[index], request):
            break
        start += 1
        notes.append(f"left out row {start}, which looks like more of the header.")
    return Layout(rows.cells[index], start, tuple(notes))


class _FirstRows:
    """The first rows of a grid, judged against the columns that hold numbers or dates further down."""

    def __init__(self, cells: list[list[str]], request: ReadRequest) -> None:
        self.cells, self.request = cells, request
        filled = {at: count for at, row in enumerate(cells) if (count := sum(map(bool, row)))}
        lower = list(filled)[len(filled) // 2 :][-50:]
        self.width = median_high(filled[at] for at in lower) if lower else 0
        self.wide = [at for at, count in filled.items() if count > self.width / 2]
        self.typed = [
            column
            for column in range(max(map(len, cells), default=0))
            if _mostly_values([cells[at][column] for at in lower if column < len(cells[at])])
        ]
        full = (at for at in self.wide if filled[at] >= self.width and self.is_data(cells[at]))
        self.first_data = next(full, None)

    def is_data(self, row: list[str]) -> bool:
        return _mostly_values(self._in_typed(row))

    def is_caption(self, row: list[str]) -> bool:
        """Such as a row of units. One word alone is more likely a mistake, which must be reported."""
        words = [cell for cell in self._in_typed(row) if cell.lower() not in NO_VALUE]
        is_missing = any(word in self.request.options.missing + self.request.usual.missing for word in words)
        return len(words) > 1 and not is_missing and not any(map(looks_like_value, row))

    def without_header(self, start: int, *notes: str) -> Layout:
        """`start` is the first row that looks like data. One above it may only have many gaps."""
        above = [at for at in range(start) if any(self.cells[at])]
        while above and len(row := self.cells[above[-1]]) == len(self.cells[start]):
            if not could_be_data(row, None, self.request):
                break
            start = above.pop()
        if above:
            notes += (f"left out {counted(len(above), 'row')} above the table, from row {above[0] + 1}.",)
        return Layout(None, start, notes)

    def named_header(self) -> int | None:
        last = len(self.cells) if self.first_data is None else self.first_data
        scores = {
            at: (
                found,
                not self.is_data(self.cells[at]),
                len(set(self.cells[at]) - {""}),
                at if self.typed else -at,
            )
            for at in self.wide
            if at <= last and (found := count_names(self.cells[at], self.request))
        }
        return max(scores, key=scores.__getitem__, default=None)

    def likely_header(self) -> int | None:
        if self.first_data is None:
            return max(self.wide[:10], key=lambda at: min(len(set(self.cells[at]) - {""}), self.width))
        above = [at for at in self.wide if at < self.first_data and self._has_words(self.cells[at])]
        if above:
            return max(reversed(above), key=lambda at: len(set(self.cells[at]) - {""}))
        return self.first_data if _counts_up(self._in_typed(self.cells[self.first_data])) else None

    def _has_words(self, row: list[str]) -> bool:
        return not self.is_data(row) and any(cell.lower() not in NO_VALUE for cell in self._in_typed(row))

    def _in_typed(self, row: list[str]) -> list[str]:
        return [row[column] for column in self.typed if column < len(row)]


def _mostly_values(cells: list[str]) -> bool:
    known = [cell for cell in cells if cell.lower() not in NO_VALUE]
    return sum(map(looks_like_value, known)) > len(known) / 2


def _counts_up(cells: list[str]) -> bool:
    """Names like 0, 1, 2, 3 or 2021, 2022, 2023, 2024."""
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 5]
    return len(numbers) >= max(len(cells) - 1, 4) and all(b == a + 1 for a, b in pairwise(numbers))


def assemble(
    name: str,
    layout: Layout,
    columns: list[pl.Series],
    rows: range | Array,
    request: ReadRequest,
    *,
    blanks: bool,
    is_end: bool = True,
) -> TablePart:
    """The part that these columns make, without what is not data. `blanks` keeps rows of empty cells."""
    header = layout.header or []
    header = [*header, *[""] * (len(columns) - len(header))]
    grid = TablePart(name, {str(at): cells.alias("") for at, cells in enumerate(columns)}, rows)
    grid = grid.noting(*layout.notes)
    if not blanks:
        grid = grid.keeping(~blank_rows(columns))
    grid = _without_repeats(grid, header)
    grid = _without_footer(grid, layout.header, request) if is_end else grid
    columns = list(grid.columns.values())
    if layout.header is None:
        header = numbered_names(len(columns))
    part = make_part(name, header, columns, grid.rows)
    return replace(part, notes=grid.notes + part.notes, has_header=layout.header is not None)


def blank_rows(columns: list[pl.Series]) -> Array:
    blank = np.ones(len(columns[0]), bool)
    for cells in sorted(columns, key=lambda cells: (cells.dtype == pl.String, cells.null_count())):
        empty = (
            (cells.str.strip_chars() == "").fill_null(True) if cells.dtype == pl.String else cells.is_null()
        )
        blank &= empty.to_numpy()
        if not blank.any():
            break
    return blank


def _without_repeats(grid: TablePart, header: list[str]) -> TablePart:
    """Files that were joined end to end have their headers between the rows."""
    named = [(own, cells) for own, cells in zip(header, grid.columns.values(), strict=True) if own]
    if len(named) < 2 or any(cells.dtype != pl.String for _, cells in named):
        return grid
    repeats = np.ones(len(grid), bool)
    for own, cells in named:
        repeats &= (cells.str.strip_chars(" \t\ufeff") == own).fill_null(False).to_numpy()
        if not repeats.any():
            return grid
    count, first = counted(int(repeats.sum()), "repeat"), grid.rows[int(repeats.argmax())]
    return grid.keeping(~repeats).noting(f"left out {count} of the header, first at row {first}.")


def _without_footer(grid: TablePart, header: list[str] | None, request: ReadRequest) -> TablePart:
    tails = [cells.tail(FOOTER_ROWS).to_list() for cells in grid.columns.values()]
    last_rows = [
        ["" if cell is None else str(cell).strip() for cell in row] for row in zip(*tails, strict=True)
    ]
    first = next(iter(grid.columns.values()))
    left_out: list[str] = []
    for row in reversed(last_rows[1:]):
        filled = [cell for cell in row if cell]
        is_total = len(filled) > 1 and _TOTAL.fullmatch(filled[0]) and all(map(looks_like_value, filled[1:]))
        is_remark = len(row) > 2 and filled == row[:1] and not looks_like_value(row[0])
        is_remark = is_remark and (" " in row[0] or row[0].startswith(("#", "```")))
        # A text that other rows have too is a category, whatever it says.
        if not (is_total or is_remark) or (first.dtype == pl.String and (first == row[0]).sum() > 1):
            break
        if filled != ["```"] and could_be_data(row, header, request):
            if filled[0] not in request.categories:
                at = grid.rows[len(grid) - len(left_out) - 1]
                grid = grid.noting(
                    f"kept row {at}, {quoted(filled[0])}, though it may be totals or a remark."
                )
            break
        left_out.insert(0, quoted(filled[0]))
    if not left_out:
        return grid
    end = len(grid) - len(left_out)
    return grid.keeping(np.arange(len(grid)) < end).noting(
        f"left out {counted(len(left_out), 'row')} of totals or remarks at the end, "
        f"from row {grid.rows[end]}: {', '.join(left_out)}."
    )
