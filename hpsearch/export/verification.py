"""Checks that an export predicts what the trained networks do."""

from collections.abc import Sequence

import numpy as np

from hpsearch.data.encoding import Encoding, Label
from hpsearch.data.transform import encode_inputs
from hpsearch.errors import RunError
from hpsearch.export.serving import Columns, Network, scored_output
from hpsearch.metrics import Array
from hpsearch.training.tensors import to_predictions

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
        parts.append(network.share * to_predictions(outputs, encoding.label).numpy())
    return np.asarray(np.sum(parts, axis=0))


def verify(name: str, outputs: Columns, expected: Array, label: Label) -> None:
    got = scored_output(outputs)
    if got.shape != expected.shape:
        raise RunError(f"The {name} export gives predictions of shape {got.shape}, not {expected.shape}.")
    worst = np.max(np.abs(got - expected) / (np.abs(expected) + label.spread))
    if not worst <= TOLERANCE:
        raise RunError(f"The {name} export's predictions differ from the trained model's by {worst:.2g}.")
    if label.classes and list(outputs["prediction"]) != [label.classes[i] for i in got.argmax(axis=1)]:
        raise RunError(f"The {name} export names other classes than its probabilities do.")
