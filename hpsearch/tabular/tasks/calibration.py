"""Temperature scaling (Guo et al., 2017), with one more parameter that undoes class weights.

It works on the logarithms of probabilities, so an ensemble's average is calibrated as one network is.
"""

import numpy as np
from pydantic import BaseModel

from hpsearch.base.objective import Array
from hpsearch.tabular.metrics import Tensor
from hpsearch.tabular.tasks.base import HeldOut

_TINY = 1e-30
_MOST_CELLS = 2_000_000
_SHARPNESS = (0.05, 4.0)
"""The bounds of 1 / temperature."""


class Calibration(BaseModel, frozen=True):
    temperature: float
    offsets: tuple[float, ...] = ()
    """Added to each class's logit."""

    def apply(self, probabilities: Tensor) -> Tensor:
        from keras import ops

        logits = ops.multiply(ops.log(ops.maximum(probabilities, _TINY)), 1 / self.temperature)
        return ops.softmax(ops.add(logits, np.array(self.offsets, np.float32)) if self.offsets else logits)


def fit_calibration(held_out: HeldOut) -> Calibration | None:
    """None unless the gain is more than chance would give, by the Bayesian information criterion."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    count, classes = held_out.predictions.shape
    rows = np.random.default_rng(0).permutation(count)[: _MOST_CELLS // classes]
    weights = np.ones(len(rows)) if held_out.weights is None else held_out.weights[rows].astype(np.float64)
    if not weights.any():
        return None
    shares = weights / weights.sum()
    effective_rows = 1 / (shares @ shares)
    # As in Platt's method, the targets keep a little doubt, or rows with no mistake would ask for certainty.
    doubt = 1 / (effective_rows + 2)
    targets = np.full((len(rows), classes), doubt / (classes - 1))
    targets[np.arange(len(rows)), held_out.labels[rows]] = 1 - doubt
    terms = [np.log(np.maximum(held_out.predictions[rows], _TINY), dtype=np.float64)]
    if held_out.class_weights is not None and np.ptp(held_out.class_weights):
        terms.append(-np.log(held_out.class_weights, dtype=np.float64))

    def loss(factors: Array) -> tuple[float, Array]:
        logs = log_softmax(sum(map(np.multiply, factors, terms)), axis=1)
        misses = np.exp(logs) - targets
        gradient = np.array([shares @ (misses * term).sum(axis=1) for term in terms])
        return float(-shares @ (targets * logs).sum(axis=1)), gradient

    as_it_is = np.eye(len(terms))[0]
    found = minimize(loss, as_it_is, jac=True, bounds=[_SHARPNESS, (0, 4)][: len(terms)])
    if 2 * effective_rows * (loss(as_it_is)[0] - found.fun) <= len(terms) * np.log(max(effective_rows, 8)):
        return None
    offsets = found.x[1] * terms[1] if terms[1:] else ()
    return Calibration(temperature=1 / found.x[0], offsets=tuple(offsets))
