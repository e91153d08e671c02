"""What a search aims at: a metric's name, and which way is better."""

import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

from numpy.typing import NDArray

from hpsearch.base.errors import did_you_mean

Array = NDArray[Any]

Direction = Literal["minimize", "maximize"]

LOSS = "loss"
"""The trial's own loss on the validation rows. Only the epoch loop can compute it."""

COSTS = ("parameters", "latency")
"""What a network costs to ship: its number of weights, and milliseconds for one row. Lower is better."""

_FORMS = ("binary", "categorical", "sparse_categorical")
_MINIMISED = {
    "rmse": ("root_mean_squared_error",),
    "mse": ("mean_squared_error",),
    "mae": ("mean_absolute_error",),
    "mape": ("mean_absolute_percentage_error",),
    "rmsle": ("root_mean_squared_log_error",),
    "poisson": ("mean_poisson_deviance",),
    "log_loss": ("crossentropy", *(f"{each}_crossentropy" for each in _FORMS)),
    "brier": ("brier_score",),
}
_MAXIMISED = {
    "r2": ("r2_score",),
    "accuracy": ("acc", *(f"{each}_accuracy" for each in _FORMS)),
    "auc": ("roc_auc",),
    "f1": ("f1_score",),
    "mcc": ("matthews_corrcoef",),
    **dict.fromkeys(("average_precision", "balanced_accuracy", "precision", "recall"), ()),
}
KNOWN_METRICS: dict[str, tuple[str, ...]] = _MINIMISED | _MAXIMISED
"""Those whose direction need not be given, each with its other spellings."""


def _fold(name: str) -> str:
    return re.sub(r"^val_|[_\- ]", "", name.lower())


_SPELLINGS = {LOSS: LOSS} | {
    _fold(spelling): name for name, others in KNOWN_METRICS.items() for spelling in (name, *others)
}


def canonical_name(given: object, also: Iterable[str] = ()) -> str:
    """Our name for a metric, from ours or Keras's, in any letter case, with or without `val_`."""
    if isinstance(given, str) and _fold(given) in _SPELLINGS:
        return _SPELLINGS[_fold(given)]
    known = [*KNOWN_METRICS, *also, *(name for others in KNOWN_METRICS.values() for name in others)]
    raise ValueError(f'"{given}" is not a metric. {did_you_mean(given, known)}')


class Objective(str):
    """The name of a metric of the user's own, with its direction."""

    direction: Direction
    function: Any
    """The `Code` that computes it from predictions, unless the trial reports it."""
    compute: Callable[..., float] | None
    """That code made callable, once a trainable has taken it up."""

    @classmethod
    def of(
        cls,
        name: str,
        direction: Direction,
        function: Any = None,
        compute: Callable[..., float] | None = None,
    ) -> "Objective":
        objective = cls(name)
        objective.direction, objective.function, objective.compute = direction, function, compute
        return objective


def direction_of(name: str) -> Direction:
    if isinstance(name, Objective):
        return name.direction
    return "maximize" if name in _MAXIMISED else "minimize"


def as_cost(name: str, value: float) -> float:
    """The value, signed so that lower is better."""
    return value if direction_of(name) == "minimize" else -value
