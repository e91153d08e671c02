"""Categories and texts as numbers: indicators for a few values, and statistics for many."""

from collections.abc import Sequence
from itertools import accumulate, count

import numpy as np
from keras import layers, ops
from scipy import sparse
from scipy.sparse.linalg import lsqr

from hpsearch.base.objective import Array
from hpsearch.models.built_in.pairs import Pairs
from hpsearch.models.built_in.size import has_few_values
from hpsearch.tabular.columns.base import IndexInput
from hpsearch.tabular.columns.categories import OneHot
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.metrics import Tensor

_MOST_TARGETS = 8
_PRIOR_ROWS = 5
"""A value's mean target is drawn towards the overall mean as if by so many rows."""
_FOLDS, _TEXT_FOLDS = 8, 5
_TEXT_DAMPING, _TEXT_STEPS, _TEXT_FOCUS, _MOST_TEXT_CELLS = 0.8, 20, 0.5, 6_000_000
"""The last bounds terms times targets, and so the rows that a text's regression is fitted on."""
_GRAIN = 2.0**-12
"""Multiples of this add up to the same in any order, so rounding cannot decide a tree's cut."""


class CategoryFeatures:
    """A large column gives a random code of `code_size` numbers, its value's count, and its fitted targets.

    Random codes put unlike values about equally far apart, as indicators would, in far fewer coordinates.
    `with_pairs` adds the last two for pairs of columns. How many those are depends on the rows.
    """

    def __init__(self, dataset: Dataset, code_size: int, *, with_pairs: bool = False) -> None:
        self._indices, self._code_size, self._with_pairs = dataset.categories(), code_size, with_pairs
        self._columns = index_inputs(dataset)
        self._small = [each for each in self._columns if has_few_values(each.feature)]
        self._large = [each for each in self._columns if not has_few_values(each.feature)]

    def arrays(self, rows: Array, targets: Array) -> tuple[list[Array], list[Array]]:
        """Blocks of like features; and for each large column, a table of the features of each index.

        The first rows have `targets`, and never see their own. Any `Pairs` and their table come last.
        """
        indices, tables, size = self._indices[rows], [], self._code_size
        blocks = [
            indices[:, [each.place]] == np.arange(len(each.feature.vocabulary)) + 1 for each in self._small
        ]
        targets = targets[:, :_MOST_TARGETS]
        targets = (targets - targets.mean(axis=0)) / max(float(targets.std()), 1e-6)
        for each in self._large:
            codes = np.random.default_rng(each.place).normal(size=(len(each.feature.vocabulary) + 1, size))
            codes /= np.linalg.norm(codes, axis=1, keepdims=True)
            features, table = _statistics(own_indices(indices, each), targets, codes)
            blocks += np.split(features, [size, size + 1], axis=1)
            tables.append(table)
        if self._with_pairs and (pairs := Pairs.that_tell(self._columns, indices[: len(targets)], targets)):
            no_codes = np.zeros((len(pairs.keys) + 1, 0))
            found = [_statistics(each[:, None], targets, no_codes) for each in pairs.indices(indices).T]
            blocks += [features for features, _ in found]
            tables += [*pairs, np.sum([table for _, table in found], axis=0)]
        return blocks, tables

    def layers(self, inputs: dict[str, Tensor], tables: Sequence[Array]) -> list[Tensor]:
        """What `arrays` gives for rows that have no targets."""
        blocks = OneHot.embed(self._small, inputs["categories"], 0, count()) if self._small else []
        large = self._large
        if len(tables) < len(large):  # The trees of some stored studies have left the texts out.
            large = [each for each in large if each.feature.index_count == 1]
        for each, table in zip(large, tables[: len(large)], strict=True):
            indices = own_indices(inputs["categories"], each)
            lookup = layers.Embedding(*table.shape, weights=table, name=f"statistics_{each.place}")
            known = ops.sum(ops.minimum(ops.cast(indices, "float32"), 1.0), axis=1, keepdims=True)
            blocks.append(ops.divide(ops.sum(lookup(indices), axis=1), ops.sqrt(ops.maximum(known, 1.0))))
        if of_pairs := tables[len(large) :]:
            found = Pairs(*of_pairs[:2]).look_up(inputs["categories"], of_pairs[2])
            blocks.append(ops.reshape(found, (-1, found.shape[1] * found.shape[2])))
        return blocks


def index_inputs(dataset: Dataset) -> list[IndexInput]:
    features = dataset.encoding.categorical
    places = accumulate((each.index_count for each in features), initial=0)
    return [IndexInput(each, next(places), "") for each in features]


def own_indices(categories: Tensor, column: IndexInput) -> Tensor:
    return categories[:, column.place : column.place + column.feature.index_count]


def indicators(indices: Array, width: int) -> sparse.csr_array:
    """[rows, width]: 1 for each of a row's indices but 0."""
    is_known = indices > 0
    starts = np.concatenate([[0], np.cumsum(is_known.sum(axis=1))])
    return sparse.csr_array(
        (np.ones(starts[-1], np.float32), indices[is_known], starts), (len(indices), width)
    )


def term_weights(found: sparse.csr_array, targets: Array, focus: float) -> Array:
    """Each term's inverse document frequency, times a power of how far its rows' targets are from the mean.

    The second follows "Baselines and Bigrams" (Wang and Manning, 2012).
    """
    counts = np.bincount(found.indices, minlength=found.shape[1])
    shifts = np.linalg.norm(found.T @ (targets - targets.mean(axis=0)), axis=1) / (counts + _PRIOR_ROWS)
    return np.asarray((counts > 0) * (1 + np.log((1 + len(targets)) / (1 + counts))) * shifts**focus)


def _statistics(indices: Array, targets: Array, codes: Array) -> tuple[Array, Array]:
    """Each row's features, and the table whose entries add up to them."""
    found = indicators(indices, len(codes))
    counts = np.bincount(indices[: len(targets)].ravel(), minlength=len(codes))[:, None]
    lengths = np.sqrt(np.maximum(np.diff(found.indptr), 1), dtype=np.float32)[:, None]
    if (terms := indices.shape[1]) > 1:
        targets = targets[: _MOST_TEXT_CELLS // (terms * targets.shape[1])]
        effects, from_others = _of_terms((found[: len(targets)] / lengths[: len(targets)]).tocsr(), targets)
    else:
        effects, from_others = _of_values(indices[: len(targets), 0], len(codes), targets)
    table = (
        np.round(np.hstack([codes, np.log1p(counts) / 2, 2 * effects], dtype=np.float32) / _GRAIN) * _GRAIN
    )
    table[0] = 0
    features = found @ table / lengths
    features[: len(targets), codes.shape[1] + 1 :] = 2 * from_others
    return features, table


def _of_values(indices: Array, width: int, targets: Array) -> tuple[Array, Array]:
    """Each index's mean target; and for each row, that of its index in the other folds."""
    folds = np.arange(len(targets)) % _FOLDS
    cells = folds * width + indices
    sums = np.stack([np.bincount(cells, each, _FOLDS * width) for each in (None, *targets.T)], axis=-1)
    sums = sums.reshape(_FOLDS, width, -1)
    sums[:, 0] = 0
    totals = sums.sum(axis=0)
    others = totals[indices] - sums[folds, indices]
    return totals[:, 1:] / (totals[:, :1] + _PRIOR_ROWS), others[:, 1:] / (others[:, :1] + _PRIOR_ROWS)


def _of_terms(found: sparse.csr_array, targets: Array) -> tuple[Array, Array]:
    """Each term's effect; and for each row, what a regression on the other folds predicts."""
    folds, from_others = np.arange(len(targets)) % _TEXT_FOLDS, np.empty_like(targets)
    for fold in range(_TEXT_FOLDS):
        own, others = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        from_others[own] = found[own] @ _ridge_regression(found[others], targets[others])
    return _ridge_regression(found, targets), from_others


def _ridge_regression(found: sparse.csr_array, targets: Array) -> Array:
    weights = term_weights(found.sign(), targets, _TEXT_FOCUS).astype(np.float32)
    weights /= max(float(np.sqrt((found.power(2) @ weights**2).mean())), 1e-6)
    weighted = (found * weights).tocsr()
    solved = [lsqr(weighted, each, _TEXT_DAMPING, iter_lim=_TEXT_STEPS)[0] for each in targets.T]
    return np.transpose(weights * np.array(solved))
