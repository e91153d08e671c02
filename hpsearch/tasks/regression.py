"""A label that is a quantity. Labels and predictions are float32 [rows], in its own units."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from hpsearch.columns.scaling import fit_label
from hpsearch.columns.values import Cells, Content
from hpsearch.errors import quoted
from hpsearch.metrics import EPSILON, Array, Tensor
from hpsearch.tasks.base import LossFunction, Task, mean_over_heads, nothing_to_learn

_FEW_VALUES = 20
_PLOTTED_ROWS = 1500
_ABSOLUTE = ("mae", "mape")


class Regression(Task, frozen=True):
    task: str = "regression"

    metrics = ("rmse", "mse", "mae", "mape", "r2")
    objective = "rmse"
    losses = ("MeanSquaredError", "MeanAbsoluteError", "MeanAbsolutePercentageError", "Huber")
    spaces: ClassVar = {name: {"loss": "MeanAbsoluteError"} for name in _ABSOLUTE}

    @classmethod
    def infer(cls, cells: Cells, content: Content, *, is_declared: bool) -> Task | None:
        is_quantity = is_declared or (content == "numbers" and not _numbers_classes(cells))
        return cls(column=cells.name) if is_quantity else None

    def read(self, cells: Cells) -> tuple[Array, Array]:
        numbers = cells.numbers()
        return numbers, np.isfinite(numbers)

    def check(self, train: Array, validation: Array, test: Array) -> list[str]:
        if train.min() == train.max():
            raise nothing_to_learn(self, f"value only, {train[0]:g}")
        return []

    def fitted(self, labels: Array, frame_type: Any = None) -> Self:
        center, spread = fit_label(labels)
        return self.model_copy(update={"center": center, "spread": spread})

    def after(self, earlier: Task) -> Task:
        return earlier if (earlier.task, earlier.column) == (self.task, self.column) else self

    def output_layer(self, units: Tensor) -> Tensor:
        from keras import layers

        return layers.Rescaling(self.spread, self.center, name="label_units", dtype="float32")(units)

    def loss(self, name: str, settings: Mapping[str, Any], smoothing: float) -> tuple[LossFunction, float]:
        from keras import losses, ops

        delta = settings.get("delta", self.spread)
        loss = losses.Huber(delta) if name == "Huber" else getattr(losses, name)()
        units = {
            "MeanSquaredError": self.spread**2,
            "MeanAbsoluteError": self.spread,
            "MeanAbsolutePercentageError": 100.0,
            "Huber": self.spread * min(delta, self.spread),
        }
        return lambda labels, outputs: loss.call(ops.expand_dims(labels, 1), outputs), units[name]

    def predictions(self, outputs: Tensor) -> Tensor:
        from keras import ops

        return ops.squeeze(mean_over_heads(outputs), axis=1)

    def loss_columns(self, labels: Array, predictions: Array, objective: str) -> dict[str, Array]:
        errors = np.abs(predictions.astype(np.float64) - labels)
        if objective == "mape":
            errors = 100 * errors / np.maximum(np.abs(labels), EPSILON)
        losses = errors if objective in _ABSOLUTE else np.square(errors)
        return {"label": labels, "prediction": predictions, "loss": losses.astype(np.float32)}

    def constant(self, metric: str, labels: Array, weights: Array) -> Any:
        if metric in _ABSOLUTE:
            return np.quantile(labels, 0.5, weights=weights, method="inverted_cdf")
        return np.average(labels, weights=weights)

    def describe_errors(self, labels: Array, predictions: Array) -> dict[str, Any]:
        residuals = predictions.astype(np.float64) - labels
        sizes = np.sort(np.abs(residuals))
        shown = np.random.default_rng(0).permutation(len(labels))[:_PLOTTED_ROWS]
        low, high = np.quantile(residuals, [0.005, 0.995])
        counts, edges = np.histogram(residuals, 50, (low, high))
        return {
            "rows": len(labels),
            "mean": float(residuals.mean()),
            "within": {f"{share:.0%}": float(np.quantile(sizes, share)) for share in (0.5, 0.9, 0.99)},
            "histogram": {"edges": edges.tolist(), "counts": counts.tolist()},
            "actual": _short(labels[shown]),
            "predicted": _short(predictions[shown]),
        }


def _short(values: Array) -> list[float]:
    return [float(f"{value:.6g}") for value in values]


def _numbers_classes(cells: Cells) -> bool:
    """Two values, or a few whole numbers that count up from 0 or 1 and all recur."""
    numbers = cells.numbers()[: cells.rows_before_test]
    if len(np.unique(numbers[:1000])) > _FEW_VALUES + 3:  # the three that are not finite
        return False
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    if len(values) <= 2:
        return True
    if len(values) > _FEW_VALUES or (values % 1).any():
        return False
    are_classes = bool(values[0] in (-1, 0, 1) and (np.diff(values) == 1).all() and counts.min() >= 5)
    guess, other = ("classes", "regression") if are_classes else ("a quantity", "multiclass")
    cells.notes.append(
        f"The label {quoted(cells.name)} has {len(values)} whole values, and is read as {guess}. "
        f"If that is wrong, set data.task to {other}."
    )
    return are_classes
