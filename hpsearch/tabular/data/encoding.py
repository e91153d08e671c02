"""The fitted encoding: how raw columns become a network's two input matrices.

It is plain data, fitted on training rows and stored with every export. `data/` applies it with NumPy, and
`export/` applies the same steps in Keras layers; every export checks that the two agree.

`numbers`, float32: first the measures, feature by feature, then one 0/1 missing flag for each feature that
has `flags_missing`. A measure that is not finite is missing, and becomes 0 after scaling.

`categories`, int32: the indices, feature by feature.
"""

from collections.abc import Hashable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, SerializeAsAny

from hpsearch.tabular.columns.base import ColumnKind
from hpsearch.tabular.columns.registry import KINDS
from hpsearch.tabular.columns.scaling import AffineScaling, QuantileScaling
from hpsearch.tabular.settings.data import ReadOptions
from hpsearch.tabular.tasks.several import StoredTask

CLIP = 5.0
"""Scaled measures are squeezed into +-CLIP by z / sqrt(1 + (z / CLIP)^2), so that no outlier dominates."""
FAR = 1e15
"""Past this the soft clip is flat, and float32 could not hold the square."""


def _restored(registry: Mapping[str, type[BaseModel]], key: str) -> BeforeValidator:
    """Stored fields become an instance of the class that they name."""
    return BeforeValidator(lambda given: registry[given[key]](**given) if isinstance(given, dict) else given)


class TrainingFiles(BaseModel, frozen=True):
    """How the training files were read. It settles whatever a later file leaves open."""

    options: ReadOptions = ReadOptions()
    columns: tuple[str, ...] = ()
    """Every column in order, if the training files had no header."""
    weight: str | None = None


class Encoding(BaseModel, frozen=True):
    features: tuple[Annotated[SerializeAsAny[ColumnKind], _restored(KINDS, "kind")], ...]
    scalings: dict[str, AffineScaling | QuantileScaling]
    """By name: `standard`, `robust`, `steady` or `quantile`."""
    label: StoredTask
    reading: TrainingFiles = TrainingFiles()
    line: tuple[tuple[float, ...], ...] = ()
    """For each measure, the slope of each unit in it, if a label is linear in any. See `line.py`."""

    @property
    def measured(self) -> list[ColumnKind]:
        return [feature for feature in self.features if feature.measure_names]

    @property
    def categorical(self) -> list[ColumnKind]:
        return [feature for feature in self.features if feature.index_count]

    @property
    def measure_count(self) -> int:
        return len(self.measure_names)

    @property
    def measure_names(self) -> list[Hashable]:
        """What each measure means, in terms that hold across encodings."""
        return [(each.column, each.kind, name) for each in self.features for name in each.measure_names]

    @property
    def index_count(self) -> int:
        return sum(feature.index_count for feature in self.features)

    @property
    def number_count(self) -> int:
        return self.measure_count + sum(feature.flags_missing for feature in self.measured)

    def after(self, earlier: "Encoding") -> "Encoding":
        """For fine-tuning: shared columns keep their scaling, so earlier weights keep their meaning."""
        before = {feature.column: feature for feature in earlier.features}
        features = tuple(
            each.after(before[each.column]) if each.column in before else each for each in self.features
        )
        place = {name: index for index, name in enumerate(earlier.measure_names)}
        places = [place.get(name) for name in self.measure_names]
        scalings = dict(self.scalings)
        for name in scalings.keys() & earlier.scalings.keys():
            old: dict[str, Any] = dict(earlier.scalings[name])
            scalings[name] = scalings[name].model_copy(
                update={
                    field: tuple(
                        new if at is None else old[field][at] for new, at in zip(values, places, strict=True)
                    )
                    for field, values in scalings[name]
                }
            )
        label = self.label.after(earlier.label)
        slopes = {
            (name, unit): slope
            for name, row in zip(earlier.measure_names, earlier.line, strict=False)
            for unit, slope in zip(earlier.label.unit_names, row, strict=True)
        }
        names = self.measure_names if slopes else ()
        line = tuple(tuple(slopes.get((name, unit), 0.0) for unit in label.unit_names) for name in names)
        changed = {"features": features, "scalings": scalings, "label": label, "line": line}
        return self.model_copy(update=changed)
