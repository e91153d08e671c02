"""Draws the parameters of a user's model, one at a time, as a running trial declares them.

The space is never known whole. The trials so far map part of it as a tree, with a level for each parameter
in the order drawn. That is enough to steer clear of used-up branches, and to tell when none is left.
"""

import heapq
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import Connection

from hpsearch.spec.dimensions import Ask, Dimension, Suggest
from hpsearch.spec.study import StudySettings
from hpsearch.study import points, tables
from hpsearch.study.history import History, lease_of
from hpsearch.study.sampling import BEST_MODELLED, RECENT_MODELLED, as_observed, tpe_suggester
from hpsearch.study.spaces import Spaces, distribution_of
from hpsearch.study.tables import StoredTrial
from hpsearch.trial import Params, Scalar

_REDRAWS = 30


class DeclaredSampler:
    """Stands in for `Sampler`. A claim draws only what `space` searches, and `answer` draws the rest."""

    def __init__(self, study: StudySettings, spaces: Spaces, history: History) -> None:
        self._seed, self._settings = study.seed, study.sampler
        self._spaces, self._history = spaces, history
        self._static = {name: distribution_of(each) for name, each in spaces.current.dimensions().items()}
        self._running: dict[int, StoredTrial] = {}
        self._joint: dict[int, Suggest] = {}
        """By trial number: TPE draws the parameters that all trials share once, together."""

    def catch_up(self, connection: Connection) -> None:
        # The history reads a trial again only when its state changes, and these gain parameters before.
        ids = [trial.id for trial in self._history.in_state(TrialState.RUNNING)]
        self._running = {trial.number: trial for trial in tables.read_trials(connection, ids)}
        self._joint = {number: each for number, each in self._joint.items() if number in self._running}

    def draw(self, number: int) -> Params | None:
        """None when every configuration has been tried, or is being tried."""
        return self.complete(number, {}) if self._room(self._mapped(number), 0) > 0 else None

    def complete(self, number: int, given: Mapping[str, Any]) -> Params:
        drawn: dict[str, Scalar] = {}

        def suggest(name: str, dimension: Dimension) -> Scalar:
            return drawn.setdefault(name, self._value(number, drawn, Ask(name, dimension), given))

        return self._spaces.current.sample(suggest)

    at_random = complete

    def answer(self, connection: Connection, number: int, ask: Ask) -> Scalar:
        """Draw and store one parameter of a running trial. Hold the study's lock."""
        self.catch_up(connection)
        if (trial := self._running.get(number)) is None:  # It was given away, and is about to be killed.
            return points.at_quantile(ask.dimension, 0.5)
        if ask.name in trial.params:  # An earlier commit took effect, but its answer was lost.
            stored: Scalar = trial.params[ask.name]
            return stored
        value = self._value(number, trial.params, ask, self._owed_to(trial))
        distribution = distribution_of(ask.dimension)
        tables.insert_params(connection, trial.id, {ask.name: value}, {ask.name: distribution})
        return value

    def _owed_to(self, trial: StoredTrial) -> dict[str, Any]:
        """The values of the attempts that it repeats, and those that it was queued with."""
        earlier = self._history.trials.get(trial.user.get("retry_of", -1))
        repeated = self._owed_to(earlier) | earlier.params if earlier else {}
        return {**trial.system.get("fixed_params", {}), **repeated}

    def _value(self, number: int, drawn: Params, ask: Ask, given: Mapping[str, Any]) -> Scalar:
        if (owed := points.member(ask.dimension, given.get(ask.name))) is not None:
            return owed
        alike = [trial for trial in self._mapped(number) if drawn.items() <= trial.params.items()]
        for value in self._candidates(number, ask):
            branch = [trial for trial in alike if trial.params.get(ask.name) == value]
            if self._room(branch, len(drawn) + 1) > 0:
                return value
        return next(self._candidates(number, ask))

    def _candidates(self, number: int, ask: Ask) -> Iterator[Scalar]:
        """The sampler's favourite, then some by chance, then all."""
        size = points.size_of(ask.dimension)
        if size != 1:
            random = np.random.default_rng([self._seed, number, zlib.crc32(ask.name.encode())])
            if self._settings.name == "tpe" and len(self._history.results) >= self._settings.n_startup_trials:
                yield self._favourite(number, ask, int(random.integers(2**31)))
            yield from (points.at_quantile(ask.dimension, random.random()) for _ in range(_REDRAWS))
        yield from (points.nth(ask.dimension, index) for index in range(size or 0))

    def _mapped(self, asking: int) -> list[StoredTrial]:
        """The other trials of this very code and space. An edit may have opened new branches."""
        return [
            trial
            for trial in (*self._history.results, *self._running.values())
            if trial.number != asking
            and (lease := lease_of(trial))
            and lease.space == self._spaces.digest
            and (trial.params or trial.state != TrialState.FAIL)
        ]

    def _room(self, trials: Sequence[StoredTrial], depth: int) -> float:
        """At least how many untried configurations start with the `depth` values that these trials share."""
        deeper = [trial for trial in trials if len(trial.params) > depth]
        arriving = sum(len(trial.params) <= depth and trial.state == TrialState.RUNNING for trial in trials)
        if not deeper:
            nothing_is_known = not trials or (depth == 0 and arriving == len(trials))
            return int(nothing_is_known)
        name = list(deeper[0].params)[depth]
        size = _size(self._static.get(name) or deeper[0].distributions[name])
        if size == math.inf:
            return size
        branches = defaultdict(list)
        for trial in deeper:
            branches[trial.params.get(name)].append(trial)
        below = sum(self._room(branch, depth + 1) for branch in branches.values())
        return max(0, size - len(branches) + below - arriving)

    def _favourite(self, number: int, ask: Ask, seed: int) -> Scalar:
        trials, objectives = self._modelled(number), self._history.objectives
        asked = distribution_of(ask.dimension)
        if any(trial.distributions.get(ask.name, asked) != asked for trial in trials):
            seen = [self._as_far_as_it_fits(trial, ask) for trial in trials]
            return tpe_suggester(self._settings, seen, objectives, seed)(ask.name, ask.dimension)
        if number not in self._joint:
            steady = _steady_distributions(trials)
            seen = [
                as_observed(trial, {k: v for k, v in trial.params.items() if k in steady}, steady, objectives)
                for trial in trials
            ]
            self._joint[number] = tpe_suggester(self._settings, seen, objectives, seed)
        return self._joint[number](ask.name, ask.dimension)

    def _modelled(self, asking: int) -> list[StoredTrial]:
        results = self._history.results
        complete = [trial for trial in results if trial.state == TrialState.COMPLETE]
        best = heapq.nsmallest(BEST_MODELLED, complete, self._history.cost)
        seen = {each.number: each for each in (*best, *results[-RECENT_MODELLED:], *self._running.values())}
        return [seen[number] for number in sorted(seen) if number != asking]

    def _as_far_as_it_fits(self, trial: StoredTrial, ask: Ask) -> FrozenTrial:
        """A name can have another range in another scope, or after an edit. Values inside this one count."""
        value = points.member(ask.dimension, trial.params.get(ask.name))
        params = {} if value is None else {ask.name: value}
        distributions = {ask.name: distribution_of(ask.dimension)}
        return as_observed(trial, params, distributions, self._history.objectives)


def _steady_distributions(trials: Sequence[StoredTrial]) -> dict[str, BaseDistribution]:
    """Those of the parameters that had the same one wherever they were drawn."""
    found: dict[str, set[BaseDistribution]] = defaultdict(set)
    for trial in trials:
        for name, distribution in trial.distributions.items():
            found[name].add(distribution)
    return {name: each.pop() for name, each in found.items() if len(each) == 1}


def _size(distribution: BaseDistribution) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return len(distribution.choices)
    if isinstance(distribution, IntDistribution | FloatDistribution) and distribution.step:
        return round((distribution.high - distribution.low) / distribution.step) + 1
    return math.inf
