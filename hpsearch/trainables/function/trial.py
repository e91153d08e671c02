"""Optuna's trial, as an objective knows it, answered by the search instead of a storage."""

import json
import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import BaseTrial

from hpsearch.metrics import direction_of
from hpsearch.spec.dimensions import Choice, Dimension, Range
from hpsearch.trainables.context import TrialContext
from hpsearch.trial import Decision, Scalar

_LONGEST_ATTRIBUTE = 60_000
"""MySQL's texts stop at 64 KB."""


class _Study:
    """What pruning callbacks read of `trial.study`. The study itself is in another process."""

    def __init__(self, objectives: Sequence[str]) -> None:
        self.directions = [StudyDirection[direction_of(name).upper()] for name in objectives]
        self.direction, self.metric_names = self.directions[0], list(map(str, objectives))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"A trial runs apart from its study, so trial.study has no {name}.")


class FunctionTrial(BaseTrial):
    def __init__(self, context: TrialContext, objectives: Sequence[str]) -> None:
        self.study = _Study(objectives)
        self.last_step: int | None = None
        self.decision = Decision.CONTINUE
        self._context, self._started = context, datetime.now()
        self._params: dict[str, Any] = dict(context.config)
        self._distributions: dict[str, BaseDistribution] = {}
        self._user_attrs: dict[str, Any] = {}
        self._constraints: dict[str, float] = {}
        self._steps: set[int] = set()

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        asked = FloatDistribution(low, high, log, step)
        return float(self._suggest(name, asked, Range(asked.low, asked.high, log, asked.step)))

    def suggest_int(self, name: str, low: int, high: int, *, step: int = 1, log: bool = False) -> int:
        asked = IntDistribution(low, high, log, step)
        return int(self._suggest(name, asked, Range(asked.low, asked.high, log, step if step > 1 else None)))

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        if name not in self._params:
            # A study stores scalars, so None and other objects are stored as text.
            stored = {_as_scalar(choice): choice for choice in choices}
            drawn = self._suggest(name, CategoricalDistribution(tuple(stored)), Choice(tuple(stored)))
            self._params[name] = stored[drawn]
        return self._params[name]

    def suggest_uniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high)

    def suggest_loguniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high, log=True)

    def suggest_discrete_uniform(self, name: str, low: float, high: float, q: float) -> float:
        return self.suggest_float(name, low, high, step=q)

    def report(self, value: float, step: int) -> None:
        if (step := int(step)) < 0:
            raise ValueError(f"The step must not be negative, but is {step}.")
        if step not in self._steps:  # As in Optuna, a step's first value stands.
            self._steps.add(step)
            self.last_step = step
            decision = self._context.report(step, {self._context.objective: float(value)})
            self.decision = min(self.decision, decision)

    def should_prune(self) -> bool:
        return self.decision != Decision.CONTINUE

    def set_user_attr(self, key: str, value: Any) -> None:
        if len(key) > 500 or len(text := json.dumps(value, default=_plain)) > _LONGEST_ATTRIBUTE:
            raise ValueError(
                f'The attribute "{key:.50}" is too long for a study. Save it in HPSEARCH_TRIAL_DIR.'
            )
        self._user_attrs[key] = json.loads(text)

    def set_constraint(self, key: str, value: float) -> None:
        if math.isnan(value := float(value)):
            raise ValueError(f'The constraint "{key}" is NaN.')
        self._constraints.setdefault(key, value)

    @property
    def params(self) -> dict[str, Any]:
        return dict(self._params)

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return dict(self._distributions)

    @property
    def user_attrs(self) -> dict[str, Any]:
        return dict(self._user_attrs)

    @property
    def constraints(self) -> dict[str, float]:
        return dict(self._constraints)

    @property
    def datetime_start(self) -> datetime:
        return self._started

    @property
    def number(self) -> int:
        return self._context.number

    def _suggest(self, name: str, distribution: BaseDistribution, dimension: Dimension) -> Any:
        self._distributions.setdefault(name, distribution)
        if name not in self._params:
            self._params[name] = self._context.suggest(name, dimension)
        return self._params[name]


def _as_scalar(choice: Any) -> Scalar:
    if getattr(choice, "shape", None) == ():
        choice = choice.item()
    return choice if isinstance(choice, Scalar) else getattr(choice, "__name__", None) or repr(choice)


def _plain(value: Any) -> Any:
    """NumPy's values as Python's."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"A user attribute must be JSON, and a {type(value).__name__} is not.")
    return value.tolist()
