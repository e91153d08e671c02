"""Gradient-boosted oblivious trees. All nodes of a level ask one question, so the answers index a table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from keras import layers, ops

from hpsearch.base.objective import Array
from hpsearch.models.built_in.categories import CategoryFeatures
from hpsearch.models.built_in.family import Family, UnitLoss, Weights
from hpsearch.models.settings.config import Config
from hpsearch.tabular.columns.base import side_by_side
from hpsearch.tabular.data.dataset import Dataset, Split
from hpsearch.tabular.metrics import Tensor

_MOST_BINS = 64
_NARROWEST_GAP = 2e-5
"""Runtimes round a scaled number differently, and must agree on its side of a cut."""
_MOST_CELLS, _ROW_SHARE = 150_000, 0.8
"""Of the rows, and of rows times columns, that one tree sees."""
_MOST_SEARCHED_UNITS = 3
"""With more, cuts are chosen on random projections of the gradients (Iosipoi and Vakhrushev, 2022)."""
_FEWEST_TREES, _MOST_TREES, _ROUND, _PATIENT_ROUNDS = 100, 2000, 10, 6
_FLOPS_A_LEVEL, _FLOPS_A_CELL = 12e6, 300
"""What a core could do in the time that these take."""
_NUDGE, _LARGEST_STEP = 0.02, 3.0
_CENTERING_TREES = 3
"""The first trees also take a whole step towards the best constant."""


@dataclass(frozen=True)
class TreeSettings:
    depth: int = 5
    learning_rate: float = 0.08
    columns: float = 0.5
    l2: float = 2.0


class Trees(Family):
    """Its weights are each cut's feature and threshold, the leaves, and the categories' tables."""

    def __init__(self, config: Config, dataset: Dataset, seed: int = 0) -> None:
        super().__init__(config, dataset, seed)
        self._settings = TreeSettings(**config.family.settings)
        # A text's statistics are sums, whose rounding could decide a cut.
        self._categories = CategoryFeatures(dataset, 0, with_texts=False)

    def fit(self, splits: Sequence[Split]) -> tuple[list[Weights], Array]:
        boosters, loss = self._boosters(splits), UnitLoss(self.label, self.labels, self.config.loss)
        rows = np.concatenate([split.held_out for split in splits])
        weights, most = (
            self.row_weights(of_classes=True)[rows],
            self.affordable(boosters[0].flops, _MOST_TREES),
        )
        costs, best = [], boosters[0].held_out_units
        for _ in range(max(most, _FEWEST_TREES) // _ROUND):
            self._grow(boosters, _ROUND)
            units = np.concatenate([each.held_out_units for each in boosters])
            costs.append(loss(self.labels[rows], units)[0] @ weights)
            if (stale := len(costs) - 1 - int(np.argmin(costs))) == _PATIENT_ROUNDS:
                break
            best = best if stale else units
        return [each.weights((len(costs) - stale) * _ROUND) for each in boosters], best

    def refit(self, split: Split, fitted: Sequence[Weights]) -> tuple[Weights, Array]:
        [booster] = self._boosters([split])
        self._grow([booster], count := len(fitted[0][0]))
        return booster.weights(count), booster.held_out_units

    def layers(self, inputs: dict[str, Tensor], weights: Weights) -> Tensor:
        columns, thresholds, leaves, *tables = weights
        count, depth = columns.shape
        blocks = [
            *([inputs["numbers"]] if "numbers" in inputs else []),
            *self._categories.layers(inputs, tables),
        ]
        features = side_by_side(blocks or [ops.cast(inputs["categories"][:, :1], "float32")])
        answers = ops.cast(
            ops.greater(ops.take(features, columns.ravel(), axis=1), thresholds.ravel()), "float32"
        )
        places = ops.matmul(
            ops.reshape(answers, (-1, depth)), 2 ** np.arange(depth, dtype=np.float32)[::-1, None]
        )
        starts = np.arange(count, dtype=np.float32) * 2**depth
        table = layers.Embedding(
            count * 2**depth, leaves.shape[-1], weights=np.concatenate(leaves), name="leaves"
        )
        reached = ops.cast(ops.add(ops.reshape(places, (-1, count)), starts), "int32")
        return ops.sum(table(reached), axis=1)

    def _boosters(self, splits: Sequence[Split]) -> list["_Booster"]:
        targets = self.targets()
        weights, boosters = self.row_weights(of_classes=True), []
        for split in splits:
            rows = np.concatenate(split)
            blocks, tables = self._categories.arrays(rows, targets[split.trained])
            values = np.hstack([self.dataset.numbers(self.config.scaling)[rows], *blocks], dtype=np.float32)
            own = self.labels[split.trained], weights[split.trained]
            boosters.append(_Booster(values, *own, targets.shape[1], tables, self._settings, self.random))
        return boosters

    def _grow(self, boosters: Sequence["_Booster"], count: int) -> None:
        """The folds share one call of the loss, whose curvature shows under a random nudge."""
        for _ in range(count):
            samples = [each.sample() for each in boosters]
            labels = np.concatenate([each.labels[rows] for each, rows in zip(boosters, samples, strict=True)])
            units = np.concatenate([each.units[rows] for each, rows in zip(boosters, samples, strict=True)])
            nudges = _NUDGE * (2 * self.random.integers(2, size=units.shape, dtype=np.int8) - 1)
            both = self.own_loss(np.concatenate([labels, labels]), np.concatenate([units, units + nudges]))[1]
            gradients, nudged = np.split(both, 2)
            curvatures = np.maximum((nudged - gradients) / nudges, 0)
            ends = np.cumsum([len(rows) for rows in samples])[:-1]
            for booster, *own in zip(
                boosters, samples, np.split(gradients, ends), np.split(curvatures, ends), strict=True
            ):
                booster.add_tree(*own)


class _Booster:
    """The first rows of `values` have the labels. The rest are only predicted."""

    def __init__(
        self,
        values: Array,
        labels: Array,
        weights: Array,
        units: int,
        tables: list[Array],
        settings: TreeSettings,
        random: np.random.Generator,
    ) -> None:
        self.labels, self._weights, self._tables = labels, weights, tables
        self._settings, self._random = settings, random
        values = values if values.size else np.zeros((len(values), 1), np.float32)
        self._cuts = [_cuts(column) for column in values.T]
        self._bins = np.array(list(map(np.searchsorted, self._cuts, values.T)), np.uint8)
        self._sizes = np.array([len(cuts) for cuts in self._cuts])
        self._width = int(np.ceil(settings.columns * len(self._cuts)))
        self._height = int(np.ceil(min(_ROW_SHARE * len(labels), max(_MOST_CELLS / self._width, 2000))))
        self.units = np.zeros((len(values), units), np.float32)
        self._trees: list[tuple[list[int], list[float], Array]] = []
        cells = self._width * self._height * (1 + min(units, _MOST_SEARCHED_UNITS)) + self.units.size
        self.flops = settings.depth * (_FLOPS_A_LEVEL + _FLOPS_A_CELL * cells)

    @property
    def held_out_units(self) -> Array:
        return self.units[len(self.labels) :].copy()

    def sample(self) -> Array:
        return self._random.choice(len(self.labels), self._height, replace=False, shuffle=False)

    def add_tree(self, rows: Array, gradients: Array, curvatures: Array) -> None:
        settings, weights, units = self._settings, self._weights[rows, None], self.units.shape[1]
        curvatures = curvatures * weights
        searched = gradients = gradients * weights
        if units > _MOST_SEARCHED_UNITS:
            searched = gradients @ self._random.normal(size=(units, _MOST_SEARCHED_UNITS))
        cuts = self._best_cuts(rows, np.vstack([curvatures.mean(axis=1), searched.T], dtype=float))
        reached = np.zeros(len(self.units), np.intp)
        for column, cut in cuts:
            reached = 2 * reached + (self._bins[column] > cut)
        pulls, stiffness = (
            np.stack([np.bincount(reached[rows], unit, 2**settings.depth) for unit in each.T], axis=1)
            for each in (gradients, curvatures)
        )
        steps = np.clip(-pulls / (stiffness + settings.l2), -_LARGEST_STEP, _LARGEST_STEP)
        steps *= settings.learning_rate
        if len(self._trees) < _CENTERING_TREES:
            steps += np.clip(-pulls.sum(axis=0) / (stiffness.sum(axis=0) + settings.l2), -1, 1)
        leaves = steps.astype(np.float32)
        self.units += leaves[reached]
        self._trees.append(([at for at, _ in cuts], [self._cuts[at][cut] for at, cut in cuts], leaves))

    def weights(self, count: int) -> Weights:
        columns, thresholds, leaves = zip(*self._trees[:count], strict=True)
        return [np.array(columns, np.int32), np.array(thresholds), np.array(leaves), *self._tables]

    def _best_cuts(self, rows: Array, terms: Array) -> list[tuple[int, int]]:
        """A column and a bin for each level. `terms` are the rows' curvatures, and then their gradients."""
        columns = self._random.choice(len(self._cuts), self._width, replace=False)
        sizes, bins = self._sizes[columns], self._bins[columns][:, rows]
        starts, owners = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(columns)), sizes)
        slots, terms, l2 = bins + starts[:, None], np.tile(terms, len(columns)), self._settings.l2
        cuts: list[tuple[int, int]] = []
        for level in range(self._settings.depth):
            # A leaf's histogram has every column's bins in one row, and each column's add up to its total.
            histograms = [np.bincount(slots.ravel(), term, len(owners) << level) for term in terms]
            running = np.cumsum(np.reshape(histograms, (len(terms), -1, len(owners))), axis=2)
            totals = running[:, :, sizes[0] - 1, None]
            left = running - owners * totals
            gains = sum(np.square(side[1:]).sum(axis=0) / (side[0] + l2) for side in (left, totals - left))
            best = int(np.sum(gains, axis=0).argmax())
            column, cut = owners[best], best - starts[owners[best]]
            slots += (bins[column] > cut) * (len(owners) << level)
            cuts.append((columns[column], cut))
        return cuts


def _cuts(values: Array) -> Array:
    """In gaps between the values, near their quantiles. The last one is above them all."""
    ordered = np.sort(values)
    gaps = np.flatnonzero(np.diff(ordered) > _NARROWEST_GAP * np.maximum(1, np.abs(ordered[1:])))
    if len(gaps) >= _MOST_BINS:
        # Half of them by rows, and half by distinct values, so that a common value cannot take them all.
        shares = np.linspace(0, 1, _MOST_BINS // 2 + 2)[1:-1]
        by_rows = np.searchsorted(gaps[:-1], (shares - shares[0] / 2) * len(values))
        gaps = gaps[np.union1d(by_rows, (shares * len(gaps)).astype(int))]
    return np.append((ordered[gaps] + ordered[gaps + 1]) / 2, np.float32(1e30))
