"""A metric of the user's own: a function of labels, predictions and weights."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from hpsearch.base.errors import KeyPath, SettingError
from hpsearch.base.objective import Array, Objective
from hpsearch.config.code import Code
from hpsearch.models.settings.model import ModelSettings
from hpsearch.tabular.tasks.base import Task
from hpsearch.trials.base import JobContext
from hpsearch.trials.own_code.importing import blamed_on, look_up, travelling_code

_KEY = ("objective", "function")
_PROBED_ROWS = 10_000


@dataclass(frozen=True)
class OwnMetric:
    """Each process that scores runs the user's file for itself."""

    code: Code
    key: KeyPath = _KEY

    def __reduce__(self) -> tuple[Any, ...]:
        return OwnMetric, (self.code, self.key)

    @cached_property
    def _function(self) -> Any:
        return look_up(self.code, self.key)

    def __call__(self, labels: Array, predictions: Array, weights: Array | None) -> float:
        """Of two classes it gets the positive one's probability. It gets copies, which it may change."""
        is_binary = predictions.ndim > labels.ndim and predictions.shape[-1] == 2
        weights = np.ones(len(labels)) if weights is None else weights
        arrays = labels, predictions[..., 1] if is_binary else predictions, weights
        with blamed_on(self.code, self.key):
            value = self._function(*map(np.array, arrays))
        if not isinstance(value, Real) and getattr(value, "shape", None) != ():
            raise SettingError(self.key, f"{self.code} must return one number, not a {type(value).__name__}.")
        return float(value)


def with_own_metrics(settings: ModelSettings, job: JobContext) -> ModelSettings:
    """Each objective that names a function becomes able to compute itself, in a worker too."""

    def bound(name: str) -> str:
        if not isinstance(name, Objective) or name.function is None:
            return name
        compute = OwnMetric(travelling_code(name.function, settings, job))
        return Objective.of(name, name.direction, name.function, compute)

    return settings.model_copy(update={"objectives": tuple(map(bound, settings.objectives))})


def probe(objective: Objective, label: Task, labels: Array) -> str:
    """Tries the function before any trial does, and gives a digest of its answers.

    So an edit that changes the scores keeps a study from going on, and any other edit does not.
    """
    assert objective.compute is not None
    random = np.random.default_rng(0)
    labels = labels[:: len(labels) // _PROBED_ROWS + 1]
    values = []
    for weights in (None, random.uniform(0.5, 2, len(labels))):
        guesses = label.guesses(labels, random).astype(np.float64)
        given = labels.astype(np.float64) if guesses.ndim == labels.ndim else labels
        values.append(objective.compute(given, guesses, weights))
    if all(map(math.isnan, values)):
        raise SettingError(_KEY, f"{objective.function} gives NaN, even for random predictions.")
    return hashlib.sha256(" ".join(f"{each:.6g}" for each in values).encode()).hexdigest()[:12]
