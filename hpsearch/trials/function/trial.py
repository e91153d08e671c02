"""Optuna's trial, as an objective knows it, answered by the search instead of a storage."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from typing import Any, TypeVar, cast

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import RDBStorage, _CachedStorage
from optuna.study import StudyDirection
from optuna.trial import BaseTrial

from hpsearch.base.errors import RunError
from hpsearch.base.objective import direction_of
from hpsearch.config.dimensions import Choice, Dimension, Range
from hpsearch.trials.context import TrialContext
from hpsearch.trials.function.choices import labelled, labelled_by_release
from hpsearch.trials.function.state import Chosen, Facts, Line, OutOfReach, TrialState

Number = TypeVar("Number", int, float)

_LONGEST_ATTRIBUTE = 60_000
"""MySQL's texts stop at 64 KB."""
_READ_FROM_TRIALS = ("trials", "get_trials", "best_trial", "best_trials", "best_value", "best_params")


class _Storage(_CachedStorage, RDBStorage):
    """The processes of Lightning's pruning callback talk through a storage, which must be of this kind."""

    def __init__(self, line: Line) -> None:
        self._line, self._backend = line, self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Storage, (self._line,)

    def __getattr__(self, _: str) -> Any:
        raise AttributeError("A trial runs apart from its study, so its storage has only system attributes.")

    def get_trial_system_attrs(self, trial_id: int) -> dict[str, Any]:
        return deepcopy(self._line.facts().system_attrs)

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._line.call("store", "system_attrs", key, deepcopy(value))


class _Study:
    """`trial.study`. The study itself is in another process, which is asked for its trials at each read."""

    def __init__(self, objectives: Sequence[str], storage: _Storage, line: Line) -> None:
        self._objectives, self._line = objectives, line
        self.directions = [StudyDirection[direction_of(name).upper()] for name in objectives]
        self.direction, self.metric_names = self.directions[0], list(map(str, objectives))
        self._storage = storage

    def __getattr__(self, name: str) -> Any:
        if name not in _READ_FROM_TRIALS:
            raise AttributeError(
                f"A trial runs apart from its study, so trial.study has no {name}. "
                f"It can only read: {', '.join(_READ_FROM_TRIALS)}, direction, directions and metric_names."
            )
        from hpsearch.storage.mirror import MirrorStudy  # With SQLAlchemy, which a worker seldom needs.

        return getattr(MirrorStudy("study", self._objectives, lambda: self._line.call("trials")), name)


class FunctionTrial(BaseTrial):
    """Threads may share it. A copy in another process of this machine acts on the same trial."""

    def __init__(self, context: TrialContext, objectives: Sequence[str]) -> None:
        self._line = Line(TrialState(context))
        self.storage = _Storage(self._line)
        self.study = _Study(objectives, self.storage, self._line)
        self._trial_id, self._started, self._declared = context.number, datetime.now(), set(context.config)

    def __deepcopy__(self, _: object) -> "FunctionTrial":
        return self

    def end(self) -> Facts:
        self._line.close()
        return self._line.facts()

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        asked = FloatDistribution(low, high, log, step)
        return _as(float, self._suggest(name, asked, Range(asked.low, asked.high, log, asked.step)))

    def suggest_int(self, name: str, low: int, high: int, *, step: int = 1, log: bool = False) -> int:
        asked = IntDistribution(low, high, log, step)
        span = Range(asked.low, asked.high, log, step if step > 1 else None)
        return _as(int, self._suggest(name, asked, span))

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        by_label = labelled(choices := list(choices), name)
        drawn = self._suggest(name, CategoricalDistribution(tuple(by_label)), Choice(tuple(by_label)))
        if name in self._declared and not isinstance(drawn, str):
            return drawn
        known = by_label if drawn in by_label else labelled_by_release(choices)
        if drawn in known:
            with suppress(OutOfReach):
                self._line.call("store_once", "chosen", name, Chosen(drawn, known[drawn]))
            return known[drawn]
        if name in self._declared or name in self._line.facts().chosen:
            return self.params[name]
        raise RunError(f'The trial drew {drawn!r} for "{name}", which is not among its choices now.')

    def suggest_uniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high)

    def suggest_loguniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high, log=True)

    def suggest_discrete_uniform(self, name: str, low: float, high: float, q: float) -> float:
        return self.suggest_float(name, low, high, step=q)

    def report(self, value: float, step: int) -> None:
        if (step := int(step)) < 0:
            raise ValueError(f"The step must not be negative, but is {step}.")
        self._line.call("report", float(value), step)

    def should_prune(self) -> bool:
        return bool(self._line.call("should_prune"))

    def set_user_attr(self, key: str, value: Any) -> None:
        if len(key) > 500 or len(text := json.dumps(value, default=_plain)) > _LONGEST_ATTRIBUTE:
            raise ValueError(
                f'The attribute "{key:.50}" is too long for a study. Save it in HPSEARCH_TRIAL_DIR.'
            )
        self._line.call("store", "user_attrs", key, json.loads(text))

    def set_constraint(self, key: str, value: float) -> None:
        if math.isnan(value := float(value)):
            raise ValueError(f'The constraint "{key}" is NaN.')
        self._line.call("store_once", "constraints", key, value)

    @property
    def params(self) -> dict[str, Any]:
        facts = self._line.facts()
        return facts.drawn | {name: each.value for name, each in facts.chosen.items()}

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return dict(self._line.facts().distributions)

    @property
    def user_attrs(self) -> dict[str, Any]:
        return dict(self._line.facts().user_attrs)

    @property
    def constraints(self) -> dict[str, float]:
        return dict(self._line.facts().constraints)

    @property
    def datetime_start(self) -> datetime:
        return self._started

    @property
    def number(self) -> int:
        return self._trial_id

    def _suggest(self, name: str, distribution: BaseDistribution, dimension: Dimension) -> Any:
        try:
            return self._line.call("suggest", name, distribution, dimension)
        except OutOfReach:
            if name not in (drawn := self._line.facts().drawn):
                raise
            return drawn[name]


def _as(kind: Callable[[Any], Number], value: Any) -> Number:
    """None and lists, which `space` may give in place of a range, stay as they are."""
    return cast(Number, value) if isinstance(value, list | None) else kind(value)


def _plain(value: Any) -> Any:
    """NumPy's values as Python's."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"A user attribute must be JSON, and a {type(value).__name__} is not.")
    return value.tolist()
