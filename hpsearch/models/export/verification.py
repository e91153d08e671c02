"""Checks that an export predicts what the trained networks do."""

from collections.abc import Sequence

import numpy as np

from hpsearch.base.errors import RunError
from hpsearch.base.objective import Array
from hpsearch.models.export.end_to_end import Network, as_features
from hpsearch.models.export.names import Columns
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.data.transform import encode_inputs
from hpsearch.tabular.tasks.base import Task

TOLERANCE = 1e-3
"""Relative to the prediction plus the label's spread. Float32 sums in another order stay far below it."""


def with_awkward_rows(inputs: Columns) -> dict[str, Array]:
    """The rows, then one with everything missing and one with everything unseen or extreme."""
    awkward = {}
    for column, values in inputs.items():
        extra = ["", "\N{SNOWMAN} unseen"] if values.dtype == object else [np.nan, 2e9]
        awkward[column] = np.concatenate([values, np.array(extra, values.dtype)])
    return awkward


def training_path_outputs(networks: Sequence[Network], inputs: Columns, encoding: Encoding) -> Columns:
    """From the NumPy encoding that the networks were trained on. `inputs` is by column."""

    def encoded(network: Network) -> dict[str, Array]:
        arrays = zip(("numbers", "categories"), encode_inputs(inputs, encoding, network.scaling), strict=True)
        return {name: array for name, array in arrays if array.shape[1]}

    label = encoding.label
    predictions = sum(each.share * label.predictions(each.model(encoded(each))) for each in networks)
    served = label.serve(predictions, as_features(encoded(networks[0])) if label.gives_intervals else None)
    return {name: np.asarray(each) for name, each in served.items()}


def verify(name: str, outputs: Columns, expected: Columns, label: Task) -> None:
    for key, wanted in expected.items():
        if (shape := outputs[key].shape) != wanted.shape:
            raise RunError(f"The {name} export gives {key} of shape {shape}, not {wanted.shape}.")
        if wanted.dtype.kind == "f":  # A class may rightly differ where two are all but tied.
            compare(f"The {name} export's predictions", outputs[key], wanted, label)
    if not label.is_consistent(outputs):
        raise RunError(f"The {name} export names other classes than its probabilities do.")


def compare(what: str, got: Array, expected: Array, label: Task) -> None:
    worst = np.max(np.abs(got.astype(float) - expected) / (np.abs(expected) + label.spread))
    if not worst <= TOLERANCE:
        raise RunError(f"{what} differ from the trained model's by {worst:.2g}.")
