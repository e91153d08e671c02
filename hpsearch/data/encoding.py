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

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, SerializeAsAny

from hpsearch.columns.scaling import AffineScaling, QuantileScaling
from hpsearch.columns.values import DateOrder
from hpsearch.spec.data import ReadOptions
from hpsearch.tasks.base import Task
from hpsearch.tasks.registry import TASKS

Kind = Literal["numeric", "datetime", "ordinal", "one_hot", "embedding"]

TICK_SECONDS = 128
"""The resolution of float32 at today's seconds since 1970. A day is a whole number of ticks."""

CLIP = 5.0
"""Scaled measures are squeezed into +-CLIP by z / sqrt(1 + (z / CLIP)^2), so that no outlier dominates."""


def _restored(registry: Mapping[str, type[BaseModel]], key: str) -> BeforeValidator:
    """Stored fields become an instance of the class that they name."""
    return BeforeValidator(lambda given: registry[given[key]](**given) if isinstance(given, dict) else given)


class Feature(BaseModel, frozen=True):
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


class Reading(BaseModel, frozen=True):
    """How the training files were read. It settles whatever a later file leaves open."""

    options: ReadOptions = ReadOptions()
    columns: tuple[str, ...] = ()
    """Every column in order, if the training files had no header."""
    weight: str | None = None


class Encoding(BaseModel, frozen=True):
    features: tuple[Feature, ...]
    scalings: dict[str, AffineScaling | QuantileScaling]
    """By name: `standard`, `robust` or `quantile`."""
    label: Annotated[SerializeAsAny[Task], _restored(TASKS, "task")]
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
