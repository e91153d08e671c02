"""Spares a request of a few rows the reader, whose every step costs as much for one cell as for thousands.

Nothing is parsed here. A column passes only if the reader would have nothing to say of its cells: numbers in
their usual range, or categories that it has been tried on beforehand. Any other column is left to it.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.base import ColumnKind
from hpsearch.tabular.columns.numeric import Numeric
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.data.examples import Examples
from hpsearch.tabular.data.new_rows import as_examples, request_for
from hpsearch.tabular.data.readers.part import MAX_COLUMNS, TablePart
from hpsearch.tabular.data.readers.records import frame_blocks

FEW_ROWS = 16

Cells = Mapping[str, Sequence[Any]]
"""Python values, by column."""

_Shortcut = Callable[[Sequence[Any]], Array | None]


class FewRows:
    def __init__(self, encoding: Encoding) -> None:
        self._encoding, self._request = encoding, request_for(encoding, labelled=False)
        self._shortcuts = {each.column: self._shortcut(each) for each in encoding.features}

    def read(self, cells: Cells, part_without: Callable[[Collection[str]], TablePart]) -> Examples:
        """As `as_examples` reads a part with the same cells, but for drifts that are not notable."""
        inputs = {}
        for column, shortcut in self._shortcuts.items():
            if 0 < len(own := cells.get(column, ())) <= FEW_ROWS and (values := shortcut(own)) is not None:
                inputs[column] = values
        if not (rest := [each for each in self._encoding.features if each.column not in inputs]):
            return Examples(inputs)
        is_complete = all(each.column in cells for each in rest)  # If not, the error lists the columns.
        read = self._by_reader(rest, part_without(inputs.keys() if is_complete else ()))
        return Examples(inputs | read.inputs, notes=read.notes, drifts=read.drifts)

    def _by_reader(self, features: Sequence[ColumnKind], part: TablePart) -> Examples:
        return as_examples([part], self._encoding.model_copy(update={"features": features}), self._request)

    def _shortcut(self, feature: ColumnKind) -> _Shortcut:
        def tried(cells: list[Any]) -> Examples:
            column = {feature.column: pl.Series(cells, dtype=pl.String if feature.is_text else pl.Float64)}
            return self._by_reader([feature], TablePart("", column, range(len(cells))))

        if type(feature) is Numeric and not self._request.usual.missing:
            return _for_numbers(*feature.plausible or (-1e38, 1e38), not tried([None] * FEW_ROWS).warnings)
        known: dict[str | None, str] = {}
        if texts := [*filter(None, feature.categories), *filter(feature.aliases.get, feature.aliases)]:
            read, gaps = tried(texts), tried([None] * FEW_ROWS)
            if not (read.notes or read.drifts):
                known |= zip(texts, read.inputs[feature.column], strict=True)
            if not gaps.warnings:
                known[None] = gaps.inputs[feature.column][0]
        return _for_categories(known)


def cells_of(data: Any) -> Cells | None:
    """Those of a Polars or pandas frame, if it has few rows."""
    is_polars = isinstance(data, pl.DataFrame)
    if not (is_polars or (hasattr(data, "iloc") and data.ndim == 2)):
        return None
    if not (0 < len(data) <= FEW_ROWS and data.shape[1] <= MAX_COLUMNS):
        return None
    if is_polars:  # Dates and the like would be converted in vain.
        return {each.name: [] if each.dtype.is_temporal() else each.to_list() for each in data.get_columns()}
    pairs = zip(data.columns.tolist(), data.to_numpy(object).T.tolist(), strict=True)
    return dict(reversed(list(pairs)))  # Of two columns with one name, the first counts.


def frame_without(frame: Any, names: Collection[str]) -> TablePart:
    kept = [at for at, name in enumerate(frame.columns) if name not in names]
    return next(frame_blocks("the frame", getattr(frame, "iloc", frame)[:, kept], None))


def _for_numbers(least: float, most: float, allows_gaps: bool) -> _Shortcut:
    def is_usual(cell: Any) -> bool:
        return (type(cell) in (float, int) and least <= cell <= most) or (allows_gaps and _is_gap(cell))

    return lambda cells: np.array(cells, float).astype(np.float32) if all(map(is_usual, cells)) else None


def _for_categories(known: Mapping[str | None, str]) -> _Shortcut:
    def look_up(cell: Any) -> str | None:
        if type(cell) in (str, int, bool):
            return known.get(str(cell).lower() if type(cell) is bool else str(cell))
        return known.get(None) if _is_gap(cell) else None

    return lambda cells: None if None in (found := list(map(look_up, cells))) else np.array(found, object)


def _is_gap(cell: Any) -> bool:
    return cell is None or (type(cell) is float and math.isnan(cell))
