"""Draws each trial's parameters, and never the same ones twice.

Every draw is seeded by the study's seed and the trial's number. So workers never repeat each other, and a
resumed study goes on as if it had never stopped.
"""

import heapq
import math
import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import InMemoryStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import Connection

from hpsearch.metrics import direction_of
from hpsearch.spec.dimensions import Dimension, Range, Suggest
from hpsearch.spec.study import SamplerSettings, StudySettings
from hpsearch.study import points
from hpsearch.study.history import History, outcome_of
from hpsearch.study.spaces import Spaces, distribution_of
from hpsearch.study.tables import StoredTrial
from hpsearch.trial import Outcome, Params, Scalar

BEST_MODELLED, RECENT_MODELLED = 25, 475
"""TPE's cost grows with the trials that it sees, so it sees only the best and the latest."""
_REDRAWS = 30
_MOST_COUNTED = 10_000


def trial_seed(seed: int, number: int) -> int:
    return int(np.random.SeedSequence([seed, number, 1]).generate_state(1)[0]) % 2**31


def planned_trials(study: StudySettings, spaces: Spaces) -> int | None:
    """The budget, or the size of the space if that is known to be smaller."""
    space = spaces.current
    if spaces.is_defined_by_run or any(points.size_of(each) is None for each in space.dimensions().values()):
        return study.budget
    limit = min(study.budget or _MOST_COUNTED, _MOST_COUNTED)
    size = sum(1 for _ in islice(points.every_point(space), limit + 1))
    return size if size <= limit else study.budget


@dataclass(frozen=True)
class _Observation:
    stored: StoredTrial
    frozen: FrozenTrial


class Sampler:
    def __init__(self, study: StudySettings, spaces: Spaces, history: History) -> None:
        self._seed, self._settings = study.seed, study.sampler
        self._spaces, self._space, self._history = spaces, spaces.current, history
        self._dimensions = self._space.dimensions()
        self._distributions = {name: distribution_of(each) for name, each in self._dimensions.items()}
        self._tried: set[points.Key] = set()
        self._params: dict[int, Params | None] = {}
        """By trial number, in the terms of the current space."""
        self._observations: list[_Observation] = []
        self._best: list[_Observation] = []
        self._results_seen = self._trials_seen = 0
        self._untried = self._each_untried()

    def catch_up(self, connection: Connection) -> None:
        """Take in what the history has gained."""
        trials = self._history.trials
        for number in islice(reversed(trials), len(trials) - self._trials_seen):
            self._translate(connection, trials[number])
        self._trials_seen = len(trials)
        for trial in self._history.in_state(TrialState.RUNNING):
            self._translate(connection, trial)
        for trial in self._history.results[self._results_seen :]:
            if self._translate(connection, trial) is not None and self._settings.name == "tpe":
                self._observations.append(observation := self._observe(trial))
                if trial.state == TrialState.COMPLETE:
                    contenders = [*self._best, observation]
                    self._best = heapq.nsmallest(
                        BEST_MODELLED, contenders, lambda each: self._history.cost(each.stored)
                    )
            self._results_seen += 1

    def draw(self, number: int) -> Params | None:
        """None when every point of the space has been tried."""
        params = self.complete(number, {})
        return next(self._untried, None) if params is None else params

    def complete(self, number: int, given: Mapping[str, Any]) -> Params | None:
        """An untried point with the values of `given` that lie in the space, or None if none turns up."""
        random = np.random.default_rng([self._seed, number])
        for attempt in range(_REDRAWS):
            # The model's favourites may all be taken, so chance gets the later attempts.
            suggest = self._suggester(number, random, guided=attempt < 2)
            if points.key_of(params := self._fill(given, suggest)) not in self._tried:
                return params
        return None

    def at_random(self, number: int, given: Mapping[str, Any]) -> Params:
        """Like `complete`, but the point may have been tried."""
        return self._fill(given, self._suggester(number, np.random.default_rng([self._seed, number]), False))

    def _fill(self, given: Mapping[str, Any], suggest: Suggest) -> Params:
        def choose(name: str, dimension: Dimension) -> Scalar:
            value = points.member(dimension, given.get(name))
            return suggest(name, dimension) if value is None else value

        return self._space.sample(choose)

    def _each_untried(self) -> Iterator[Params]:
        for params in points.every_point(self._space):
            # A point stays on offer until it is stored, since its transaction may fail.
            while points.key_of(params) not in self._tried:
                yield params

    def _translate(self, connection: Connection, trial: StoredTrial) -> Params | None:
        if trial.number not in self._params and trial.state != TrialState.WAITING:
            translation = self._spaces.translate(connection, trial)
            self._params[trial.number] = translation.params if translation else None
            if translation and translation.exact:
                self._tried.add(points.key_of(translation.params))
        return self._params.get(trial.number)

    def _suggester(self, number: int, random: np.random.Generator, guided: bool) -> Suggest:
        if guided and self._settings.name == "qmc":
            quantiles = dict(zip(self._dimensions, self._quasi_random(number), strict=True))
            return lambda name, dimension: points.at_quantile(dimension, quantiles[name])
        modelled = self._settings.name == "tpe" and len(self._observations) >= self._settings.n_startup_trials
        if guided and modelled:
            return self._tpe(int(random.integers(2**31)))
        return lambda _, dimension: points.at_quantile(dimension, random.random())

    def _quasi_random(self, number: int) -> list[float]:
        # Optuna's QMC sampler covers only the parameters that the first trial happened to have.
        from scipy.stats import qmc

        if not self._dimensions:
            return []
        sequence = qmc.Sobol if self._settings.qmc_type == "sobol" else qmc.Halton
        engine = sequence(len(self._dimensions), scramble=self._settings.scramble, seed=self._seed)
        with warnings.catch_warnings(action="ignore"):  # Sobol asks for a power of two.
            return list((engine.fast_forward(number) if number else engine).random(1)[0].tolist())

    def _tpe(self, seed: int) -> Suggest:
        seen = {
            each.stored.number: each.frozen for each in (*self._best, *self._observations[-RECENT_MODELLED:])
        }
        for trial in self._history.in_state(TrialState.RUNNING):
            if self._params.get(trial.number) is not None:
                seen[trial.number] = self._observe(trial).frozen
        trials = [seen[number] for number in sorted(seen)]
        return tpe_suggester(self._settings, trials, self._history.objectives, seed)

    def _observe(self, trial: StoredTrial) -> _Observation:
        params = self._params[trial.number] or {}
        return _Observation(trial, as_observed(trial, params, self._distributions, self._history.objectives))


def tpe_suggester(
    settings: SamplerSettings, trials: list[FrozenTrial], objectives: Sequence[str], seed: int
) -> Suggest:
    """Draws one trial's parameters from a model of these trials."""
    sampler = optuna.samplers.TPESampler(
        seed=seed,
        n_startup_trials=0,
        n_ei_candidates=settings.n_ei_candidates,
        multivariate=settings.multivariate,
    )
    storage = _Recollection(trials, objectives)
    study = optuna.Study("recollection", storage, sampler)
    asking = storage.get_trial(storage.create_new_trial(0))
    shared = sampler.infer_relative_search_space(study, asking)
    together = sampler.sample_relative(study, asking, shared)

    def suggest(name: str, dimension: Dimension) -> Scalar:
        value: Any = together.get(name)
        if value is None:
            value = sampler.sample_independent(study, asking, name, distribution_of(dimension))
        return points.nearest(dimension, value) if isinstance(dimension, Range) else value

    return suggest


def as_observed(
    trial: StoredTrial,
    params: Params,
    distributions: Mapping[str, BaseDistribution],
    objectives: Sequence[str],
) -> FrozenTrial:
    # TPE ignores failed trials and would return to them. It ranks a pruned one with no curve last.
    state = TrialState.PRUNED if trial.state == TrialState.FAIL else trial.state
    last = max(trial.curve, default=0)
    judged = outcome_of(trial) == Outcome.PRUNED and math.isfinite(trial.curve.get(last, math.nan))
    judged = judged and len(objectives) == 1  # TPE cannot rank curves otherwise.
    return FrozenTrial(
        number=trial.number + 1,  # The trial that asks is 0.
        state=state,
        value=None,
        values=trial.values if state == TrialState.COMPLETE else None,
        datetime_start=None,
        datetime_complete=None,
        params=dict(params),
        distributions={name: distributions[name] for name in params},
        user_attrs={},
        system_attrs={},
        intermediate_values={last: trial.curve[last]} if judged else {},
        trial_id=trial.number + 1,
    )


class _Recollection(InMemoryStorage):
    """Shows an Optuna sampler the given trials, without copying them."""

    def __init__(self, trials: list[FrozenTrial], objectives: Sequence[str]) -> None:
        super().__init__()
        self._recalled = trials
        level = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.create_new_study(
            [StudyDirection[direction_of(name).upper()] for name in objectives], "recollection"
        )
        optuna.logging.set_verbosity(level)

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self._recalled if states is None or trial.state in states]
