"""Two models on the same labelled rows: the difference of each metric, with its interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpsearch.base.errors import InputError, quoted
from hpsearch.base.objective import Array, as_cost
from hpsearch.models.export.scoring import bootstrap_errors
from hpsearch.tabular.data.readers.part import name_key
from hpsearch.tabular.tasks.base import Task
from hpsearch.tabular.tasks.classes import class_key

_RESAMPLES = 200
_ERRORS_IN_95_PERCENT = 1.96
_FEWEST_ROWS = 20
"""Resamples of fewer are too much alike to show their luck."""


@dataclass(frozen=True)
class Answers:
    """What a model gave for labelled rows."""

    label: Task
    labels: Array
    served: Mapping[str, Array]
    weights: Array | None
    positions: Array

    def scores(self, names: Sequence[str], rows: Array | slice, weights: Array | None) -> dict[str, float]:
        served = {name: each[rows] for name, each in self.served.items()}
        return self.label.evaluated(names, self.labels[rows], served, weights)


def require_comparable(label: Task, other: Task) -> None:
    if [name_key(each.column) for each in label.parts] != [name_key(each.column) for each in other.parts]:
        raise InputError(
            f"The models predict different labels: {quoted(label.column)} and {quoted(other.column)}."
        )
    for mine, theirs in zip(label.parts, other.parts, strict=True):
        if bool(mine.classes) != bool(theirs.classes):
            raise InputError(f"One model takes {quoted(mine.column)} as classes, and the other as a number.")


def compared(first: Answers, second: Answers) -> dict[str, dict[str, Any]]:
    """Both are scored with the first one's weights, and on the same resamples, so the rows' luck cancels."""
    if not np.array_equal(first.positions, second.positions):
        raise InputError("The models find a label in different rows, so their scores cannot be paired.")
    names = [name for name in first.label.usual_metrics if name in second.label.usual_metrics]
    if list(map(_positive, first.label.parts)) != list(map(_positive, second.label.parts)):
        names = [name for name in names if name not in ("f1", "precision", "recall", "average_precision")]
    values, others = (each.scores(names, slice(None), first.weights) for each in (first, second))
    shared = [name for name in values if name in others]

    def gaps(rows: Array, weights: Array | None) -> list[float]:
        mine, theirs = (each.scores(names, rows, weights) for each in (first, second))
        return [mine[name] - theirs[name] for name in shared]

    errors = bootstrap_errors(gaps, len(first.labels), first.weights, _RESAMPLES)
    return {
        name: {
            "value": values[name],
            "against": others[name],
            "difference": (gap := values[name] - others[name]),
            "interval": [gap - margin, gap + margin],
            "verdict": _verdict(name, names, gap, margin if len(first.labels) >= _FEWEST_ROWS else np.inf),
        }
        for name, margin in zip(shared, (_ERRORS_IN_95_PERCENT * errors).tolist(), strict=True)
    }


def _verdict(name: str, metrics: Sequence[str], gap: float, margin: float) -> str | None:
    """None where neither direction is better, as for coverage. One of several labels follows its metric."""
    metric = next((each for each in metrics if f"{name}_".startswith(f"{each}_")), None)
    if metric is None:
        return None
    return "unclear" if abs(gap) <= margin else "better" if as_cost(metric, gap) < 0 else "worse"


def _positive(label: Task) -> object:
    """The class that precision and the like are about, where they are about one."""
    return class_key(label.classes[1]) if len(label.classes) == 2 else None
