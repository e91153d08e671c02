"""The values that one setting of the space may take."""

import json
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Final

from hpsearch.base.redaction import hidden_apart
from hpsearch.base.trial import Scalar


class Outside(Enum):
    OUTSIDE = "outside"


OUTSIDE: Final = Outside.OUTSIDE
"""Stands for no value of a dimension. None cannot, since it may be a choice."""


@dataclass(frozen=True)
class Range:
    """Both ends are included. Two `int` ends make a range of whole numbers."""

    min: float
    max: float
    log: bool = False
    step: float | None = None
    default: Scalar | Outside = field(default=OUTSIDE, repr=False, compare=False)
    """The user's present value. It is not stored, so that a new default does not make a new space."""
    is_ordered = True

    @property
    def is_integer(self) -> bool:
        return isinstance(self.min, int) and isinstance(self.max, int)

    @property
    def size(self) -> int | None:
        """None for a continuous range."""
        if self.step is None and not self.is_integer and self.min != self.max:
            return None
        return math.floor((self.max - self.min) / (self.step or 1) + 1e-9) + 1

    @property
    def last(self) -> float:
        """The highest value, which a step may leave short of `max`."""
        return self.max if self.size is None else float(self.nth(self.size - 1))

    @property
    def signature(self) -> Hashable:
        """Equal for two dimensions that draw alike, however they were written."""
        return self.is_integer, self.min, self.last, self.log, self.step or int(self.is_integer)

    def nth(self, index: int) -> float:
        value = self.min + index * (self.step or 1)
        if self.is_integer:
            return int(value)
        rounded = float(f"{value:.12g}")  # Otherwise three steps of 0.1 would not be 0.3.
        return float(min(max(rounded, self.min), self.max))

    def at_quantile(self, quantile: float) -> float:
        """The value that a uniform draw from [0, 1) stands for."""
        if self.log:
            margin = 0.5 if self.is_integer else 0
            low, high = self.min - margin, self.max + margin
            return self.nearest(low * (high / low) ** quantile)
        if (size := self.size) is not None:
            return self.nth(min(int(quantile * size), size - 1))
        return self.nearest(self.min + quantile * (self.max - self.min))

    def quantile_of(self, value: Any) -> float:
        """The inverse of `at_quantile`."""
        if self.size == 1:
            return 0.5
        margin = (self.step or self.is_integer) / 2
        low, high = self.min - margin, self.last + margin
        return float(math.log(value / low, high / low) if self.log else (value - low) / (high - low))

    def nearest(self, value: float) -> float:
        value = min(max(value, self.min), self.max)
        if (size := self.size) is None:
            return float(value)
        return self.nth(min(round((value - self.min) / (self.step or 1)), size - 1))

    def fit(self, value: Any) -> Scalar | Outside:
        """A number is moved into range. Anything else is outside."""
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
        return self.nearest(value) if is_number else OUTSIDE

    def member(self, value: Any) -> Scalar | Outside:
        """The dimension's own spelling of `value`, if it has one."""
        near = self.fit(value)
        return near if is_same(near, value) else OUTSIDE

    def as_written(self) -> dict[str, Any]:
        extras = {"log": self.log, "step": self.step}
        return {"min": self.min, "max": self.max} | {key: value for key, value in extras.items() if value}


@dataclass(frozen=True)
class Choice:
    """Distinct values, sorted so that their order in the file does not matter. One value is fixed."""

    values: tuple[Scalar, ...]
    settings: Mapping[Scalar, Mapping[str, "Dimension"]] = field(default_factory=dict)
    """For a value, the settings that exist only when it is chosen."""
    lists: Mapping[Scalar, list[Any]] = field(default_factory=dict)
    """A study stores scalars, so a list is among the values as its text. By that text, the list."""
    secrets: Mapping[Scalar, Any] = field(default_factory=dict, repr=False, compare=False)
    """A value that holds a secret is among the values without it. By that text, the value."""
    default: Scalar | Outside = field(default=OUTSIDE, repr=False, compare=False)

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def signature(self) -> Hashable:
        return self.values

    @property
    def is_ordered(self) -> bool:
        """Whether neighbours are alike: they are numbers, in order."""
        numbers = [
            each for each in self.values if isinstance(each, int | float) and not isinstance(each, bool)
        ]
        return tuple(sorted(numbers)) == self.values

    def quantile_of(self, value: Any) -> float:
        return (self.values.index(value) + 0.5) / self.size

    def nth(self, index: int) -> Scalar:
        return self.values[index]

    def at_quantile(self, quantile: float) -> Scalar:
        return self.values[min(int(quantile * self.size), self.size - 1)]

    def member(self, value: Any) -> Scalar | Outside:
        if isinstance(value, Scalar) and value in self.values:  # Two choices may differ only in their case.
            return self.values[self.values.index(value)]
        hidden = (label for label, secret in self.secrets.items() if secret == value)
        return next(hidden, None) or next((each for each in self.values if is_same(each, value)), OUTSIDE)

    fit = member

    def with_secrets_hidden(self, name: str) -> "Choice":
        """`name` is the parameter's."""
        labels = dict(zip(self.values, hidden_apart(self.values, name), strict=True))
        if not (secrets := {new: self.lists.get(old, old) for old, new in labels.items() if new != old}):
            return self
        return Choice(
            tuple(sorted(labels.values(), key=str)),
            {labels[value]: nested for value, nested in self.settings.items()},
            {value: each for value, each in self.lists.items() if labels[value] == value},
            secrets,
        )

    def with_none_as_text(self) -> "Choice":
        """As release 357a2f5 stored it."""
        return replace(self, values=tuple("None" if each is None else each for each in self.values))

    def as_written(self) -> Any:
        if self.settings:
            return {
                value: {name: nested.as_written() for name, nested in self.settings.get(value, {}).items()}
                for value in self.values
            }
        if self.lists:
            return {"values": [self.lists.get(value, value) for value in self.values]}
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


def is_same(one: Any, other: Any) -> bool:
    """A list is the same as its text, and so is None."""
    if one is None or other is None:
        return one in (None, "None") and other in (None, "None")
    if isinstance(one, str | list | tuple) and isinstance(other, str | list | tuple):
        return _folded(one) == _folded(other)
    if isinstance(one, int | float) and isinstance(other, int | float):
        return math.isclose(one, other, rel_tol=1e-11)
    return False


def _folded(value: object) -> str:
    """A space file has no tuples, so its lists stand for them."""
    return str(value).casefold().replace(",)", ")").replace("(", "[").replace(")", "]")


def is_searched(dimension: Dimension) -> bool:
    return isinstance(dimension, Range) or len(dimension.values) > 1


def in_words(dimension: Dimension) -> str:
    if not isinstance(dimension, Choice):
        kind = "a whole number" if dimension.is_integer else "a number"
        scale = ", on a log scale" if dimension.log else dimension.step and f", in steps of {dimension.step}"
        return f"{kind} from {dimension.min} to {dimension.max}{scale or ''}"
    values = (spelt(dimension, each) for each in dimension.values)
    return f"{'one of' if is_searched(dimension) else 'always'} {', '.join(values)}"


def spelt(dimension: Dimension, value: Scalar) -> str:
    lists = dimension.lists if isinstance(dimension, Choice) else {}
    return json.dumps(lists.get(value, value), ensure_ascii=False)


def draw(name: str, dimension: Dimension, suggest: Suggest) -> Any:
    if isinstance(dimension, Choice) and not is_searched(dimension):
        return dimension.values[0]
    return suggest(name, dimension)


def draw_all(tree: Mapping[str, Dimension], suggest: Suggest, prefix: str = "") -> dict[str, Scalar]:
    """The active values, fixed ones too. A setting under a choice is called `parameter.choice.setting`."""
    values = {}
    for key, dimension in tree.items():
        values[prefix + key] = value = draw(prefix + key, dimension, suggest)
        if isinstance(dimension, Choice):
            values |= draw_all(dimension.settings.get(value, {}), suggest, f"{prefix}{key}.{value}.")
    return values


def every(tree: Mapping[str, Dimension], prefix: str = "") -> Iterator[tuple[str, str, Dimension]]:
    """Each dimension under any choice, after its whole name and its own key."""
    for key, dimension in tree.items():
        yield prefix + key, key, dimension
        for value, nested in dimension.settings.items() if isinstance(dimension, Choice) else ():
            yield from every(nested, f"{prefix}{key}.{value}.")
