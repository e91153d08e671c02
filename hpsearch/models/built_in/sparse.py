"""A linear model with a weight for each category, each term of a text and each telling pair of categories."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from keras import layers, ops
from scipy import sparse
from scipy.optimize import minimize

from hpsearch.base.objective import Array
from hpsearch.models.built_in.categories import index_inputs, indicators, own_indices, term_weights
from hpsearch.models.built_in.family import Family, UnitLoss, Weights, dense
from hpsearch.models.built_in.pairs import Pairs
from hpsearch.models.settings.config import Config
from hpsearch.tabular.data.dataset import Dataset, Split
from hpsearch.tabular.metrics import Tensor

_PENALTIES = 4.0 ** -np.arange(-2, 5)
_STEPS, _FEWEST_STEPS, _FLOPS_A_PRODUCT = 40, 8, 100
"""At each penalty. The last is what a core could do in the time of one sparse product."""
_LEAST_LENGTH = 1e-6


@dataclass(frozen=True)
class SparseSettings:
    focus: float = 0.5
    category_scale: float = 0.4


class Sparse(Family):
    """Its weights are the penalties used, the biases, the numbers' slopes, and a table for each column.

    A table gives each index its squared size, by which a row's terms are scaled to length 1, and its effects.
    Any `Pairs` come last, with their effects.
    """

    def __init__(self, config: Config, dataset: Dataset, seed: int = 0) -> None:
        super().__init__(config, dataset, seed)
        self.settings, self.columns = SparseSettings(**config.family.settings), index_inputs(dataset)

    def fit(self, splits: Sequence[Split]) -> tuple[list[Weights], Array]:
        """The penalty falls for as long as that helps."""
        folds, rows = (
            [_Regression(self, each) for each in splits],
            np.concatenate([each[1] for each in splits]),
        )
        loss, weights = UnitLoss(self.label, self.labels, self.config.loss), self.row_weights(of_classes=True)
        least = np.inf
        for count, penalty in enumerate(_PENALTIES, 1):
            units = np.concatenate([each.descend(penalty) for each in folds])
            if (cost := loss(self.labels[rows], units)[0] @ weights[rows]) >= least:
                break
            least, best = cost, ([[_PENALTIES[:count], *each.weights()] for each in folds], units)
        return best

    def refit(
        self, split: Split, fitted: Sequence[Weights], deadline: float = math.inf
    ) -> tuple[Weights, Array]:
        regression, penalties = _Regression(self, split), fitted[0][0]
        units = [regression.descend(penalty) for penalty in penalties]
        return [penalties, *regression.weights()], units[-1]

    def layers(self, inputs: dict[str, Tensor], weights: Weights) -> Tensor:
        _, biases, slopes, *tables = weights
        parts = [dense(inputs["numbers"], slopes, "slopes")] if "numbers" in inputs else []
        for each, table in zip(self.columns, tables, strict=False):
            lookup = layers.Embedding(*table.shape, weights=table, name=f"effects_{each.place}")
            sums = ops.sum(lookup(own_indices(inputs["categories"], each)), axis=1)
            parts.append(ops.divide(sums[:, 1:], ops.sqrt(ops.maximum(sums[:, :1], _LEAST_LENGTH))))
        if of_pairs := tables[len(self.columns) :]:
            parts.append(ops.sum(Pairs(*of_pairs[:2]).look_up(inputs["categories"], of_pairs[2]), axis=1))
        return ops.add(reduce(ops.add, parts), biases)


class _Regression:
    """Of one split."""

    def __init__(self, family: Sparse, split: Split) -> None:
        rows, count, settings = np.concatenate(split), len(split.trained), family.settings
        indices, targets = family.dataset.categories()[rows], family.targets()[split.trained]
        numbers = family.dataset.numbers(family.config.scaling)[rows]
        blocks = [sparse.csr_array(np.ones((len(rows), 1))), sparse.csr_array(numbers)]
        self._sizes = []
        for each in family.columns:
            found = indicators(own_indices(indices, each), len(each.feature.vocabulary) + 1)
            is_text = each.feature.index_count > 1
            sizes = (
                term_weights(found[:count], targets, settings.focus) if is_text else np.ones(found.shape[1])
            )
            sizes[0] = 0
            scale = 1.0 if is_text else settings.category_scale
            lengths = np.sqrt(np.maximum(found @ sizes**2, _LEAST_LENGTH))
            blocks.append(found * (scale * sizes) / lengths[:, None])
            self._sizes.append((sizes[:, None] ** 2, scale * sizes[:, None]))
        self._pairs, self._scale = (
            Pairs.that_tell(family.columns, indices[:count], targets),
            settings.category_scale,
        )
        if self._pairs:
            blocks.append(indicators(self._pairs.indices(indices), len(self._pairs.keys) + 1) * self._scale)
        matrix = sparse.hstack(blocks, format="csr", dtype=np.float32)
        self._ends = np.cumsum([block.shape[1] for block in blocks])[:-1]
        self._trained, self._held_out = matrix[:count], matrix[count:]
        self._labels, self._loss = family.labels[split.trained], family.own_loss
        self._row_weights = family.row_weights(of_classes=True)[split.trained]
        self._curvatures = (self._trained.power(2).T @ self._row_weights)[:, None] * float(
            targets.var(axis=0).mean()
        )
        self._used = np.flatnonzero(self._curvatures)
        self._trained = self._trained[:, self._used]
        self._effects = np.zeros((matrix.shape[1], targets.shape[1]), np.float32)
        flops = _FLOPS_A_PRODUCT * len(_PENALTIES) * self._trained.nnz * (1 + targets.shape[1] / 4)
        self._steps = max(_FEWEST_STEPS, family.affordable(flops, _STEPS))

    def descend(self, penalty: float) -> Array:
        """Goes on from where it stands, and gives the held-out rows' units."""
        used, weights = self._used, self._row_weights
        penalties = np.where(used, penalty, 0)[:, None]  # The first is the bias.
        # L-BFGS needs far fewer steps where common and rare terms are alike in curvature.
        steps = 1 / np.sqrt(self._curvatures[used] + penalties)

        def cost(flat: Array) -> tuple[float, Array]:
            effects = flat.reshape(len(used), -1) * steps
            losses, gradients = self._loss(self._labels, self._trained @ effects.astype(np.float32))
            slopes = self._trained.T @ (gradients * weights[:, None]) + penalties * effects
            return losses.astype(float) @ weights + (penalties * effects**2).sum() / 2, (
                slopes * steps
            ).ravel()

        if len(used):
            options = {"maxfun": self._steps, "maxcor": 5, "ftol": 1e-4}
            found = minimize(
                cost, (self._effects[used] / steps).ravel(), jac=True, method="L-BFGS-B", options=options
            )
            self._effects[used] = found.x.reshape(len(used), -1) * steps
        return np.asarray(self._held_out @ self._effects)

    def weights(self) -> Weights:
        biases, slopes, *effects = np.split(self._effects.copy(), self._ends)
        tables = [
            np.hstack([squares, sizes * own], dtype=np.float32)
            for (squares, sizes), own in zip(self._sizes, effects, strict=False)
        ]
        return [
            biases[0],
            slopes,
            *tables,
            *([*self._pairs, effects[-1] * self._scale] if self._pairs else []),
        ]
