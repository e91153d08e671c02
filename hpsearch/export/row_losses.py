"""Each row's loss, to find the rows that a model gets most wrong."""

from typing import Any

import numpy as np

from hpsearch.data.examples import Examples
from hpsearch.metrics import Array

_EPSILON = 1e-7  # as in `metrics`, so that the mean of the losses is the metric


def loss_table(
    examples: Examples, predictions: Array, objective: str, classes: tuple[str, ...]
) -> dict[str, Any]:
    """`row` counts from 1 through all the input's rows, so it stays right when some have no label."""
    labels, positions = examples.labels, examples.positions
    assert labels is not None and positions is not None
    table: dict[str, Any] = {"row": positions + 1, "label": labels, "prediction": predictions}
    if classes:
        names = np.array([*classes, None], object)  # the label -1 is a class that the model does not know
        table |= {"label": names[labels], "prediction": names[predictions.argmax(axis=1)]}
    table["loss"] = _losses(labels, predictions.astype(np.float64), objective).astype(np.float32)
    return table | ({} if examples.weights is None else {"weight": examples.weights})


def _losses(labels: Array, predictions: Array, objective: str) -> Any:
    if predictions.ndim == 2:
        of_label = np.where(labels >= 0, predictions[np.arange(len(labels)), labels], 0)
        return np.abs(np.log(np.maximum(of_label, _EPSILON)))
    errors = np.abs(predictions - labels)
    if objective == "mape":
        return 100 * errors / np.maximum(np.abs(labels), _EPSILON)
    return errors if objective == "mae" else np.square(errors)
