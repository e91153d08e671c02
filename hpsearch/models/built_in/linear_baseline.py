"""The test scores of a plain linear model, which tell what the search was worth."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from scipy import optimize, sparse

from hpsearch.base.objective import Array
from hpsearch.models.built_in.categories import index_inputs, indicators, own_indices
from hpsearch.models.built_in.family import UnitLoss
from hpsearch.models.built_in.linear_path import unclipped
from hpsearch.tabular.columns.scaling import STEADY, AffineScaling
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.data.examples import Examples
from hpsearch.tabular.data.transform import encode_inputs
from hpsearch.tabular.metrics import score

_MOST_CELLS, _FEWEST_ROWS, _MOST_STEPS = 1_000_000, 2000, 60
_PENALTY = 0.5
"""On squared coefficients, against the sum of the rows' losses."""


def linear_scores(names: Sequence[str], dataset: Dataset, test: Examples) -> dict[str, float]:
    """Ridge, logistic or Poisson regression, on a sample of a large table. Empty if it does not settle."""
    assert test.labels is not None
    encoding, label = dataset.encoding, dataset.encoding.label
    # `steady` hides the columns that have moved on. Where it is not the only scaling, the label follows them.
    scaling = next(name for name in ("robust", STEADY, *encoding.scalings) if name in encoding.scalings)
    width, units = encoding.number_count + encoding.index_count, len(label.unit_names)
    rows = np.arange(len(dataset.labels()))[: dataset.chunk_rows]  # a chunk is a random sample
    most = max(_FEWEST_ROWS, _MOST_CELLS // (width * math.isqrt(units)))
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:most])
    numbers = _plain(dataset.numbers(scaling)[rows], encoding, scaling)
    center, spread = numbers.mean(axis=0), numbers.std(axis=0)

    def design(numbers: Array, indices: Array) -> sparse.csr_array:
        standard = (numbers - center) / np.where(spread > 1e-6, spread, np.inf)
        blocks = [np.ones((len(numbers), 1)), standard]
        for each in index_inputs(dataset):
            blocks.append(indicators(own_indices(indices, each), len(each.feature.vocabulary) + 1))
        return sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr")

    trained = design(numbers, dataset.categories()[rows])
    labels, weights = dataset.labels()[rows], dataset.weights()
    weights = np.ones(len(rows)) if weights is None or not weights[rows].any() else weights[rows]
    weights, loss = weights / weights.mean(), UnitLoss(label, labels)
    # The solver needs far fewer steps where a rare category's column is as long as any other.
    lengths = np.sqrt(trained.power(2).sum(axis=0)[:, None] + 2 * _PENALTY)
    penalties = _PENALTY * (np.arange(len(lengths)) > 0)[:, None]

    def cost(flat: Array) -> tuple[float, Array]:
        slopes = flat.reshape(-1, units) / lengths
        losses, gradients = loss(labels, (trained @ slopes).astype(np.float32))
        gradient = (trained.T @ (gradients * weights[:, None]) + 2 * penalties * slopes) / lengths
        return weights @ losses.astype(float) + np.sum(penalties * slopes**2), gradient.ravel()

    start, options = np.zeros(len(lengths) * units), {"maxfun": _MOST_STEPS, "ftol": 1e-6}
    slopes = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", options=options).x
    numbers, indices = encode_inputs(test.inputs, encoding, scaling)
    found = design(_plain(numbers, encoding, scaling), indices) @ (slopes.reshape(-1, units) / lengths)
    predictions = label.predictions(label.output_layer(tf.constant(found, tf.float32))).numpy()
    return score(names, test.labels, predictions, test.weights) if np.isfinite(predictions).all() else {}


def _plain(numbers: Array, encoding: Encoding, scaling: str) -> Array:
    return np.asarray(
        unclipped(numbers) if isinstance(encoding.scalings[scaling], AffineScaling) else numbers
    )
