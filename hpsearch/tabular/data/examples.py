"""Raw rows, in the form that an exported model takes."""

from dataclasses import dataclass

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.drift import Drift


@dataclass(frozen=True)
class Examples:
    inputs: dict[str, Array]
    """By column: float32 with NaN for missing, or an object array of str with "" for missing."""
    labels: Array | None = None
    """float32, or int32 class indices with -1 for a class that the model does not know."""
    weights: Array | None = None
    notes: tuple[str, ...] = ()
    positions: Array | None = None
    """Where each row stood in its source, if rows may have been left out."""
    drifts: tuple[Drift, ...] = ()

    @property
    def warnings(self) -> list[str]:
        return [*self.notes, *(str(each) for each in self.drifts if each.is_notable)]

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))
