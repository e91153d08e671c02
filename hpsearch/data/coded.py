"""A column of text, stored as each distinct text once and a number per row."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from hpsearch.metrics import Array


@dataclass(frozen=True)
class Coded:
    texts: pl.Series
    """Distinct, in order of first appearance. "" is a missing value."""
    codes: Array

    @classmethod
    def of(cls, cells: pl.Series) -> Self:
        cells = cells.fill_null("") if cells.has_nulls() else cells
        texts = cells.head(50_000).unique(maintain_order=True)  # usually all of them, for far less work
        codes = cells.cast(pl.Enum(texts), strict=False)
        if codes.has_nulls():
            texts = pl.concat([texts, cells.filter(codes.is_null()).unique(maintain_order=True)])
            codes = cells.cast(pl.Enum(texts))
        return cls(texts, codes.to_physical().to_numpy())

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> "Coded":
        return Coded(self.texts, self.codes[rows])

    def respelled(self, texts: pl.Series) -> "Coded":
        """With a new spelling for each text. Texts that become equal are merged."""
        if texts.equals(self.texts):
            return self
        merged = Coded.of(texts)
        return Coded(merged.texts, merged.codes[self.codes])

    def counts(self) -> Array:
        return np.bincount(self.codes, minlength=len(self.texts))

    def is_missing(self) -> Array:
        return np.asarray((self.texts == "").to_numpy()[self.codes])

    def positions(self, positions: dict[str, int], default: int) -> Array:
        """int32: what `positions` holds for each distinct text."""
        return np.array([positions.get(text, default) for text in self.texts.to_list()], np.int32)

    def to_objects(self) -> Array:
        return np.asarray(self.texts.to_numpy()[self.codes], dtype=object)


Values = Array | Coded
"""A parsed column: floats with NaN for missing, or text."""


def is_missing(values: Values) -> Array:
    return values.is_missing() if isinstance(values, Coded) else ~np.isfinite(values)


def as_input(values: Values) -> Array:
    return values.to_objects() if isinstance(values, Coded) else values.astype(np.float32)
