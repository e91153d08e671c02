"""Quantities that are never negative. The network gives a logarithm, so its predictions are not either."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from hpsearch.base.errors import counted
from hpsearch.base.objective import Array
from hpsearch.tabular.columns.scaling import fit_label
from hpsearch.tabular.columns.values import Cells, Content
from hpsearch.tabular.metrics import Tensor, poisson_deviances
from hpsearch.tabular.tasks.base import HeldOut, LossFunction, OutputOptions, Task, mean_over_heads
from hpsearch.tabular.tasks.regression import Regression, refuse_negative

_LARGEST_LOG = 80.0  # float32 ends at e to the 88


class Amount(Regression, frozen=True):
    """The network gives log(1 + label)."""

    task: str = "amount"
    log_center: float = 0.0
    log_spread: float = 1.0

    objective = "rmsle"
    losses = ("MeanSquaredLogarithmicError", *Regression.losses)
    is_chosen_by_objective = True
    is_linear_in_units = False

    @classmethod
    def infer(cls, cells: Cells, content: Content, *, is_declared: bool) -> Task | None:
        return cls(column=cells.name) if is_declared else None

    def check(self, train: Array, validation: Array, test: Array) -> list[str]:
        refuse_negative(self.column, np.concatenate([train, validation, test]), f"the {self.task} task")
        return super().check(train, validation, test)

    def check_new(self, labels: Array) -> list[str]:
        count = int(np.count_nonzero(labels < 0))
        return [f"Counted as 0 in rmsle and poisson: {counted(count, 'negative label')}."] * bool(count)

    def fitted(self, labels: Array, frame_type: Any = None) -> Self:
        center, spread = self._log_scale(labels)
        return super().fitted(labels).model_copy(update={"log_center": center, "log_spread": spread})

    def _log_scale(self, labels: Array) -> tuple[float, float]:
        return fit_label(np.log1p(labels))

    @property
    def output_scale(self) -> tuple[float, float]:
        return self.log_spread, self.log_center

    def _in_label_units(self, logs: Tensor) -> Tensor:
        from keras import ops

        return ops.subtract(_exp(logs), 1.0)

    def loss(self, name: str, settings: Mapping[str, Any], smoothing: float) -> tuple[LossFunction, float]:
        if name not in Regression.losses:
            return self._own_loss()
        loss, unit = super().loss(name, settings, smoothing)
        return lambda labels, logs: loss(labels, self._in_label_units(logs)), unit

    def _own_loss(self) -> tuple[LossFunction, float]:
        from keras import ops

        return lambda labels, logs: ops.square(logs[:, 0] - ops.log1p(labels)), self.log_spread**2

    def slopes(self, labels: Array, units: Array) -> tuple[Array, Array]:
        return units - (np.log1p(labels[:, None]) - self.log_center) / self.log_spread, np.ones_like(units)

    def predictions(self, outputs: Tensor) -> Tensor:
        from keras import ops

        return ops.maximum(self._in_label_units(ops.squeeze(mean_over_heads(outputs), axis=1)), 0.0)

    def settled(self, options: OutputOptions, held_out: HeldOut | None) -> tuple[Task, dict[str, Any]]:
        """Intervals are fitted on logarithms, where errors are more alike. That does not change coverage."""
        logs = held_out and replace(
            held_out, labels=np.log1p(held_out.labels), predictions=np.log1p(held_out.predictions)
        )
        return super().settled(options, logs)

    def serve(self, predictions: Tensor, features: Tensor | None = None) -> dict[str, Tensor]:
        from keras import ops

        if self.intervals is None:
            return {"prediction": predictions}
        logs = self.intervals.bounds(ops.log(ops.add(predictions, 1.0)), features)
        lower, upper = (ops.maximum(ops.subtract(_exp(each), 1.0), 0.0) for each in logs)
        return {"prediction": predictions, "lower": lower, "upper": upper}

    @property
    def usual_metrics(self) -> Sequence[str]:
        return self.metrics


class Count(Amount, frozen=True):
    """The network gives the logarithm of the expected label, as in Poisson regression."""

    task: str = "count"

    objective = "poisson"
    losses: ClassVar = ("Poisson", *Regression.losses)

    def _log_scale(self, labels: Array) -> tuple[float, float]:
        return math.log(labels.mean(dtype=np.float64)), min(fit_label(np.log1p(labels))[1], 1.0)

    def _in_label_units(self, logs: Tensor) -> Tensor:
        return _exp(logs)

    def _own_loss(self) -> tuple[LossFunction, float]:
        from keras import ops

        def deviance(labels: Tensor, logs: Tensor) -> Tensor:
            excess = ops.log(ops.maximum(labels, 1e-30)) - logs[:, 0]
            return 2 * (labels * (excess - 1) + _exp(logs[:, 0]))

        typical = np.array([max(self.center - self.spread, 0), self.center + self.spread])
        return deviance, float(poisson_deviances(typical, np.array(math.exp(self.log_center))).mean())

    def slopes(self, labels: Array, units: Array) -> tuple[Array, Array]:
        """In multiples of the mean label."""
        expected = np.exp(np.minimum(units * self.log_spread, _LARGEST_LOG))
        return expected - labels[:, None] / math.exp(self.log_center), expected * self.log_spread


def _exp(logs: Tensor) -> Tensor:
    from keras import ops

    return ops.exp(ops.minimum(logs, _LARGEST_LOG))
