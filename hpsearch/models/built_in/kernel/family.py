"""Learns each fold's distance, solves for its output layer, and links the result to the task's units."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from keras import ops
from scipy.linalg import lapack
from threadpoolctl import threadpool_limits

from hpsearch.base.objective import Array
from hpsearch.models.built_in.family import Family, UnitLoss, Weights, dense
from hpsearch.models.built_in.kernel.basis import Basis
from hpsearch.models.built_in.kernel.cells import Cells, solve, stable_coefficients
from hpsearch.models.built_in.kernel.drawn import draw_centers, imitate
from hpsearch.models.built_in.kernel.link import Link, fit_link
from hpsearch.models.built_in.kernel.metric import KernelSettings, Metric, learn_metric, similarities
from hpsearch.models.built_in.size import one_hot_width
from hpsearch.models.settings.config import Config
from hpsearch.tabular.data.dataset import Dataset, Split
from hpsearch.tabular.metrics import Tensor

_MOST_ROWS, _MOST_WEIGHTS, _FEWEST_ROWS = 42_000, 4_000_000, 2_000
"""Of a larger table a sample is taken: a prediction's time and memory grow with the rows."""
_FLOPS_A_ROW = 6e6
CELL_ROWS, CELL_UNITS = 3600, 1800
_LEAST_DENSITY = 0.75
"""A cell is split once it would have fewer units for each row, unless those are asked for."""


class Solution(NamedTuple):
    """All of a kernel network's weights."""

    metric: Metric
    link: Link
    cells: Cells
    projection: Array
    means: Array
    """Of the targets."""
    tables: list[Array]

    def to_arrays(self) -> Weights:
        return [
            *map(np.asarray, self.metric),
            *self.link,
            *self.cells,
            self.projection,
            self.means,
            *self.tables,
        ]

    @classmethod
    def from_arrays(cls, arrays: Weights) -> "Solution":
        rest = iter(arrays)
        metric, link, cells = (kind(*(next(rest) for _ in kind._fields)) for kind in (Metric, Link, Cells))
        return cls(metric, link, cells, next(rest), next(rest), list(rest))  # type: ignore[arg-type]


class Kernel(Family):
    """It has a unit on each training row, so the rows can be read back from its weights."""

    def __init__(self, config: Config, dataset: Dataset, seed: int = 0) -> None:
        super().__init__(config, dataset, seed)
        self._basis, self._settings = Basis(dataset, config.scaling), KernelSettings(**config.family.settings)

    def fit(self, splits: Sequence[Split]) -> tuple[list[Weights], Array]:
        targets = self.targets()
        solutions, outputs = zip(*(self._solve(split, targets) for split in splits), strict=True)
        fitted, rows = np.concatenate(outputs), np.concatenate([split.held_out for split in splits])
        loss, weights = UnitLoss(self.label, self.labels, self.config.loss), self.row_weights(of_classes=True)
        link = fit_link(fitted, solutions[0].link, self.labels[rows], weights[rows], loss)
        return [each._replace(link=link).to_arrays() for each in solutions], np.asarray(link.units(fitted))

    def refit(
        self, split: Split, fitted: Sequence[Weights], deadline: float = math.inf
    ) -> tuple[Weights, Array]:
        """With the mean of the folds' distances."""
        folds = list(map(Solution.from_arrays, fitted))
        metric = Metric(
            *(np.mean(each, axis=0) for each in zip(*(fold.metric for fold in folds), strict=True))
        )
        solution, outputs = self._solve(split, self.targets(), metric)
        return solution._replace(link=folds[0].link).to_arrays(), np.asarray(folds[0].link.units(outputs))

    def layers(self, inputs: dict[str, Tensor], weights: Weights) -> Tensor:
        solution = Solution.from_arrays(weights)
        points = dense(self._basis.layers(inputs, solution.tables), solution.projection, "coordinates")
        fitted = solution.cells.layers(points, solution.metric.smoothness)
        return solution.link.units(ops.add(fitted, solution.means))

    # NumPy and SciPy each have a pool of threads. Used in turn, they spin against each other.
    @threadpool_limits.wrap(limits=1, user_api="blas")  # type: ignore[untyped-decorator]
    def _solve(self, split: Split, every: Array, metric: Metric | None = None) -> tuple[Solution, Array]:
        """And the targets that it gives the held-out rows. `every` row has a target."""
        weights, width = self.row_weights(of_classes=False), one_hot_width(self.dataset.encoding.features)
        most = max(_FEWEST_ROWS, self.affordable(_FLOPS_A_ROW, min(_MOST_ROWS, _MOST_WEIGHTS // width)))
        trained = self.random.permutation(split.trained[weights[split.trained] > 1e-6])[:most]
        weights, means = weights[trained], np.average(every[trained], axis=0, weights=weights[trained])
        targets = every[trained] - means
        features = self._basis.features(np.concatenate([trained, split.held_out]), targets)
        metric = metric or learn_metric(features, targets, weights, self._settings, self.random)
        projection = metric.projection(features)
        points, held_out = np.split(features.values @ projection, [len(trained)])
        cells = self._cells(points, targets, weights, metric)
        solution = Solution(metric, Link.over(every), cells, projection, means, features.tables)
        return solution, cells.predict(held_out, metric.smoothness) + means

    def _cells(self, points: Array, targets: Array, weights: Array, metric: Metric) -> Cells:
        """The targets are centered."""

        def fit(rows: Array, own: Array) -> tuple[Array, Array]:
            return own, _on_rows(own, targets[rows], weights[rows], metric, targets.std())

        return solve(points, CELL_ROWS, fit)


class Radial(Kernel):
    """Units at drawn points are taught by those on the rows, which are then forgotten."""

    def _cells(self, points: Array, targets: Array, weights: Array, metric: Metric) -> Cells:
        density = self._settings.units_per_row

        def fit(rows: Array, own: Array) -> tuple[Array, Array]:
            centers = draw_centers(own, min(CELL_UNITS, math.ceil(density * len(rows))), self.random)
            exact = _on_rows(own, targets[rows], weights[rows], metric, targets.std())
            solver = partial(imitate, centers, own, exact, metric)
            return centers, stable_coefficients(solver, centers, metric.smoothness, targets.std())

        return solve(points, min(CELL_ROWS, int(CELL_UNITS / min(density, _LEAST_DENSITY))), fit)


def _on_rows(points: Array, targets: Array, weights: Array, metric: Metric, spread: float) -> Array:
    """Kernel ridge regression: the coefficients of a unit on each point."""

    def solver(damping: float) -> Array | None:
        matrix = similarities(points, points, metric.smoothness)
        matrix.flat[:: len(points) + 1] += metric.noise * damping / weights
        _, coefficients, failed = lapack.sposv(matrix.T, targets, lower=1, overwrite_a=1)
        return None if failed else np.asarray(coefficients)

    return stable_coefficients(solver, points, metric.smoothness, spread)
