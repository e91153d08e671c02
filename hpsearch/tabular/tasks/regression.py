"""A label that is a quantity. Labels and predictions are float32 [rows], in its own units."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from hpsearch.base.errors import SettingError, counted, quoted
from hpsearch.base.objective import Array
from hpsearch.tabular.columns.scaling import fit_label
from hpsearch.tabular.columns.spellings import has_lone_truth, is_boolean
from hpsearch.tabular.columns.values import Cells, Content
from hpsearch.tabular.metrics import EPSILON, METRICS, Tensor, poisson_deviances, squared_log_errors
from hpsearch.tabular.tasks.base import (
    LABEL_KEY,
    HeldOut,
    LossFunction,
    OutputOptions,
    Task,
    mean_over_heads,
    nothing_to_learn,
)
from hpsearch.tabular.tasks.intervals import Intervals, fit_intervals, rows_needed

_FEW_VALUES = 20
_PLOTTED_ROWS = 1500
_ABSOLUTE = ("mae", "mape")
_ROW_LOSSES = {"rmsle": squared_log_errors, "poisson": poisson_deviances}


class Regression(Task, frozen=True):
    task: str = "regression"
    intervals: Intervals | None = None

    metrics = ("rmse", "mse", "mae", "mape", "r2", "rmsle", "poisson")
    objective = "rmse"
    is_linear_in_units = True
    losses: ClassVar[tuple[str, ...]] = (
        "MeanSquaredError",
        "MeanAbsoluteError",
        "MeanAbsolutePercentageError",
        "Huber",
    )
    spaces: ClassVar = {name: {"loss": "MeanAbsoluteError"} for name in _ABSOLUTE}

    @classmethod
    def infer(cls, cells: Cells, content: Content, *, is_declared: bool) -> Task | None:
        is_quantity = is_declared or (content == "numbers" and not _numbers_classes(cells))
        return cls(column=cells.name) if is_quantity else None

    @classmethod
    def infer_for_objective(cls, cells: Cells, content: Content) -> Task | None:
        return cls(column=cells.name) if content == "numbers" or _are_truths(cells) else None

    def read(self, cells: Cells) -> tuple[Array, Array]:
        numbers = cells.numbers()
        return numbers, np.isfinite(numbers)

    def check(self, train: Array, validation: Array, test: Array) -> list[str]:
        if train.min() == train.max():
            raise nothing_to_learn(self, f"value only, {train[0]:g}")
        return []

    def check_metrics(self, names: Sequence[str], labels: Array) -> None:
        for name in names:
            if name in METRICS and METRICS[name].is_for_amounts:
                refuse_negative(self.column, labels, name)

    def fitted(self, labels: Array, frame_type: Any = None) -> Self:
        center, spread = fit_label(labels)
        return self.model_copy(update={"center": center, "spread": spread})

    def after(self, earlier: Task) -> Task:
        same = (each for each in earlier.parts if (each.task, each.column) == (self.task, self.column))
        return next(same, self).model_copy(update={"intervals": None})

    def output_layer(self, units: Tensor) -> Tensor:
        from keras import layers

        return layers.Rescaling(*self.output_scale, name="label_units", dtype="float32")(units)

    def loss(self, name: str, settings: Mapping[str, Any], smoothing: float) -> tuple[LossFunction, float]:
        """Keras's, less their mean over the one output, which adds half again to a step's operations."""
        from keras import ops

        delta = float(settings.get("delta", self.spread))

        def huber(errors: Tensor, _: Tensor) -> Tensor:
            sizes = ops.abs(errors)
            return ops.where(sizes <= delta, 0.5 * ops.square(errors), delta * sizes - 0.5 * delta**2)

        def percentage(errors: Tensor, labels: Tensor) -> Tensor:
            return 100 * ops.abs(errors / ops.maximum(ops.abs(labels), EPSILON))

        losses: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], float]] = {
            "MeanSquaredError": (lambda errors, _: ops.square(errors), self.spread**2),
            "MeanAbsoluteError": (lambda errors, _: ops.abs(errors), self.spread),
            "MeanAbsolutePercentageError": (percentage, 100.0),
            "Huber": (huber, self.spread * min(delta, self.spread)),
        }
        loss, unit = losses[name]
        return lambda labels, outputs: loss(ops.reshape(outputs, (-1,)) - labels, labels), unit

    def slopes(self, labels: Array, units: Array) -> tuple[Array, Array]:
        return units - (labels[:, None] - self.center) / self.spread, np.ones_like(units)

    def predictions(self, outputs: Tensor) -> Tensor:
        from keras import ops

        return ops.squeeze(mean_over_heads(outputs), axis=1)

    def check_options(self, options: OutputOptions, labels: Array) -> list[str]:
        super().check_options(replace(options, intervals=None), labels)
        if options.intervals is None:
            return []
        needed, advice = rows_needed(options.intervals), "data.folds holds out every row in turn."
        if len(labels) < needed:
            problem = f"these need {needed:,} held-out rows, and there are {len(labels):,}."
            raise SettingError(("export", "intervals"), f"{problem} {advice}")
        is_rough = len(labels) < 10 * needed
        return [f"The intervals will be rough, from {len(labels):,} held-out rows. {advice}"] * is_rough

    def settled(self, options: OutputOptions, held_out: HeldOut | None) -> tuple[Task, dict[str, Any]]:
        if options.intervals is None:
            return self, {}
        assert held_out is not None
        facts = {"intervals": {"level": options.intervals, "held_out_rows": len(held_out.labels)}}
        return self.model_copy(update={"intervals": fit_intervals(options.intervals, held_out)}), facts

    @property
    def gives_intervals(self) -> bool:
        return self.intervals is not None

    def serve(self, predictions: Tensor, features: Tensor | None = None) -> dict[str, Tensor]:
        if self.intervals is None:
            return {"prediction": predictions}
        lower, upper = self.intervals.bounds(predictions, features)
        return {"prediction": predictions, "lower": lower, "upper": upper}

    @property
    def usual_metrics(self) -> Sequence[str]:
        return [name for name in self.metrics if not METRICS[name].is_for_amounts]

    def loss_columns(self, labels: Array, predictions: Array, objective: str) -> dict[str, Array]:
        errors = np.abs(predictions.astype(np.float64) - labels)
        if objective == "mape":
            errors = 100 * errors / np.maximum(np.abs(labels), EPSILON)
        losses = errors if objective in _ABSOLUTE else np.square(errors)
        if objective in _ROW_LOSSES:
            losses = _ROW_LOSSES[objective](labels.astype(np.float64), predictions.astype(np.float64))
        return {"label": labels, "prediction": predictions, "loss": losses.astype(np.float32)}

    def constant(self, metric: str, labels: Array, weights: Array) -> Any:
        if metric in _ABSOLUTE:
            return np.quantile(labels, 0.5, weights=weights, method="inverted_cdf")
        if metric == "rmsle":
            return np.expm1(np.average(np.log1p(labels), weights=weights))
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


def refuse_negative(column: str, labels: Array, what: str) -> None:
    if count := int(np.count_nonzero(labels < 0)):
        found = f"{quoted(column)} is negative in {counted(count, 'row')}, down to {labels.min():g}"
        raise SettingError(LABEL_KEY, f"{what} needs labels of 0 or more, and {found}.")


def _short(values: Array) -> list[float]:
    return [float(f"{value:.6g}") for value in values]


def _are_truths(cells: Cells) -> bool:
    """Those are read as 0 and 1."""
    texts = cells.texts().texts.head(50).to_list()
    return is_boolean(texts) and not has_lone_truth(texts)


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
