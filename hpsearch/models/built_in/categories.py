"""Categories and texts as numbers: indicators for a few values, and statistics for many."""

from collections.abc import Sequence
from itertools import accumulate, count

import numpy as np
from keras import layers, ops
from scipy import sparse
from scipy.sparse.linalg import lsqr

from hpsearch.base.objective import Array
from hpsearch.models.built_in.size import has_few_values
from hpsearch.tabular.columns.base import IndexInput
from hpsearch.tabular.columns.categories import OneHot
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.metrics import Tensor

_MOST_TARGETS = 8
_PRIOR_ROWS = 5
"""A value's mean target is drawn towards the overall mean as if by so many rows."""
_FOLDS = 8
_TEXT_PENALTY, _TEXT_STEPS, _MOST_TEXT_CELLS = 8.0, 10, 6_000_000
"""The last bounds terms times targets, and so the rows that a text's regression is fitted on."""


class CategoryFeatures:
    """A large column gives a random code of `code_size` numbers, its value's count, and its fitted targets.

    Random codes put unlike values about equally far apart, as indicators would, in far fewer coordinates.
    """

    def __init__(self, dataset: Dataset, code_size: int, *, with_texts: bool) -> None:
        self._indices, self._code_size = dataset.categories(), code_size
        features = dataset.encoding.categorical
        places = accumulate((each.index_count for each in features), initial=0)
        inputs = [IndexInput(each, next(places), "") for each in features]
        self._small = [each for each in inputs if has_few_values(each.feature)]
        self._large = [
            each
            for each in inputs
            if not has_few_values(each.feature) and (with_texts or each.feature.index_count == 1)
        ]

    def arrays(self, rows: Array, targets: Array) -> tuple[list[Array], list[Array]]:
        """Blocks of like features; and for each large column, a table of the features of each index.

        The first rows have `targets`, and never see their own.
        """
        indices, tables = self._indices[rows], []
        blocks = [
            indices[:, [each.place]] == np.arange(len(each.feature.vocabulary)) + 1 for each in self._small
        ]
        for each in self._large:
            features, table = self._statistics(_occurrences(indices, each), targets, each)
            blocks += np.split(features, [self._code_size, self._code_size + 1], axis=1)
            tables.append(table)
        return blocks, tables

    def layers(self, inputs: dict[str, Tensor], tables: Sequence[Array]) -> list[Tensor]:
        """What `arrays` gives for rows that have no targets."""
        blocks = OneHot.embed(self._small, inputs["categories"], 0, count()) if self._small else []
        for each, table in zip(self._large, tables, strict=True):
            indices = inputs["categories"][:, each.place : each.place + each.feature.index_count]
            lookup = layers.Embedding(*table.shape, weights=table, name=f"statistics_{each.place}")
            known = ops.sum(ops.minimum(ops.cast(indices, "float32"), 1.0), axis=1, keepdims=True)
            blocks.append(ops.divide(ops.sum(lookup(indices), axis=1), ops.sqrt(ops.maximum(known, 1.0))))
        return blocks

    def _statistics(
        self, occurrences: sparse.csr_array, targets: Array, column: IndexInput
    ) -> tuple[Array, Array]:
        targets, fit = targets[:, :_MOST_TARGETS], _shrunk_means
        targets = (targets - targets.mean(axis=0)) / max(float(targets.std()), 1e-6)
        counts = occurrences[: len(targets)].sum(axis=0)[:, None]
        if (terms := column.feature.index_count) > 1:
            targets, fit = targets[: _MOST_TEXT_CELLS // (terms * targets.shape[1])], _ridge_regression
        trained, folds = occurrences[: len(targets)], np.arange(len(targets)) % _FOLDS
        codes = np.random.default_rng(column.place).normal(size=(trained.shape[1], self._code_size))
        codes /= np.linalg.norm(codes, axis=1, keepdims=True)
        table = np.hstack([codes, np.log1p(counts) / 2, 2 * fit(trained, targets)], dtype=np.float32)
        table[0] = 0
        features = occurrences @ table
        for own in (np.flatnonzero(folds == fold) for fold in range(_FOLDS)):
            others = np.setdiff1d(np.arange(len(folds)), own, assume_unique=True)
            features[own, self._code_size + 1 :] = 2 * trained[own] @ fit(trained[others], targets[others])
        return features, table


def _shrunk_means(occurrences: sparse.csr_array, targets: Array) -> Array:
    return np.asarray(occurrences.T @ targets / (occurrences.sum(axis=0)[:, None] + _PRIOR_ROWS))


def _ridge_regression(occurrences: sparse.csr_array, targets: Array) -> Array:
    """On TF-IDF: by Zipf's law, the logarithm of a term's rank is its inverse document frequency."""
    rarity = np.log1p(np.arange(occurrences.shape[1]))
    weighted = (occurrences * rarity).tocsr()
    found = [lsqr(weighted, each, _TEXT_PENALTY, iter_lim=_TEXT_STEPS)[0] for each in targets.T]
    return np.transpose(rarity * np.array(found))


def _occurrences(indices: Array, column: IndexInput) -> sparse.csr_array:
    """[rows, 1 + vocabulary], each row of length 1, or 0 if it has no known value."""
    own = indices[:, column.place : column.place + column.feature.index_count]
    rows, places = np.nonzero(own)
    shares = np.float32(1) / np.sqrt(np.count_nonzero(own, axis=1)[rows], dtype=np.float32)
    return sparse.csr_array(
        (shares, (rows, own[rows, places])), (len(own), len(column.feature.vocabulary) + 1)
    )
