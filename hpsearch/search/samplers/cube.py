"""Configurations as points of the unit cube, with an axis for each parameter."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.base.trial import Params, Scalar
from hpsearch.config.dimensions import OUTSIDE, Choice, Dimension, Range

_ABSENT = -1.0


class Axes:
    """Which axis each parameter lies on. A setting that several choices have alike gets only one."""

    def __init__(self, given: Mapping[str, Dimension]) -> None:
        keys = {name: name for name in given}
        for parent, choice in sorted(given.items(), reverse=True):
            for prefix in (
                f"{parent}.{value}." for value in (choice.values if isinstance(choice, Choice) else ())
            ):
                keys |= {
                    name: f"{parent}..{key[len(prefix) :]}"
                    for name, key in keys.items()
                    if key.startswith(prefix)
                }
        first: dict[Hashable, str] = {}
        self.given = given
        self.names = {
            name: first.setdefault((key, given[name].signature), name) for name, key in keys.items()
        }
        """By parameter, that of its axis."""
        self.dimensions = {name: given[name] for name in self.names.values()}

    def cube(self, tried: Sequence[Params]) -> "Cube":
        if len(self.dimensions) < len(names := self.names):
            tried = [{names[name]: value for name, value in each.items() if name in names} for each in tried]
        return Cube(self.dimensions, tried)

    def params(self, cube: "Cube", point: Array) -> dict[str, Scalar]:
        values = cube.params(point)
        return {name: values[axis] for name, axis in self.names.items()}

    def within(self, params: Params) -> Params:
        """Numbers are moved into range, and unknown choices left out."""
        fitted = {name: self.given[name].fit(value) for name, value in params.items() if name in self.given}
        return {name: value for name, value in fitted.items() if value is not OUTSIDE}


class Cube:
    """A list of numbers keeps its order. Which parameters go together is learned from `tried`."""

    def __init__(self, dimensions: Mapping[str, Dimension], tried: Sequence[Params]) -> None:
        self._dimensions = dimensions
        self.is_label = np.array([_is_label(each) for each in dimensions.values()])
        points = np.full((len(tried), len(dimensions)), _ABSENT)
        for axis, (name, each) in enumerate(dimensions.items()):
            rows = [row for row, params in enumerate(tried) if name in params]
            points[rows, axis] = _places(each, [tried[row][name] for row in rows])
        self._switches = self._find_switches(points)
        self.tried = self._filled(points)

    def labels(self, axis: int) -> Array:
        """The places of an axis's values."""
        size = [*self._dimensions.values()][axis].size or 0
        return (np.arange(size) + 0.5) / size

    def with_one_label_changed(self, point: Array) -> Array:
        axes = np.arange(len(point))
        changes = ((axis, place) for axis in axes[self.is_label].tolist() for place in self.labels(axis))
        return self.snap(np.array([np.where(axes == axis, place, point) for axis, place in changes]))

    def snap(self, points: Array) -> Array:
        """The nearest points whose values exist."""
        points = points.clip(0, 1)
        for axis, each in enumerate(self._dimensions.values()):
            if isinstance(each, Range) and each.log and each.size:
                low, high = _ends(each)
                whole = (low * (high / low) ** points[:, axis]).round().clip(each.min, each.max)
                points[:, axis] = _places(each, whole)
            elif size := each.size:
                points[:, axis] = (np.floor(points[:, axis] * size).clip(0, size - 1) + 0.5) / size
        return points

    def as_tried(self, points: Array) -> Array:
        """Snapped points as they would stand in `tried`, without the parameters that they do not use."""
        points = points.copy()
        for axis, switch, off in self._switches:
            points[(points[:, switch, None].round(9) == off).any(axis=1), axis] = _ABSENT
        return self._filled(points)

    def params(self, point: Array) -> dict[str, Scalar]:
        places = zip(self._dimensions.items(), point.tolist(), strict=True)
        return {name: each.at_quantile(place) for (name, each), place in places}

    def _filled(self, points: Array) -> Array:
        """An absent number lies in the middle of its axis, and an absent label is one more label."""
        return np.where((points == _ABSENT) & ~self.is_label, 0.5, points)

    def _find_switches(self, points: Array) -> list[tuple[int, int, Array]]:
        """For each parameter that some trials lack: the one that seems to decide that, and its values."""
        points, lacks, found = points.round(9), points == _ABSENT, []
        if not lacks.any():
            return []
        discrete = [axis for axis, each in enumerate(self._dimensions.values()) if each.size]
        discrete.sort(key=lambda axis: len(set(points[:, axis])))
        for axis in np.flatnonzero(lacks.any(axis=0) & ~lacks.all(axis=0)).tolist():
            for switch in discrete:
                off, on = points[lacks[:, axis], switch], points[~lacks[:, axis], switch]
                if (
                    not lacks[~lacks[:, axis], switch].any()
                    and set(off) != {_ABSENT}
                    and not set(off) & set(on)
                ):
                    found.append((axis, switch, np.unique(off)))
                    break
        return found


def _is_label(dimension: Dimension) -> bool:
    return isinstance(dimension, Choice) and not all(type(each) in (int, float) for each in dimension.values)


def _places(dimension: Dimension, values: Any) -> Any:
    """The inverse of `at_quantile`."""
    if isinstance(dimension, Choice):
        return (np.array([dimension.values.index(value) for value in values]) + 0.5) / dimension.size
    values = np.asarray(values, float)
    if dimension.log:
        low, high = _ends(dimension)
        return np.log(values / low) / np.log(high / low)
    if size := dimension.size:
        return (np.round((values - dimension.min) / (dimension.step or 1)) + 0.5) / size
    return (values - dimension.min) / (dimension.max - dimension.min)


def _ends(dimension: Range) -> tuple[float, float]:
    margin = 0.5 if dimension.is_integer else 0
    return dimension.min - margin, dimension.max + margin
