"""One model of boosted trees as it grows. LightGBM fits each tree, to the slopes that the task gives."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import lightgbm
import numpy as np

from hpsearch.base.objective import Array
from hpsearch.models.built_in.forest import NEVER, Forest
from hpsearch.tabular.tasks.base import Task

_FEWEST_BINS, _MOST_BINS, _ROWS_A_BIN = 64, 255, 100
_NARROWEST_GAP = 2e-5
"""Runtimes round a scaled number differently, and must agree on its side of a cut."""
_CENTERING_STEPS = 8
_CELLS_THAT_REPAY_THREADS = 100_000
_FIXED = {
    "objective": "none",
    "metric": "none",
    "verbosity": -1,
    "max_bin": _MOST_BINS,
    "min_data_in_bin": 1,
    "feature_pre_filter": False,
    # So that the trees do not depend on the number of threads.
    "deterministic": True,
    "force_col_wise": True,
}


class Labelled(NamedTuple):
    task: Task
    labels: Array
    weights: Array

    def slopes(self, units: Array) -> list[Array]:
        units = units.reshape(len(self.labels), -1).astype(np.float32)
        return [each * self.weights[:, None] for each in self.task.slopes(self.labels, units)]


class Booster:
    """The first rows are `trained` on, and the rest only predicted. The trees add to the units `starts`."""

    def __init__(
        self, columns: Sequence[Array], starts: Array, trained: Labelled, parameters: Mapping[str, Any]
    ) -> None:
        count, self._trained = len(trained.labels), trained
        self._cuts = [cuts_of(each) for each in columns]
        self._constant = _best_constant(trained, starts[:count])
        self._booster: lightgbm.Booster | None = None
        self.held_out_units = (starts := starts + self._constant)[count:]
        bins = np.empty((len(starts), len(columns)), np.float32)
        for at, (cuts, column) in enumerate(zip(self._cuts, columns, strict=True)):
            bins[:, at] = np.searchsorted(cuts, column)
        threads = 0 if bins.size > _CELLS_THAT_REPAY_THREADS else 1  # 0 follows the worker's OMP_NUM_THREADS.
        parameters = {**parameters, **_FIXED, "num_class": starts.shape[1], "num_threads": threads}

        def rows(part: slice, like: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
            own = starts[part].ravel("F")
            return lightgbm.Dataset(bins[part], init_score=own, params=parameters, reference=like).construct()

        fitted = rows(slice(count))
        if any(fitted.feature_num_bin(at) > 1 for at in range(len(columns))):  # or LightGBM would refuse
            self._booster = lightgbm.Booster(parameters, fitted)
            self._booster.add_valid(rows(slice(count, None), fitted), "held out")

    def grow(self, rounds: int) -> int:
        """Each adds a tree for every unit, if any can be split. Returns how many rounds there are by now."""

        def keep(units: Array, _: object) -> list[Any]:
            self.held_out_units = units.astype(np.float32).reshape(self.held_out_units.shape)
            return []

        if self._booster is None:
            return 0
        for _ in range(rounds):
            self._booster.update(fobj=self._slopes)
        self._booster.eval_valid(keep)
        return self._booster.current_iteration()

    def forest(self, rounds: int) -> Forest:
        """Of the first `rounds`."""
        model = self._booster.model_to_string(rounds) if self._booster else ""
        return Forest.of_lightgbm(model, self._cuts, self._constant)

    def _slopes(self, units: Array, _: object) -> tuple[Array, Array]:
        gradients, curvatures = (each.reshape(units.shape) for each in self._trained.slopes(units))
        return gradients, curvatures


def _best_constant(trained: Labelled, starts: Array) -> Array:
    constant = np.zeros(starts.shape[1], np.float32)
    for _ in range(_CENTERING_STEPS):
        pull, stiffness = (each.sum(axis=0, dtype=float) for each in trained.slopes(starts + constant))
        constant -= np.clip(pull / (stiffness + 1), -1, 1) / min(2, len(constant))  # Classes compete.
    return constant


def cuts_of(values: Array) -> Array:
    """In gaps between the values, near their quantiles. The last one is above them all."""
    ordered = np.sort(values.astype(np.float32))
    most = int(np.clip(len(values) // _ROWS_A_BIN, _FEWEST_BINS, _MOST_BINS))
    narrowest = min(_NARROWEST_GAP, 4 / len(values))  # Very many rows leave no wider gaps.
    gaps = np.flatnonzero(np.diff(ordered) > narrowest * np.maximum(1, np.abs(ordered[1:])))
    if len(gaps) >= most:
        # Half of them by rows, and half by distinct values, so that a common value cannot take them all.
        shares = np.linspace(0, 1, most // 2 + 2)[1:-1]
        by_rows = np.searchsorted(gaps[:-1], (shares - shares[0] / 2) * len(values))
        gaps = gaps[np.union1d(by_rows, (shares * len(gaps)).astype(int))]
    return np.append((ordered[gaps] + ordered[gaps + 1]) / 2, NEVER)
