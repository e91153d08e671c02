"""What a configuration would cost to train in full, in the unit of `study.cost`."""

import math
from collections.abc import Mapping, Sequence
from statistics import median_high

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.config.dimensions import Choice, Dimension
from hpsearch.search.samplers.cube import Cube
from hpsearch.storage.observation import Observation

_NOISE = 0.1
"""The variance of the log of an expense about the model."""


def usual_growth(name: str, dimension: Dimension) -> float:
    """A guess at the log of how much dearer the top of a range is than its bottom, which trials correct.

    Whole numbers tend to count layers, units, trees or epochs. Larger batches are quicker.
    """
    ends = dimension.values if isinstance(dimension, Choice) else (dimension.min, dimension.max)
    counts = [each for each in ends if type(each) is int]
    if len(counts) < len(ends) or not dimension.is_ordered or "seed" in name.lower():
        return 0
    growth = math.log(max(counts[-1], 1) / max(counts[0], 1)) / 2
    return -growth / 2 if "batch" in name.lower() else growth


class Expenses:
    """A ridge regression of their logs. A trial that was stopped counts as if it had gone on at its pace."""

    def __init__(
        self, axes: Mapping[str, Dimension], cube: Cube, points: Array, trials: Sequence[Observation]
    ) -> None:
        """Each of `trials` has an expense."""
        self._is_label = cube.is_label
        self._labels = [(axis, cube.labels(axis)) for axis in np.flatnonzero(cube.is_label).tolist()]
        self._growth = np.array([usual_growth(*each) for each in axes.items()])
        steps = np.array([max(each.last_epoch, 1) for each in trials])
        is_complete = np.array([each.is_complete for each in trials])
        shares = np.where(
            is_complete, 1, np.minimum(1, steps / median_high(steps[is_complete].tolist() or [steps.max()]))
        )
        self.usual_share = float(shares.mean())
        """How much of its training a trial gets."""
        logs = np.log([each.expense or 0 for each in trials]) - np.log(shares) - points @ self._growth
        self._middle = logs.mean()
        # The last term takes up what a trial costs to start, which says nothing of its pace.
        terms = np.column_stack([self._terms(points), np.log(shares) / 4])
        weights = np.linalg.solve(
            terms.T @ terms + _NOISE * np.eye(terms.shape[1]), terms.T @ (logs - self._middle)
        )
        self._weights = weights[:-1]
        self.error = float((logs - self._middle - terms @ weights).std())

    def log_of(self, points: Array) -> Array:
        logs: Array = self._middle + points @ self._growth + self._terms(points) @ self._weights
        return logs

    def _terms(self, points: Array) -> Array:
        """Counts and choices matter most, and each choice has its own growth."""
        centred, growth = 2 * points[:, ~self._is_label] - 1, self._growth[~self._is_label]
        size = (centred @ growth / (np.abs(growth).sum() or 1))[:, None]
        flags = [np.abs(points[:, axis, None] - places) < 1e-9 for axis, places in self._labels]
        numbers = centred * np.where(growth, 1, 0.3), 0.7 * centred[:, growth != 0] ** 2, size**2
        choices = *(0.7 * each for each in flags), *(size * each for each in flags)
        return np.column_stack([np.full(len(points), 3), *numbers, *choices])
