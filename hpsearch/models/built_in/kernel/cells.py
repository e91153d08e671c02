"""Kernel ridge regression, solved apart in overlapping cells, so that its cost is linear in the rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from hpsearch.base.errors import RunError
from hpsearch.base.objective import Array
from hpsearch.models.built_in.family import dense
from hpsearch.models.built_in.kernel.metric import SOFTENING, similarities
from hpsearch.tabular.metrics import Tensor

_OVERLAP = 0.04
"""Each half of a cell also takes this share of the cell's rows from beyond the cut."""
_ROUNDING_LIMIT = 1e-4
"""Of the targets' spread. Runtimes round differently, and an export must agree with all of them."""
_CHECKED_ROWS, _MOST_TRIES = 64, 12


class Cells(NamedTuple):
    """The leaves of a complete binary tree, in which node n has the children 2n + 1 and 2n + 2."""

    normals: Array
    """[coordinates, nodes]. A point goes to the second child if point @ normal > cut."""
    cuts: Array
    origins: Array
    """[cells, coordinates]. Distances are taken about these, where float32 is finest."""
    centers: Array
    """[cells, units, coordinates]"""
    coefficients: Array
    """[cells, units, targets]"""

    def predict(self, points: Array, smoothness: float) -> Array:
        sides, nodes = points @ self.normals > self.cuts, np.zeros(len(points), int)
        for _ in range(len(self.cuts).bit_length()):
            nodes = 2 * nodes + 1 + sides[np.arange(len(points)), nodes]
        outputs = np.empty((len(points), self.coefficients.shape[-1]), np.float32)
        for cell, (origin, centers) in enumerate(zip(self.origins, self.centers, strict=True)):
            inside = nodes == len(self.cuts) + cell
            outputs[inside] = (
                similarities(points[inside] - origin, centers, smoothness) @ self.coefficients[cell]
            )
        return outputs

    def layers(self, points: Tensor, smoothness: float) -> Tensor:
        """As `predict`. A point is given to every cell, as zeros to all but its own."""
        count, _, units = self.coefficients.shape
        inside = self._inside(points) if count > 1 else None
        points = ops.subtract(
            points, self.origins if inside is None else dense(inside, self.origins, "origins")
        )
        lengths = ops.sum(ops.square(points), axis=1, keepdims=True)
        # The squared distance |p|^2 - 2 p.c + |c|^2 is linear in these terms of the point.
        terms = ops.pad(ops.concatenate([points, lengths], axis=1), ((0, 0), (0, 1)), constant_values=1.0)
        own = np.square(self.centers).sum(axis=2, keepdims=True) + SOFTENING
        factors = np.concatenate([-2 * self.centers, np.ones_like(own), own], axis=2).transpose(0, 2, 1)
        if inside is not None:
            spread = ops.multiply(ops.expand_dims(inside, 2), ops.expand_dims(terms, 1))
            terms = ops.reshape(spread, (-1, count * factors.shape[1]))
        apart = ops.sqrt(ops.maximum(dense(terms, np.concatenate(factors), "centers"), SOFTENING / 2))
        similar = ops.multiply(ops.exp(ops.negative(apart)), ops.add(ops.multiply(apart, smoothness), 1.0))
        outputs = dense(similar, np.hstack(list(self.coefficients)), "output")
        if inside is None:
            return outputs
        return ops.sum(
            ops.multiply(ops.expand_dims(inside, 2), ops.reshape(outputs, (-1, count, units))), axis=1
        )

    def _inside(self, points: Tensor) -> Tensor:
        """[rows, cells], 1 for the cell whose every turn from the root the point takes."""
        nodes = len(self.cuts)
        turns = np.zeros((nodes, nodes + 1), np.float32)
        for cell in range(nodes + 1):
            child = nodes + cell
            while child:
                child, is_second = divmod(child - 1, 2)
                turns[child, cell] = 1 if is_second else -1
        sides = ops.cast(ops.greater(dense(points, self.normals, "cuts", -self.cuts), 0.0), "float32")
        return ops.relu(dense(sides, turns, "cells", 1 - np.maximum(turns, 0).sum(axis=0)))


def solve(points: Array, cell_rows: int, fit: Callable[[Array, Array], tuple[Array, Array]]) -> Cells:
    """`fit` takes a cell's rows and their points about its origin. It gives centers and coefficients."""
    nodes, normals = [np.arange(len(points))], []
    cuts: list[float] = []
    while len(rows := nodes[len(cuts)]) > cell_rows:  # Cells of one depth are of one size.
        normals.append(np.linalg.eigh(np.atleast_2d(np.cov(points[rows].T)))[1][:, -1])
        order = np.argsort(along := points[rows] @ normals[-1], kind="stable")
        cuts.append(_cut(along[order]))
        kept = int(len(rows) * (0.5 + _OVERLAP))
        nodes += [rows[order[:kept]], rows[order[-kept:]]]
    cells = np.array(nodes[len(cuts) :])
    origins = points[cells].mean(axis=1)
    centers, coefficients = zip(*map(fit, cells, points[cells] - origins[:, None]), strict=True)
    matrix = np.array(normals, np.float32).reshape(-1, points.shape[1]).T
    return Cells(matrix, np.array(cuts, np.float32), origins, np.array(centers), np.array(coefficients))


def _cut(ordered: Array) -> float:
    """In the widest gap near the middle, so that no rounding sends a training row the other way."""
    reach = max(1, int(len(ordered) * _OVERLAP / 4))
    middle = ordered[len(ordered) // 2 - reach : len(ordered) // 2 + reach]
    gaps = np.diff(middle)
    return float(middle[gaps.argmax()] + max(gaps.max(), 1e-4) / 2)


def stable_coefficients(
    solver: Callable[[float], Array | None], centers: Array, smoothness: float, spread: float
) -> Array:
    """`solver` takes a damping, which grows from 1 until float32 will do for targets of this spread."""
    checked = centers[:: len(centers) // _CHECKED_ROWS + 1]
    exact = similarities(checked.astype(float), centers.astype(float), smoothness)
    rounding = similarities(checked, centers, smoothness) - exact
    for attempt in range(_MOST_TRIES):
        found = solver(4**attempt)
        if found is not None and np.sqrt(np.square(rounding @ found).mean()) <= _ROUNDING_LIMIT * spread:
            return found
    raise RunError("The kernel's equations have no stable solution.")
