"""What the methods search: recorded grids of learning curves, and BBOB's test functions."""

import functools
import itertools
import json
import math
from pathlib import Path

import numpy as np

from benchmarks.methods import record
from hpsearch.config.dimensions import Choice, Range

FULL_TRIALS, EVALUATIONS = 20, 100
"""The budgets: so many trials' epochs on a grid, and so many values of a function."""
HALVES = {
    "choosing": [*record.CHOOSING, "f1-20d", "f7-5d", "f9-10d", "f15-2d", "f17-10d", "f21-5d"],
    "reported": [*record.REPORTED, "f2-5d", "f6-10d", "f8-2d", "f14-20d", "f18-5d", "f22-10d"],
}
"""Fixed before any method was run. Nothing is chosen on the reported half."""


class Problem:
    dimensions: dict
    epochs: int
    """Of the longest trial."""
    budget: int
    best: float
    typical: float

    def curve(self, params) -> list[float]:
        raise NotImplementedError

    def epochs_of(self, params) -> int:
        return self.epochs

    def regret(self, value: float) -> float:
        """0 for the best that there is, and 1 for the median configuration or anything worse."""
        return min(1, (value - self.best) / (self.typical - self.best))


class Grid(Problem):
    """A method draws a number's place in its list, so that every method knows their order."""

    def __init__(self, path: Path) -> None:
        recorded = json.loads(path.read_text())
        self._grid = {name: values for name, values in recorded["grid"].items() if len(values) > 1}
        self.dimensions = {
            name: Choice(tuple(values)) if isinstance(values[0], str) else Range(0, len(values) - 1)
            for name, values in self._grid.items()
        }
        drawn = [each if isinstance(each[0], str) else range(len(each)) for each in self._grid.values()]
        self._curves = dict(zip(itertools.product(*drawn), recorded["curves"], strict=True))
        self._lengths = recorded["grid"]["epochs"]
        self.epochs, self.budget = max(self._lengths), round(FULL_TRIALS * np.mean(self._lengths))
        values = [min(curve) if math.isfinite(curve[-1]) else math.inf for curve in self._curves.values()]
        self.best, self.typical = min(values), float(np.median(values))

    def curve(self, params):
        return self._curves[tuple(params[name] for name in self._grid)]

    def epochs_of(self, params):
        return self._lengths[params.get("epochs", 0)]


class Function(Problem):
    """An evaluation counts as one epoch. Each seed gets its own instance, with the optimum elsewhere."""

    epochs = 1

    def __init__(self, name: str, seed: int, budget: int) -> None:
        import ioh

        self.budget = budget
        number, size = map(int, name.strip("fd").split("-"))
        self._function = ioh.get_problem(number, instance=seed + 1, dimension=size)
        self.dimensions = {f"x{index}": Range(-5.0, 5.0) for index in range(size)}
        self.best = self._function.optimum.y
        self.typical = float(np.median(self._function(np.random.default_rng(0).uniform(-5, 5, (500, size)))))

    def curve(self, params):
        return [self._function([params[name] for name in self.dimensions])]


_grid = functools.cache(Grid)


def is_recorded(name: str) -> bool:
    return name in record.CHOOSING | record.REPORTED


def load(name: str, curves: Path, seed: int, evaluations: int = EVALUATIONS) -> Problem:
    return _grid(curves / f"{name}.json") if is_recorded(name) else Function(name, seed, evaluations)
