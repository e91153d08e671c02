"""Our observations as Optuna's trials, so that its samplers can serve."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.storages import InMemoryStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from hpsearch.base.trial import Outcome, Scalar
from hpsearch.config.dimensions import Dimension, Range, Suggest
from hpsearch.storage.distributions import distribution_of
from hpsearch.storage.observation import Observation


def suggester(
    sampler: BaseSampler, trials: Sequence[Observation], dimensions: Mapping[str, Dimension], objectives: int
) -> Suggest:
    """Draws one trial's parameters from the sampler's model of these trials."""
    distributions = {name: distribution_of(each) for name, each in dimensions.items()}
    storage = _GivenTrials([_frozen(each, distributions, objectives) for each in trials], objectives)
    study = optuna.Study("given", storage, sampler)
    asking = storage.get_trial(storage.create_new_trial(0))
    together = sampler.sample_relative(study, asking, sampler.infer_relative_search_space(study, asking))

    def suggest(name: str, dimension: Dimension) -> Scalar:
        value: Any = together.get(name)
        if name not in together:
            value = sampler.sample_independent(study, asking, name, distribution_of(dimension))
        return dimension.nearest(value) if isinstance(dimension, Range) else value

    return suggest


def _frozen(
    trial: Observation, distributions: Mapping[str, BaseDistribution], objectives: int
) -> FrozenTrial:
    # TPE ignores failed trials and would return to them. It ranks a pruned one with no curve last.
    ended = TrialState.COMPLETE if trial.is_complete else TrialState.PRUNED
    is_ranked = trial.outcome in (Outcome.PRUNED, Outcome.PAUSED) and objectives == 1  # Not with several.
    last = {trial.last_epoch: trial.curve.get(trial.last_epoch, math.nan)} if is_ranked else {}
    params = {name: value for name, value in trial.params.items() if name in distributions}
    return FrozenTrial(
        number=trial.number + 1,  # The trial that asks is 0.
        state=ended if trial.outcome else TrialState.RUNNING,
        value=None,
        values=trial.costs if trial.is_complete else None,
        datetime_start=None,
        datetime_complete=None,
        params=params,
        distributions={name: distributions[name] for name in params},
        user_attrs={},
        system_attrs={},
        intermediate_values={epoch: cost for epoch, cost in last.items() if math.isfinite(cost)},
        trial_id=trial.number + 1,
    )


class _GivenTrials(InMemoryStorage):
    """Shows an Optuna sampler the given trials, without copying them."""

    def __init__(self, trials: list[FrozenTrial], objectives: int) -> None:
        super().__init__()
        self._given = trials
        level = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.create_new_study([StudyDirection.MINIMIZE] * objectives, "given")
        optuna.logging.set_verbosity(level)

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self._given if states is None or trial.state in states]
