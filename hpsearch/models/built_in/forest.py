"""Fitted trees as plain arrays, and as Keras layers that walk all of them at once."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from keras import layers, ops

from hpsearch.base.objective import Array
from hpsearch.tabular.metrics import Tensor

NEVER = np.float32(1e30)
"""A threshold that no feature passes."""


class Forest(NamedTuple):
    """A row goes from a node to its first child, or to the node after that if it is above the threshold.

    A leaf is its own first child.
    """

    roots: Array
    """[rounds, units]"""
    nodes: Array
    """float32 [nodes, 3]: the feature, the threshold and the first child."""
    values: Array
    """float32 [nodes]: what a leaf adds to its tree's unit."""

    @classmethod
    def of_lightgbm(cls, model: str, cuts: Sequence[Array], constant: Array) -> Self:
        """From its text format. It was fitted to the numbers of bins, whose upper ends are `cuts`.

        A round of single leaves goes first, and gives each unit its `constant`.
        """
        units = len(constant)
        all_cuts, starts = np.concatenate(cuts), np.cumsum([0, *map(len, cuts)])
        fields = ("split_feature", "threshold", "left_child", "right_child", "leaf_value")
        roots, nodes, values = list(range(units + 1)), [_leaves(units)], [constant]
        for tree in zip(
            *(re.findall(rf"^{name}=(.*)$", model, re.MULTILINE) for name in fields), strict=True
        ):
            *splits, leaves = (np.array(each.split(), float) for each in tree)
            features, bins, left, right = (each.astype(int) for each in splits)
            # It numbers splits up from 0, and leaves down from -1. Here split i leads to 2i + 1 and 2i + 2.
            numbers = np.append(0 if len(features) else -1, np.column_stack([left, right]))
            is_split, split = numbers >= 0, numbers[numbers >= 0]
            own = _leaves(len(numbers))
            thresholds = all_cuts[starts[features] + bins]
            own[is_split] = np.column_stack([features[split], thresholds[split], 2 * split + 1])
            own[:, 2] += roots[-1]
            nodes.append(own)
            values.append(np.where(is_split, 0, leaves[np.maximum(~numbers, 0)]))
            roots.append(roots[-1] + len(numbers))
        return cls(np.reshape(roots[:-1], (-1, units)), np.vstack(nodes), np.hstack(values, dtype=np.float32))

    @classmethod
    def of_stored(cls, first: Array, second: Array, third: Array) -> Self:
        """Releases kept oblivious trees: each level's feature and threshold, and [trees, leaves, units]."""
        if third.ndim == 1:
            return cls(first, second, third)
        (count, depth), splits, units = first.shape, third.shape[1] - 1, third.shape[2]
        levels, size = np.repeat(np.arange(depth), 2 ** np.arange(depth)), 2 * splits + 1
        roots = size * np.arange(count * units).reshape(count, units)
        nodes = _leaves(roots.size * size).reshape(count, units, size, 3)
        children = roots[..., None] + 2 * np.arange(splits) + 1
        for at, part in enumerate([first[:, None, levels], second[:, None, levels], children]):
            nodes[:, :, :splits, at] = part
        values = np.pad(third.transpose(0, 2, 1), [(0, 0), (0, 0), (splits, 0)])
        return cls(roots, nodes.reshape(-1, 3), values.ravel())

    def layers(self, features: Tensor) -> Tensor:
        """[rows, features] -> [rows, units]"""
        nodes = layers.Embedding(*self.nodes.shape, weights=self.nodes, name="nodes")
        leaves = layers.Embedding(len(self.values), 1, weights=self.values[:, None], name="leaves")
        # Not 0 * x, which LiteRT's converter folds into a constant with no rows.
        ones = ops.cast(ops.greater_equal(ops.abs(features[:, :1]), 0.0), "int32")
        # Every runtime can gather from a flat vector, and not all can gather row by row.
        cells = ops.reshape(features, (-1,))
        row_starts = ops.multiply(ops.subtract(ops.cumsum(ones, axis=0), 1), features.shape[1])
        roots = layers.Embedding(1, self.roots.size, weights=self.roots.reshape(1, -1), name="roots")
        reached = roots(ops.subtract(ones[:, 0], 1))
        for _ in range(self._depth()):
            feature, threshold, child = ops.unstack(nodes(reached), axis=2)
            asked = ops.take(cells, ops.add(ops.cast(feature, "int32"), row_starts), axis=0)
            reached = ops.add(child, ops.cast(ops.greater(asked, threshold), "float32"))
        return ops.sum(ops.reshape(leaves(reached), (-1, *self.roots.shape)), axis=1)

    def _depth(self) -> int:
        level, children, depth = self.roots.ravel(), self.nodes[:, 2].astype(int), 0
        while len(firsts := children[level][children[level] != level]):
            level, depth = np.concatenate([firsts, firsts + 1]), depth + 1
        return depth


def _leaves(count: int) -> Array:
    return np.stack(np.broadcast_arrays(0, NEVER, np.arange(count)), axis=1, dtype=np.float32)
