"""Our trials as a read-only Optuna study in memory, for code that users wrote against Optuna."""

import copy
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NoReturn

import optuna
from optuna.storages import BaseStorage, InMemoryStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from hpsearch.base.errors import RunError
from hpsearch.base.objective import direction_of
from hpsearch.base.trial import UNSPENT
from hpsearch.config.dimensions import Dimension
from hpsearch.storage.distributions import distribution_of
from hpsearch.storage.history import History, outcome_of
from hpsearch.storage.sql import StoredTrial


def frozen(trial: StoredTrial, declared: Mapping[str, Dimension]) -> FrozenTrial:
    """A result that cannot win, since it is outdated or was discarded, shows as failed."""
    is_void = trial.state.is_finished() and (trial.is_outdated or outcome_of(trial) in UNSPENT)
    dimensions = {**declared, **trial.dimensions}
    return FrozenTrial(
        number=trial.number,
        state=TrialState.FAIL if is_void else trial.state,
        value=None,
        values=None if is_void else list(trial.values) or None,
        datetime_start=None,
        datetime_complete=trial.ended,
        params=dict(trial.params),
        distributions={name: distribution_of(dimensions[name]) for name in trial.params},
        user_attrs=copy.deepcopy(trial.user),
        system_attrs={},
        intermediate_values={} if is_void else dict(trial.curve),
        trial_id=trial.number,
    )


def all_frozen(history: History, declared: Mapping[str, Dimension]) -> list[FrozenTrial]:
    return [frozen(trial, declared) for _, trial in sorted(history.trials.items())]


class MirrorStudy(optuna.Study):
    """`trials` gives them all, in order of number, whenever they are read."""

    def __init__(
        self,
        name: str,
        objectives: Sequence[str],
        trials: Callable[[], list[FrozenTrial]],
        *,
        on_stop: Callable[[], None] = lambda: None,
        **methods: Any,
    ) -> None:
        super().__init__(name, _Storage(name, objectives, trials), **methods)
        self._on_stop = on_stop

    def stop(self) -> None:
        self._on_stop()


class _Storage(InMemoryStorage):
    """A trial's system attributes are all that can be written. Samplers and pruners keep notes there."""

    def __init__(self, name: str, objectives: Sequence[str], trials: Callable[[], list[FrozenTrial]]) -> None:
        super().__init__()
        self._read = trials
        level = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.create_new_study([StudyDirection[direction_of(each).upper()] for each in objectives], name)
        optuna.logging.set_verbosity(level)
        self.set_study_system_attr(0, "study:metric_names", list(map(str, objectives)))

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        trials = [trial for trial in self._read() if states is None or trial.state in states]
        return copy.deepcopy(trials) if deepcopy else trials

    def get_trial(self, trial_id: int) -> FrozenTrial:
        return self._read()[trial_id]

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        return BaseStorage.get_best_trial(self, study_id)

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        self.get_trial(trial_id).system_attrs[key] = value

    def create_new_trial(self, *_: Any, **__: Any) -> NoReturn:
        raise RunError("This study is a read-only view. To add a trial, use `hpsearch add` or start_with.")

    def set_study_user_attr(self, *_: Any, **__: Any) -> NoReturn:
        raise RunError("This study is a read-only view, so it cannot keep an attribute.")
