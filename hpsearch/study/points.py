"""Points of a space: telling them apart, listing them, and carrying them from one space to another."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from hpsearch.spec.config import Config, Part
from hpsearch.spec.dimensions import Choice, Dimension, Range
from hpsearch.spec.hidden_units import HiddenUnits
from hpsearch.spec.space import Space
from hpsearch.trial import Params, Scalar

Key = frozenset[tuple[str, Scalar]]


def key_of(params: Params) -> Key:
    return frozenset(params.items())


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def size_of(dimension: Dimension) -> int | None:
    """None for a continuous range."""
    if isinstance(dimension, Choice):
        return len(dimension.values)
    if dimension.step is None and not dimension.is_integer and dimension.min != dimension.max:
        return None
    return math.floor((dimension.max - dimension.min) / (dimension.step or 1) + 1e-9) + 1


def nth(dimension: Dimension, index: int) -> Scalar:
    if isinstance(dimension, Choice):
        return dimension.values[index]
    value = dimension.min + index * (dimension.step or 1)
    if dimension.is_integer:
        return int(value)
    rounded = float(f"{value:.12g}")  # Otherwise three steps of 0.1 would not be 0.3.
    return float(min(max(rounded, dimension.min), dimension.max))


def at_quantile(dimension: Dimension, quantile: float) -> Scalar:
    """The value that a uniform draw from [0, 1) stands for."""
    size = size_of(dimension)
    if isinstance(dimension, Range) and dimension.log:
        margin = 0.5 if dimension.is_integer else 0
        low, high = dimension.min - margin, dimension.max + margin
        return nearest(dimension, low * (high / low) ** quantile)
    if size is not None:
        return nth(dimension, min(int(quantile * size), size - 1))
    assert isinstance(dimension, Range)
    return nearest(dimension, dimension.min + quantile * (dimension.max - dimension.min))


def nearest(dimension: Range, value: float) -> Scalar:
    value = min(max(value, dimension.min), dimension.max)
    if (size := size_of(dimension)) is None:
        return float(value)
    return nth(dimension, min(round((value - dimension.min) / (dimension.step or 1)), size - 1))


def member(dimension: Dimension, value: Any) -> Scalar | None:
    """The dimension's own spelling of `value`, or None if it is outside."""
    if isinstance(dimension, Choice):
        return next((each for each in dimension.values if is_same(each, value)), None)
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        return None
    near = nearest(dimension, value)
    return near if is_same(near, value) else None


def is_same(one: Any, other: Any) -> bool:
    if isinstance(one, str) and isinstance(other, str):
        return one.casefold() == other.casefold()
    if isinstance(one, int | float) and isinstance(other, int | float):
        return math.isclose(one, other, rel_tol=1e-11)
    return False


def every_point(space: Space) -> Iterator[Params]:
    """Counts through the conditional space like an odometer. A continuous range takes only its middle."""
    digits: list[int] = []
    while True:
        params, sizes = _point_at(space, digits)
        yield params
        digits += [0] * (len(sizes) - len(digits))
        while digits and digits[-1] == sizes[len(digits) - 1] - 1:
            digits.pop()
        if not digits:
            return
        digits[-1] += 1


def _point_at(space: Space, digits: Sequence[int]) -> tuple[Params, list[int]]:
    sizes: list[int] = []

    def suggest(_: str, dimension: Dimension) -> Scalar:
        digit = digits[len(sizes)] if len(sizes) < len(digits) else 0
        size = size_of(dimension)
        sizes.append(size or 1)
        return at_quantile(dimension, 0.5) if size is None else nth(dimension, digit)

    return space.sample(suggest), sizes


def spell_out(config: Config) -> dict[str, Scalar]:
    """Every setting of `config`, fixed or searched, under each name that a space might draw it by."""
    values = spell_out_network(config.hidden_units)
    for field in fields(config):
        value = getattr(config, field.name)
        if isinstance(value, Part):
            values[field.name] = value.name
            values |= {f"{field.name}.{value.name}.{key}": inner for key, inner in value.settings.items()}
        elif field.name != "hidden_units":
            values[field.name] = value
    return values


def spell_out_network(layers: Sequence[tuple[int, str]]) -> dict[str, Scalar]:
    values: dict[str, Scalar] = {"layers": len(layers), "hidden_units": HiddenUnits().value(layers)}
    values |= {f"units_{index}": width for index, (width, _) in enumerate(layers)}
    for name, used in zip(("width", "activation"), zip(*layers, strict=True), strict=False):
        if len(set(used)) == 1:
            values[name] = used[0]
    return values


def carry_over(values: Mapping[str, Any], space: Space) -> tuple[dict[str, Scalar], list[str]]:
    """The parameters that `values` give in `space`, and the names of those whose value lies outside it."""
    kept: dict[str, Scalar] = {}
    outside = []

    def suggest(name: str, dimension: Dimension) -> Scalar:
        if (value := member(dimension, values.get(name))) is not None:
            return kept.setdefault(name, value)
        if name in values:
            outside.append(name)
        return at_quantile(dimension, 0.5)

    space.sample(suggest)
    return kept, outside
