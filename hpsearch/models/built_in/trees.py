"""Gradient-boosted trees, as a family."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from keras import ops

from hpsearch.base.objective import Array
from hpsearch.models.built_in.boosting import Booster, Labelled
from hpsearch.models.built_in.categories import CategoryFeatures
from hpsearch.models.built_in.family import Family, UnitLoss, Weights
from hpsearch.models.built_in.forest import Forest
from hpsearch.models.built_in.linear_path import with_linear_path
from hpsearch.models.settings.config import Config
from hpsearch.tabular.columns.base import side_by_side
from hpsearch.tabular.data.dataset import Dataset, Split
from hpsearch.tabular.metrics import Tensor

_FEWEST_ROUNDS, _MOST_ROUNDS, _MOST_TREES = 50, 2000, 5000
"""A round adds a tree for each unit."""
_CHECKED_EVERY, _PATIENT_CHECKS = 10, 6
_RATE_TIMES_ROUNDS = 15
"""With less, training would end long before it had converged."""
_ROUNDS_BY_ROWS = 0.3
"""More rows bear more rounds, by this power."""
_LARGEST_STEP, _ROW_SHARE = 3.0, 0.8
_FLOPS_A_TREE, _FLOPS_A_LEAF_AND_COLUMN, _FLOPS_A_ROW, _FLOPS_A_CELL = 8e6, 4e4, 2000, 100
"""What a core could do in the time that these take."""


@dataclass(frozen=True)
class TreeSettings:
    depth: int = 6
    leaves: int = 63
    leaf_rows: int = 5
    learning_rate: float = 0.05
    columns: float = 0.3
    l2: float = 2.0
    random_cuts: bool = False


class Trees(Family):
    """Its weights are a `Forest`, and then the categories' tables."""

    def __init__(self, config: Config, dataset: Dataset, seed: int = 0) -> None:
        super().__init__(config, dataset, seed)
        settings, units = TreeSettings(**config.family.settings), len(self.label.unit_names)
        self._categories = CategoryFeatures(dataset, 0, with_pairs=True)
        leaves, rows = min(settings.leaves, 2**settings.depth), len(self.labels)
        width = dataset.encoding.number_count + len(dataset.encoding.categorical)
        flops = _FLOPS_A_TREE + _FLOPS_A_LEAF_AND_COLUMN * leaves * width
        flops += rows * (_FLOPS_A_ROW + _FLOPS_A_CELL * width)
        most = self.affordable(flops * units, min(_MOST_ROUNDS, _MOST_TREES // units))
        self._most_rounds = max(most, _FEWEST_ROUNDS)
        self._parameters = {
            "max_depth": settings.depth,
            "num_leaves": leaves,
            "min_data_in_leaf": settings.leaf_rows,
            "learning_rate": max(settings.learning_rate, _RATE_TIMES_ROUNDS / self._most_rounds),
            "feature_fraction_bynode": settings.columns,
            "lambda_l2": settings.l2,
            "extra_trees": settings.random_cuts,
            "bagging_fraction": _ROW_SHARE,
            "bagging_freq": 1,
            "max_delta_step": _LARGEST_STEP,
        }

    def fit(self, splits: Sequence[Split]) -> tuple[list[Weights], Array]:
        boosters, tables = zip(*map(self._booster, splits), strict=True)
        rows, loss = (
            np.concatenate([each.held_out for each in splits]),
            UnitLoss(self.label, self.labels, self.config.loss),
        )
        labels, weights = self.labels[rows], self.row_weights(of_classes=True)[rows]
        costs: list[float] = []
        for _ in range(self._most_rounds // _CHECKED_EVERY):
            rounds = [each.grow(_CHECKED_EVERY) for each in boosters]
            units = np.concatenate([each.held_out_units for each in boosters])
            costs.append(loss(labels, units)[0] @ weights)
            if not (stale := len(costs) - 1 - int(np.argmin(costs))):
                best_rounds, best_units = rounds, units
            elif stale == _PATIENT_CHECKS:
                break
        found = zip(boosters, best_rounds, tables, strict=True)
        return [[*each.forest(rounds), *own] for each, rounds, own in found], best_units

    def refit(
        self, split: Split, fitted: Sequence[Weights], deadline: float = math.inf
    ) -> tuple[Weights, Array]:
        booster, tables = self._booster(split)
        least = max(len(roots) for roots, *_ in fitted) - 1  # The first are constants.
        rounds = booster.grow(least)
        if 0 < (sample := self.config.sample_rows) < len(split.trained):
            most = min(round(least * (len(split.trained) / sample) ** _ROUNDS_BY_ROWS), self._most_rounds)
            for _ in range((most - least) // _CHECKED_EVERY):
                if time.time() < deadline:
                    rounds = booster.grow(_CHECKED_EVERY)
        return [*booster.forest(rounds), *tables], booster.held_out_units

    def layers(self, inputs: dict[str, Tensor], weights: Weights) -> Tensor:
        blocks = [
            *([inputs["numbers"]] if "numbers" in inputs else []),
            *self._categories.layers(inputs, weights[3:]),
        ]
        features = side_by_side(blocks or [ops.cast(inputs["categories"][:, :1], "float32")])
        units = Forest.of_stored(*weights[:3]).layers(features)
        return with_linear_path(units, inputs, self.config, self.dataset.encoding)

    def _booster(self, split: Split) -> tuple[Booster, list[Array]]:
        rows, trained = np.concatenate(split), split.trained
        numbers = self.dataset.numbers(self.config.scaling)[rows]
        zeros = np.zeros((len(rows), len(self.label.unit_names)), np.float32)
        starts = np.asarray(with_linear_path(zeros, {"numbers": numbers}, self.config, self.dataset.encoding))
        own = Labelled(self.label, self.labels[trained], self.row_weights(of_classes=True)[trained])
        # A category's statistics are of what the line leaves.
        targets = -self.label.slopes(own.labels, starts[: len(trained)])[0]
        blocks, tables = self._categories.arrays(rows, targets.astype(np.float32))
        columns = list(chain.from_iterable(each.T for each in [numbers, *blocks])) or [np.zeros(len(rows))]
        seed = int(self.random.integers(2**31))
        return Booster(columns, starts, own, self._parameters | {"seed": seed}), tables
