"""The values that one setting of the space may take."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from hpsearch.trial import Scalar


@dataclass(frozen=True)
class Range:
    """Both ends are included. Two `int` ends make a range of whole numbers."""

    min: float
    max: float
    log: bool = False
    step: float | None = None

    @property
    def is_integer(self) -> bool:
        return isinstance(self.min, int) and isinstance(self.max, int)

    def as_written(self) -> dict[str, Any]:
        extras = {"log": self.log, "step": self.step}
        return {"min": self.min, "max": self.max} | {key: value for key, value in extras.items() if value}


@dataclass(frozen=True)
class Choice:
    """Distinct values, sorted so that their order in the file does not matter. One value is fixed."""

    values: tuple[Scalar, ...]
    settings: Mapping[Scalar, Mapping[str, "Dimension"]] = field(default_factory=dict)
    """For a value, the settings that exist only when it is chosen."""

    def as_written(self) -> Any:
        if self.settings:
            return {
                value: {name: nested.as_written() for name, nested in self.settings.get(value, {}).items()}
                for value in self.values
            }
        return self.values[0] if len(self.values) == 1 else list(self.values)


Dimension = Range | Choice

Suggest = Callable[[str, Dimension], Scalar]
"""Gives a value for the named parameter. It is never asked about a fixed one."""


@dataclass(frozen=True)
class Ask:
    """A running trial's request for a value. It is sent like a report, and answered with the value."""

    name: str
    dimension: Dimension


def fixed(value: Scalar) -> Choice:
    return Choice((value,))


def is_searched(dimension: Dimension) -> bool:
    return isinstance(dimension, Range) or len(dimension.values) > 1


def draw(name: str, dimension: Dimension, suggest: Suggest) -> Any:
    if isinstance(dimension, Choice) and not is_searched(dimension):
        return dimension.values[0]
    return suggest(name, dimension)
