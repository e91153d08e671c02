"""Learns each fold's distance, solves for its output layer, and links the result to the task's units."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from hpsearch.base.objective import Array
from hpsearch.models.built_in.family import Family, UnitLoss, Weights, dense
from hpsearch.models.built_in.kernel.basis import Basis
from hpsearch.models.built_in.kernel.cells import Cells, solve
from hpsearch.models.built_in.kernel.link import Link, fit_link
from hpsearch.models.built_in.kernel.metric import KernelSettings, Metric, learn_metric
from hpsearch.models.built_in.size import one_hot_width
from hpsearch.models.settings.config import Config
from hpsearch.tabular.data.dataset import Dataset, Split
from hpsearch.tabular.metrics import Tensor

_MOST_ROWS, _MOST_WEIGHTS, _FEWEST_ROWS = 42_000, 4_000_000, 2_000
"""Of a larger table a sample is taken: a prediction's time and memory grow with the rows."""
_FLOPS_A_ROW = 6e6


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
    def __init__(self, config: Config, dataset: Dataset, seed: int = 0) -> None:
        super().__init__(config, dataset, seed)
        self._basis = Basis(dataset, config.scaling)

    def fit(self, splits: Sequence[Split]) -> tuple[list[Weights], Array]:
        targets = self.targets()
        solutions, outputs = zip(*(self._solve(split, targets) for split in splits), strict=True)
        fitted, rows = np.concatenate(outputs), np.concatenate([split.held_out for split in splits])
        loss, weights = UnitLoss(self.label, self.labels, self.config.loss), self.row_weights(of_classes=True)
        link = fit_link(fitted, solutions[0].link, self.labels[rows], weights[rows], loss)
        return [each._replace(link=link).to_arrays() for each in solutions], np.asarray(link.units(fitted))

    def refit(self, split: Split, fitted: Sequence[Weights]) -> tuple[Weights, Array]:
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

    def _solve(self, split: Split, every: Array, metric: Metric | None = None) -> tuple[Solution, Array]:
        """And the targets that it gives the held-out rows. `every` row has a target."""
        weights, width = self.row_weights(of_classes=False), one_hot_width(self.dataset.encoding.features)
        most = max(_FEWEST_ROWS, self.affordable(_FLOPS_A_ROW, min(_MOST_ROWS, _MOST_WEIGHTS // width)))
        trained = self.random.permutation(split.trained[weights[split.trained] > 1e-6])[:most]
        weights, means = weights[trained], np.average(every[trained], axis=0, weights=weights[trained])
        targets = every[trained] - means
        features = self._basis.features(np.concatenate([trained, split.held_out]), targets)
        settings = KernelSettings(**self.config.family.settings)
        metric = metric or learn_metric(features, targets, weights, settings, self.random)
        projection = metric.projection(features)
        points, held_out = np.split(features.values @ projection, [len(trained)])
        cells = solve(points, targets, weights, metric)
        solution = Solution(metric, Link.over(every), cells, projection, means, features.tables)
        return solution, cells.predict(held_out, metric.smoothness) + means
