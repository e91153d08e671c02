"""What every reader returns, and how its columns are named and found."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from hpsearch.base.errors import InputError, quoted
from hpsearch.base.objective import Array
from hpsearch.tabular.settings.data import ReadOptions

MAX_COLUMNS = 10_000

_WORD_BREAK = re.compile(r"(?<=\w)[ _-]+(?=\w)")
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")


@dataclass(frozen=True)
class ReadRequest:
    """What the caller knows before a file is opened."""

    options: ReadOptions = field(default_factory=ReadOptions)
    """The user's overrides. They always hold."""
    usual: ReadOptions = field(default_factory=ReadOptions)
    """How the training files were read. It holds only where a file leaves the matter open."""
    names: Sequence[str] = ()
    """Columns that should be there. They identify the header, the separator and the sheet."""
    texts: Sequence[str] = ()
    """Columns whose cells must stay as they were written."""
    is_to_predict: bool = False
    """Every row that could be data is a row. So is one of empty cells, if all the columns are in `names`."""
    categories: Collection[str] = ()
    """Texts that a model knows. Whatever they say, they mark no row as totals or as a remark."""
    kept: Sequence[str] = ()
    """Columns that are copied into the output, and so must keep their source's type."""

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(map(name_key, self.names))

    @cached_property
    def initials(self) -> frozenset[str]:
        return frozenset(key[:1] for key in self.keys)


@dataclass(frozen=True)
class TablePart:
    """The rows of one file, query or frame."""

    name: str
    columns: dict[str, pl.Series]
    """Text, numbers or Datetime in UTC. Any other type cannot be used."""
    rows: range | Array
    """The number of each row, as a spreadsheet would show it."""
    notes: tuple[str, ...] = ()
    repeated: frozenset[str] = frozenset()
    has_header: bool = True
    separator: str | None = None
    thinning: float = 1
    """In a sample, the number of the source's rows for each row here."""
    is_sparse: bool = False
    """It lacks the columns that none of its rows has, which another block of its file may have."""
    originals: dict[str, pl.Series] = field(default_factory=dict)
    """The columns in their source's own types, if it has any and the request keeps columns."""

    def __len__(self) -> int:
        return len(self.rows)

    def place(self, index: int) -> str:
        return f"{self.name}: row {self.rows[index]}"

    def keeping(self, kept: Array) -> "TablePart":
        if kept.all():
            return self
        mask = pl.Series(kept)
        columns = {name: cells.filter(mask) for name, cells in self.columns.items()}
        rows = np.arange(self.rows.start, self.rows.stop) if isinstance(self.rows, range) else self.rows
        return replace(self, columns=columns, rows=rows[kept], originals={})

    def noting(self, *notes: str) -> "TablePart":
        return replace(self, notes=(*self.notes, *(f"{self.name}: {note}" for note in notes)))

    def filled_width(self) -> int:
        """The number of columns, but for empty ones at the end."""
        columns = list(self.columns.values())
        return next((at for at in range(len(columns), 0, -1) if not is_blank(columns[at - 1])), 0)

    def find(self, name: str) -> str | None:
        """This part's spelling of a column's name."""
        if name in self.columns:
            return name
        alike = self._by_key.get(name_key(name), [])
        if len(alike) > 1:
            alike = [own for own in alike if own.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 else None

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        by_key: dict[str, list[str]] = {}
        for name in self.columns:
            by_key.setdefault(name_key(name), []).append(name)
        return by_key


def make_part(
    name: str, header: Sequence[str], columns: Iterable[pl.Series], rows: range | Array
) -> TablePart:
    """Name the columns, and drop those without a name that are empty or hold a saved index."""
    check_width(name, len(header))
    names = [clean_name(given) for given in header]
    named: dict[str, pl.Series] = {}
    taken, repeated, notes = set(names), set(), []
    for own, given in zip(names, columns, strict=True):
        cells = given.alias("")  # Polars takes some names for patterns
        if is_unnamed(own):
            if is_blank(cells):
                continue
            if (own or not named) and _is_whole(cells):
                notes.append("left out a saved index column.")
                continue
            own = _free_name("column", len(named) + 1, taken)
        elif own in named:
            repeated.add(own)
            first, own = own, _free_name(own, 2, taken)
            notes.append(f"{quoted(first)} names two columns; the later one is called {quoted(own)}.")
        named[own] = cells
    return TablePart(name, named, rows, repeated=frozenset(repeated)).noting(*notes)


def is_unnamed(name: str) -> bool:
    return bool(_UNNAMED.fullmatch(clean_name(name)))


def check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{name}: has {width:,} columns, more than the limit of {MAX_COLUMNS:,}.")


def clean_name(name: str) -> str:
    visible = name.encode(errors="replace").decode().replace("\ufeff", "").replace("\u200b", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


def name_key(name: str) -> str:
    """The same for `Trip Miles` and `trip_miles`."""
    if name.isascii() and name.replace(".", "").isalnum():  # most cells that are tried as names
        return name.lower()
    return _WORD_BREAK.sub("", unicodedata.normalize("NFKC", clean_name(name)).casefold())


def natural_key(text: str) -> list[str]:
    """Sorts `part-2` before `part-10`."""
    return [piece.zfill(30) if piece.isdigit() else piece for piece in re.split(r"(\d+)", text)]


def _free_name(stem: str, number: int, taken: set[str]) -> str:
    while f"{stem}_{number}" in taken:
        number += 1
    taken.add(f"{stem}_{number}")
    return f"{stem}_{number}"


def is_blank(cells: pl.Series) -> bool:
    if cells.null_count() == len(cells):
        return True
    return cells.dtype == pl.String and bool((cells.str.strip_chars() == "").all())


def _is_whole(cells: pl.Series) -> bool:
    numbers = cells.str.strip_chars().cast(pl.Float64, strict=False) if cells.dtype == pl.String else cells
    return numbers.dtype.is_numeric() and not numbers.has_nulls() and bool((numbers % 1 == 0).all())
