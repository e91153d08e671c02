"""A column's cells and values, as tasks and kinds see them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol, Self

import numpy as np

from hpsearch.base.objective import Array

if TYPE_CHECKING:
    import polars as pl

Content = Literal["numbers", "dates", "text", "nothing"]
DateOrder = Literal["dmy", "mdy", "ymd"]


class Cells(Protocol):
    """A column that is yet to be parsed. `data.column.Column` says how."""

    name: str
    notes: list[str]
    date_order: DateOrder | None
    respellings: dict[str, str]
    rows_before_test: int
    thinning: float
    lone_truth_is_boolean: bool
    found_lone_truth: bool

    def texts(self) -> Coded: ...
    def numbers(self) -> Array: ...
    def seconds(self) -> Array: ...


@dataclass(frozen=True)
class Coded:
    """A column of text, stored as each distinct text once and a number per row."""

    texts: pl.Series
    """Distinct, in order of first appearance. "" is a missing value."""
    codes: Array

    @classmethod
    def of(cls, cells: pl.Series | list[str]) -> Self:
        import polars as pl

        cells = pl.Series(cells, dtype=pl.String) if isinstance(cells, list) else cells
        cells = cells.fill_null("") if cells.has_nulls() else cells
        texts = cells.head(50_000).unique(maintain_order=True)  # usually all of them, for far less work
        codes = cells.cast(pl.Enum(texts), strict=False)
        if codes.has_nulls():
            texts = pl.concat([texts, cells.filter(codes.is_null()).unique(maintain_order=True)])
            codes = cells.cast(pl.Enum(texts))
        return cls(texts, codes.to_physical().to_numpy())

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> Coded:
        return Coded(self.texts, self.codes[rows])

    def respelled(self, texts: pl.Series | list[str]) -> Coded:
        """With a new spelling for each text. Texts that become equal are merged."""
        if not isinstance(texts, list) and texts.equals(self.texts):
            return self
        merged = Coded.of(texts)
        return Coded(merged.texts, merged.codes[self.codes])

    def counts(self) -> Array:
        return np.bincount(self.codes, minlength=len(self.texts))

    def is_missing(self) -> Array:
        return np.asarray((self.texts == "").to_numpy()[self.codes])

    def to_objects(self) -> Array:
        return np.asarray(self.texts.to_numpy()[self.codes], dtype=object)


Values = Array | Coded
"""A parsed column: floats with NaN for missing, or text."""


def is_missing(values: Values) -> Array:
    return values.is_missing() if isinstance(values, Coded) else ~np.isfinite(values)


def as_input(values: Values) -> Array:
    return values.to_objects() if isinstance(values, Coded) else values.astype(np.float32)


def texts_and_codes(values: Values) -> tuple[pl.Series | Array, Array]:
    """Of parsed text, or of a raw column, which a worker can then encode without importing Polars."""
    if isinstance(values, Coded):
        return values.texts, values.codes
    return np.unique(values, return_inverse=True)


def examples_of(values: Values) -> list[str]:
    """The three commonest categories, or the least, middle and greatest of the numbers."""
    if isinstance(values, Coded):
        counts = values.counts() * (values.texts != "").to_numpy()
        return [values.texts[int(at)] for at in np.argsort(-counts, kind="stable")[:3] if counts[at]]
    known = np.sort(values[np.isfinite(values)])
    picked = known[[0, len(known) // 2, -1]] if len(known) else known
    return list(dict.fromkeys(f"{float(str(value)):.12g}" for value in picked))
