"""The fitted encoding: how raw columns become a network's two input matrices.

It is plain data, fitted on training rows and stored with every export. `data/` applies it with NumPy, and
`export/` applies the same steps in Keras layers; every export checks that the two agree.

A raw column is float32 with NaN for missing (numeric, datetime), or text with "" for missing (the rest).

`numbers`, float32: first the measures, feature by feature, then one 0/1 missing flag for each feature that
has `flags_missing`. A measure that is not finite is missing, and becomes 0 after scaling.

    numeric    the value
    ordinal    the category's position in the vocabulary; missing if it is not there
    datetime   the ticks, floor(seconds since 1970 / TICK_SECONDS), then for each period the sine and the
               cosine of 2 pi * (ticks mod period) / period

`categories`, int32: for each one_hot or embedding feature, 1 + the position in the vocabulary, or 0 for any
other text (rare or unseen).
"""

from typing import Literal

from pydantic import BaseModel

from hpsearch.metrics import Task
from hpsearch.spec.data import DateOrder, ReadOptions

Kind = Literal["numeric", "datetime", "ordinal", "one_hot", "embedding"]

TICK_SECONDS = 128
"""The resolution of float32 at today's seconds since 1970. A day is a whole number of ticks."""

CLIP = 5.0
"""Scaled measures are squeezed into +-CLIP by z / sqrt(1 + (z / CLIP)^2), so that no outlier dominates."""


class _Fitted(BaseModel, frozen=True):
    pass


class Feature(_Fitted, frozen=True):
    column: str
    kind: Kind
    vocabulary: tuple[str, ...] = ()
    aliases: dict[str, str] = {}
    """Other spellings of vocabulary entries, which the exported model accepts too."""
    periods: tuple[int, ...] = ()
    """For a datetime, the cycles that it is placed on, in ticks."""
    flags_missing: bool = False
    date_order: DateOrder | None = None
    """How the training files wrote dates like 01/02/2024, if they did."""

    @property
    def is_text(self) -> bool:
        return self.kind not in ("numeric", "datetime")

    @property
    def measure_count(self) -> int:
        return 0 if self.kind in ("one_hot", "embedding") else 1 + 2 * len(self.periods)


class AffineScaling(_Fitted, frozen=True):
    """(measure - center) / spread, then the soft clip."""

    center: tuple[float, ...]
    spread: tuple[float, ...]


class QuantileScaling(_Fitted, frozen=True):
    """For each measure, linear interpolation from strictly rising knots to levels, flat past the ends."""

    knots: tuple[tuple[float, ...], ...]
    levels: tuple[tuple[float, ...], ...]


class Label(_Fitted, frozen=True):
    column: str
    task: Task
    classes: tuple[str, ...] = ()
    """In the order of the probabilities. Of two, the second is the positive one."""
    class_type: str | None = None
    """The name of the Polars type that the label had in a training frame, if it was not text."""
    center: float = 0.0
    spread: float = 1.0
    """A regression network's last layer gives (label - center) / spread."""


class Reading(_Fitted, frozen=True):
    """How the training files were read. It settles whatever a later file leaves open."""

    options: ReadOptions = ReadOptions()
    columns: tuple[str, ...] = ()
    """Every column in order, if the training files had no header."""
    weight: str | None = None


class Encoding(_Fitted, frozen=True):
    features: tuple[Feature, ...]
    scalings: dict[str, AffineScaling | QuantileScaling]
    """By name: `standard`, `robust` or `quantile`."""
    label: Label
    reading: Reading = Reading()

    @property
    def measured(self) -> list[Feature]:
        return [feature for feature in self.features if feature.measure_count]

    @property
    def categorical(self) -> list[Feature]:
        return [feature for feature in self.features if not feature.measure_count]

    @property
    def measure_count(self) -> int:
        return sum(feature.measure_count for feature in self.features)

    @property
    def number_count(self) -> int:
        return self.measure_count + sum(feature.flags_missing for feature in self.measured)
