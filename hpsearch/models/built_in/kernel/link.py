"""Turns the targets that a kernel fits by least squares into the output layer's units."""

from typing import NamedTuple

import numpy as np
from keras import ops
from scipy.optimize import minimize

from hpsearch.base.objective import Array
from hpsearch.models.built_in.family import UnitLoss
from hpsearch.tabular.metrics import Tensor

_NEAREST, _BEYOND = 0.02, 0.1
"""Of the targets' range: how near its ends a logarithm is taken, and how far past them a fit counts."""
_MOST_CELLS = 100_000
_CURVE_PRIOR, _BIAS_PRIOR = 2.0, 0.5


class Link(NamedTuple):
    lows: Array
    highs: Array
    slopes: Array
    """Of the fitted target, and of the logarithms of its distances from the two ends of its range."""
    biases: Array

    @classmethod
    def over(cls, targets: Array) -> "Link":
        """Not yet fitted."""
        return cls(targets.min(axis=0), targets.max(axis=0), np.zeros(3), np.zeros(targets.shape[1]))

    def terms(self, fitted: Tensor) -> list[Tensor]:
        spans = np.maximum(self.highs - self.lows, 1e-6)
        share = ops.divide(ops.subtract(fitted, self.lows), spans)
        line = ops.add(ops.multiply(ops.clip(share, -_BEYOND, 1 + _BEYOND), spans), self.lows)
        return [line, *(ops.log(ops.clip(each, _NEAREST, 1.0)) for each in (share, ops.subtract(1.0, share)))]

    def units(self, fitted: Tensor) -> Tensor:
        total = self.biases
        for term, slope in zip(self.terms(fitted), self.slopes, strict=True):
            if slope:  # LiteRT's converter fails on a product with 0.
                total = ops.add(ops.multiply(term, float(slope)), total)
        return total


def fit_link(fitted: Array, link: Link, labels: Array, weights: Array, loss: UnitLoss) -> Link:
    """To what was `fitted` for held-out rows, with their labels."""
    some = slice(None, None, fitted.size // _MOST_CELLS + 1)
    terms, labels, weights = np.array(link.terms(fitted[some]), float), labels[some], weights[some]
    means = terms.mean(axis=(1, 2))
    terms -= means[:, None, None]  # With the biases apart from the slopes, it converges in half the steps.
    priors = np.array([1e-3, _CURVE_PRIOR, _CURVE_PRIOR, *[_BIAS_PRIOR] * fitted.shape[1]])

    def cost(values: Array) -> tuple[float, Array]:
        losses, gradients = loss(labels, np.tensordot(values[:3], terms, 1) + values[3:])
        gradients = gradients * weights[:, None]
        slopes = np.concatenate([np.tensordot(terms, gradients, 2), gradients.sum(axis=0)])
        total = losses.astype(float) @ weights + priors @ values**2 / 2
        return total / len(labels), (slopes + priors * values) / len(labels)

    bounds = [(1e-6, 30), (0, 3), (-3, 0), *[(None, None)] * fitted.shape[1]]  # so that it only rises
    start = np.concatenate([[1, 0, 0], link.biases])
    best = minimize(cost, start, jac=True, bounds=bounds, options={"ftol": 1e-6, "maxfun": 60}).x
    return link._replace(slopes=best[:3], biases=(best[3:] - best[:3] @ means).astype(np.float32))
