"""How new rows differ from those that a model was trained on."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from hpsearch.base.errors import counted, quoted
from hpsearch.base.objective import Array

Range = tuple[float, float]

_LEAST_SPANS = 2
_FEW_VALUES = 20
_SAMPLE = 10_000


@dataclass(frozen=True)
class Drift:
    """Cells of one column that have the same thing amiss."""

    column: str
    problem: str
    count: int
    rows: int
    example: str | None = None
    is_notable: bool = True
    """If not, ordinary rows have as many."""

    @property
    def key(self) -> tuple[str, str]:
        return self.column, self.problem

    def __str__(self) -> str:
        example = "" if self.example is None else f", such as {self.example}"
        return (
            f"{quoted(self.column)} {self.problem} in {self.count:,} of {counted(self.rows, 'row')}{example}."
        )


def added_up(drifts: Iterable[Drift], rows: int) -> list[Drift]:
    """Those of a source's batches, as one for each column and problem."""
    totals: dict[tuple[str, str], Drift] = {}
    for each in drifts:
        total = totals.get(each.key, replace(each, count=0, rows=rows))
        is_notable = total.is_notable or each.is_notable
        totals[each.key] = replace(total, count=total.count + each.count, is_notable=is_notable)
    return list(totals.values())


def plausible_range(known: Array, least_margin: float = 0.0) -> Range | None:
    """So wide that more rows from the same source stay inside, and so round that it shows no row's value."""
    if not len(known):
        return None
    least, most = float(known.min()), float(known.max())
    some = np.r_[known[:: len(known) // _SAMPLE + 1], least, most].astype(np.float64)
    offsets = some - (middle := float(np.quantile(some, 0.5, method="lower")))
    # A few values say little about how far the next one may lie.
    doubt = 1 + _FEW_VALUES / max(int(np.count_nonzero(offsets)), 1)
    margin = max(_LEAST_SPANS * (most - least), least_margin) or max(abs(middle), 1.0)
    below, above = (doubt * max(margin, _tail_reach(side[side > 0])) for side in (-offsets, offsets))
    return -_rounded_up(below - least, below), _rounded_up(most + above, above)


def _tail_reach(distances: Array) -> float:
    """A tail whose end is ten times as far out as its start may go ten times as far again."""
    return float(distances.max() ** 2 / np.quantile(distances, 0.8)) if len(distances) else 0.0


def _rounded_up(value: float, margin: float) -> float:
    digits = -math.floor(math.log10(margin / 2))
    return round(math.ceil(value * 10.0**digits) / 10.0**digits, digits)


def coarse_share(share: float) -> float:
    """To one digit. It is 0 only if it was."""
    return float(f"{share:.1g}")
