"""KerasTuner's `hp`, with values from elsewhere. This is the only use of KerasTuner's private API."""

from collections.abc import Callable
from typing import Any

import keras_tuner

from hpsearch.spec.dimensions import Choice, Dimension, Range, fixed
from hpsearch.trial import Scalar

Draw = Callable[[str, Dimension, Scalar], Scalar]
"""(name, dimension, KerasTuner's default) -> the value. Called once for each active parameter."""


class DrawnHyperParameters(keras_tuner.HyperParameters):  # type: ignore[misc]
    def __init__(self, draw: Draw = lambda name, dimension, default: default) -> None:
        super().__init__()
        self._draw = draw

    def _retrieve(self, hp: Any) -> Any:
        """Every `hp.Int`, `hp.Choice` and so on ends here, and KerasTuner keeps a value that it finds."""
        if hp.name not in self.values and self.is_active(hp):
            self.values[hp.name] = self._draw(hp.name, dimension_of(hp), hp.default)
        return super()._retrieve(hp)


def dimension_of(hp: Any) -> Dimension:
    if not hasattr(hp, "sampling"):
        return _choice(hp.values)
    if hp.min_value == hp.max_value:
        return fixed(hp.min_value)
    is_whole = isinstance(hp.min_value, int)
    if hp.step is None:
        return Range(hp.min_value, hp.max_value, log=hp.sampling == "log")
    if hp.sampling == "linear":
        return Range(hp.min_value, hp.max_value, step=hp.step if is_whole else float(hp.step))
    # Here a step is a factor, which no range of Optuna's can express.
    return _choice(round(value) if is_whole else float(f"{value:.12g}") for value in hp.values)


def _choice(values: Any) -> Choice:
    return Choice(tuple(sorted({float(value) if isinstance(value, float) else value for value in values})))
