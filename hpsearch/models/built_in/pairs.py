"""Combinations of two columns' categories, such as a user and a product, as categories of their own."""

from collections.abc import Sequence
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
from keras import layers, ops

from hpsearch.base.objective import Array
from hpsearch.models.built_in.size import has_few_values
from hpsearch.tabular.columns.base import IndexInput
from hpsearch.tabular.metrics import Tensor

LEAST_ROWS = 3
"""A rarer combination is not kept: it would tell of single rows."""
_MOST_PAIRS, _MOST_TRIED, _MOST_KEPT = 16, 120, 60_000
_MOST_CELLS = 3_000_000
"""Of rows times pairs, which a large table's training time follows."""
_JUDGED_ROWS, _PRIOR_ROWS, _LEAST_EVIDENCE = 50_000, 5, 3.0
_SLOTS_EACH, _MIXER, _WIDEST = 4, 20_011, 100_000
"""An index of up to the last, times the second, must fit in an int32."""


class Pairs(NamedTuple):
    """A hash table of combinations. Of two that want one slot, the commoner gets it."""

    places: Array
    """[pairs, 2], in the `categories` matrix."""
    keys: Array
    """[slots, 2]: the two indices of the combination that is there, or -1."""

    @classmethod
    def that_tell(cls, columns: Sequence[IndexInput], indices: Array, targets: Array) -> "Pairs | None":
        """Those whose combinations explain what no column does alone. One of the two has many values."""
        columns = [
            each
            for each in columns
            if each.feature.index_count == 1 and len(each.feature.vocabulary) < _WIDEST
        ]
        columns.sort(key=lambda each: -len(each.feature.vocabulary))
        tried = ((a.place, b.place) for a, b in combinations(columns, 2) if not has_few_values(a.feature))
        if not (tried_places := list(islice(tried, _MOST_TRIED))):
            return None
        some = slice(None, None, len(targets) // _JUDGED_ROWS + 1)
        judged = indices[some]
        left = _unexplained([judged[:, each.place] for each in columns], targets[some])
        evidence = {pair: _evidence(_combined(judged[:, pair]), left) for pair in tried_places}
        chosen = sorted(
            (pair for pair in evidence if evidence[pair] > _LEAST_EVIDENCE), key=evidence.__getitem__
        )
        most = int(np.clip(_MOST_CELLS // len(targets), 2, _MOST_PAIRS))
        return cls._of(np.array(chosen[-most:], np.int32), indices) if chosen else None

    @classmethod
    def _of(cls, places: Array, indices: Array) -> "Pairs":
        found = []
        for number, pair in enumerate(places):
            codes, counts = np.unique(_combined(indices[:, pair]), return_counts=True)
            each = np.column_stack([counts, np.full(len(codes), number), *np.divmod(codes, _WIDEST)])
            found.append(each[counts >= LEAST_ROWS])
        kept = np.concatenate(found)
        _, numbers, a, b = kept[np.argsort(-kept[:, 0], kind="stable")[:_MOST_KEPT]].T
        keys = np.full((_SLOTS_EACH * len(a) + _MOST_PAIRS + 1, 2), -1, np.int32)
        slots, firsts = np.unique((a * _MIXER + b + numbers * len(keys) // len(places)) % len(keys), True)
        keys[slots] = np.column_stack([a, b])[firsts]
        return cls(places, keys)

    def indices(self, indices: Array) -> Array:
        """[rows, pairs]: 1 + the slot of each row's combination, or 0 if it is not there."""
        a, b = (indices[:, each] for each in self.places.T)
        slots = (a * _MIXER + b + self._offsets) % len(self.keys)
        return np.where((self.keys[slots, 0] == a) & (self.keys[slots, 1] == b), slots + 1, 0)

    def look_up(self, categories: Tensor, table: Array) -> Tensor:
        """[rows, pairs, table's width]: as `table[self.indices(categories)]`, where `table[0]` is all 0."""
        a, b = (ops.take(categories, each.copy(), axis=1) for each in self.places.T)
        slots = ops.mod(ops.add(ops.add(ops.multiply(a, _MIXER), b), self._offsets[None]), len(self.keys))
        stored = np.hstack([self.keys, table[1:]], dtype=np.float32)
        found = layers.Embedding(*stored.shape, weights=stored, name="pairs")(slots)
        wanted = ops.cast(ops.stack([a, b], axis=2), "float32")
        misses = ops.sum(ops.abs(ops.subtract(found[:, :, :2], wanted)), axis=2, keepdims=True)
        return ops.multiply(found[:, :, 2:], ops.relu(ops.subtract(1.0, misses)))

    @property
    def _offsets(self) -> Array:
        return (np.arange(len(self.places)) * len(self.keys) // len(self.places)).astype(np.int32)


def _combined(both: Array) -> Array:
    return np.asarray(both[:, 0].astype(np.int64) * _WIDEST + both[:, 1])


def _sums(groups: Array, values: Array) -> Array:
    return np.transpose([np.bincount(groups, each) for each in values.T])


def _unexplained(columns: Sequence[Array], targets: Array) -> Array:
    """What is left of the targets by a sum of one effect for each column."""
    left = targets - targets.mean(axis=0)
    for column in [*columns, *columns]:
        left = left - (_sums(column, left) / (np.bincount(column)[:, None] + _PRIOR_ROWS))[column]
    return np.asarray(left)


def _evidence(codes: Array, left: Array) -> float:
    """In standard errors, how far the rows that share a combination agree."""
    _, groups, counts = np.unique(codes, return_inverse=True, return_counts=True)
    weights = (counts >= LEAST_ROWS) / (counts + _PRIOR_ROWS)
    squares = _sums(groups, left**2)
    products = (np.square(_sums(groups, left)) - squares).sum(axis=1)
    variances = 2 * (np.square(squares) - _sums(groups, left**4)).sum(axis=1)
    return float(weights @ products / np.sqrt(max(np.square(weights) @ variances, 1e-12)))
