"""Checks that an export predicts what the trained networks do."""

from collections.abc import Sequence

import numpy as np

from hpsearch.data.encoding import Encoding
from hpsearch.data.transform import encode_inputs
from hpsearch.errors import RunError
from hpsearch.export.serving import Columns, Network
from hpsearch.metrics import Array
from hpsearch.tasks.base import Task

TOLERANCE = 1e-3
"""Relative to the prediction plus the label's spread. Float32 sums in another order stay far below it."""


def with_awkward_rows(inputs: Columns) -> dict[str, Array]:
    """The rows, then one with everything missing and one with everything unseen or extreme."""
    awkward = {}
    for column, values in inputs.items():
        extra = ["", "\N{SNOWMAN} unseen"] if values.dtype == object else [np.nan, 2e9]
        awkward[column] = np.concatenate([values, np.array(extra, values.dtype)])
    return awkward


def training_path_predictions(networks: Sequence[Network], inputs: Columns, encoding: Encoding) -> Array:
    """Predictions from the NumPy encoding that the networks were trained on. `inputs` is by column."""
    parts = []
    for network in networks:
        encoded = zip(
            ("numbers", "categories"), encode_inputs(inputs, encoding, network.scaling), strict=True
        )
        outputs = network.model({name: array for name, array in encoded if array.shape[1]})
        parts.append(network.share * encoding.label.predictions(outputs).numpy())
    return np.asarray(np.sum(parts, axis=0))


def verify(name: str, outputs: Columns, expected: Array, label: Task) -> None:
    got = label.scored(outputs)
    if got.shape != expected.shape:
        raise RunError(f"The {name} export gives predictions of shape {got.shape}, not {expected.shape}.")
    compare(f"The {name} export's predictions", got, expected, label)
    if not label.is_consistent(outputs):
        raise RunError(f"The {name} export names other classes than its probabilities do.")


def compare(what: str, got: Array, expected: Array, label: Task) -> None:
    worst = np.max(np.abs(got.astype(float) - expected) / (np.abs(expected) + label.spread))
    if not worst <= TOLERANCE:
        raise RunError(f"{what} differ from the trained model's by {worst:.2g}.")
