"""The spaces that a study has been searched with. Each trial means what it meant in its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution
from sqlalchemy import Connection

from hpsearch.base.errors import InputError
from hpsearch.base.objective import as_cost
from hpsearch.base.trial import Params, Scalar
from hpsearch.config.dimensions import OUTSIDE, Choice, Dimension
from hpsearch.config.requirements import Requirements
from hpsearch.config.search_space import SearchSpace
from hpsearch.config.section import digest
from hpsearch.storage import sql
from hpsearch.storage.distributions import distribution_of
from hpsearch.storage.history import LEASE, origin_of, outcome_of
from hpsearch.storage.observation import Observation
from hpsearch.storage.sql import STUDY_SYSTEM, StoredTrial

_CHOICES = "hpsearch:choices"
_MOST_COUNTED = 10_000


def digest_with_code(space: SearchSpace, code: str | None) -> str:
    return digest(space.model_dump(mode="json") | ({"code": code} if code else {}))


class Spaces:
    def __init__(self, study_id: int, current: SearchSpace, code: str | None = None) -> None:
        """`code` is a digest of the user's code, which defines the rest of the space as it runs."""
        self.current, self.is_defined_by_run = current, code is not None
        self.digest = digest_with_code(current, code)
        self._study_id, self.dimensions = study_id, current.dimensions()
        self._known = {self.digest: current}
        self._as_written = {self.digest: digest_with_code(current, None)}
        """By digest, one that leaves out the user's code."""

    @cached_property
    def distributions(self) -> dict[str, BaseDistribution]:
        """As they are stored. After `register`, choices also list those of earlier spaces."""
        return {name: distribution_of(each) for name, each in self.dimensions.items()}

    def register(self, connection: Connection) -> None:
        """Store the current space. Hold the study's lock."""
        written = self.current.model_dump(mode="json")
        sql.set_study_attribute(connection, STUDY_SYSTEM, self._study_id, _key(self.digest), written)
        # Optuna's clients need one list of choices for a parameter. Appending keeps stored indices right.
        choices = sql.study_attribute(connection, STUDY_SYSTEM, self._study_id, _CHOICES) or {}
        for name, distribution in self.distributions.items():
            if isinstance(distribution, CategoricalDistribution):
                old = choices.get(name, [])
                choices[name] = old + [each for each in distribution.choices if each not in old]
                self.distributions[name] = merged = CategoricalDistribution(choices[name])
                if old and old != choices[name]:
                    sql.replace_distribution(
                        connection, self._study_id, name, CategoricalDistribution(old), merged
                    )
        sql.set_study_attribute(connection, STUDY_SYSTEM, self._study_id, _CHOICES, choices)

    def planned_trials(self, budget: int | None, rules: Requirements) -> int | None:
        """The budget, or the size of the space if that is known to be smaller."""
        if self.is_defined_by_run or any(each.size is None for each in self.dimensions.values()):
            return budget
        limit = min(budget or _MOST_COUNTED, _MOST_COUNTED)
        if (configurations := rules.listed() if rules else self.current.every_configuration()) is None:
            return budget
        size = sum(1 for _ in islice(configurations, limit + 1))
        return size if size <= limit else budget

    def known(self, trial: StoredTrial) -> SearchSpace | None:
        """As `of`, if that needs no query."""
        return self._known.get(self._digest_of(trial))

    def of(self, connection: Connection, trial: StoredTrial) -> SearchSpace:
        """The space that the trial was drawn from."""
        return self._space(connection, self._digest_of(trial))

    def agree_on(self, connection: Connection, trial: StoredTrial, one: str, other: str) -> bool:
        """Whether two spaces, by digest, fix the same values around the trial's own. Ranges do not matter."""
        if self._are_alike(connection, one, other):
            return True
        own, spaces = self.of(connection, trial), [self._space(connection, key) for key in (one, other)]
        try:
            values = {**trial.params, **own.spell_out(trial.params)}
            for name, dimension in (each for space in spaces for each in space.dimensions().items()):
                if (
                    isinstance(dimension, Choice)
                    and trial.params.get(name, dimension.nth(0)) not in dimension.values
                ):
                    return True  # Its choice has been removed, and with it all that there was to compare.
            first, second = (self.current.with_secrets(_configured(space, values)) for space in spaces)
        except (InputError, LookupError):
            return False
        if isinstance(first, Mapping):  # A function may draw for itself what the other space declares.
            return bool({**trial.params, **first} == {**trial.params, **second})
        return bool(first == second)

    def config_today(self, connection: Connection, trial: StoredTrial) -> Any:
        """The trial's searched values, among today's fixed ones."""
        return _configured(
            self.current, {**trial.params, **self.of(connection, trial).spell_out(trial.params)}
        )

    def fixed_elsewhere(self, connection: Connection, trials: Sequence[StoredTrial]) -> list[Params]:
        """For each trial, the values that its space fixed and another trial's space searches."""
        spaces = [self.of(connection, trial) for trial in trials]
        searched = {key: space.dimensions().keys() for key, space in {id(s): s for s in spaces}.items()}
        anywhere = set().union(*searched.values())

        def fixed(trial: StoredTrial, space: SearchSpace) -> Params:
            names = anywhere - searched[id(space)] if LEASE in trial.system else ()
            return {k: v for k, v in space.spell_out(trial.params).items() if k in names} if names else {}

        return list(map(fixed, trials, spaces))

    def observe(self, connection: Connection, trial: StoredTrial, objectives: Sequence[str]) -> Observation:
        """The trial in the terms of today's space."""
        is_own = LEASE in trial.system and self._are_alike(connection, self._digest_of(trial), self.digest)
        seen = Observation(
            trial.number,
            origin_of(trial),
            trial.params,
            outcome_of(trial),
            costs=list(map(as_cost, objectives, trial.values)),
            curve={epoch: as_cost(objectives[0], value) for epoch, value in trial.curve.items()},
            resumed_from=trial.user.get("resumed_from"),
            dimensions=(trial.dimensions | (self.dimensions if is_own else {}))
            if self.is_defined_by_run
            else {},
            is_exact=is_own,
            rerun_of=trial.user.get("rerun_of"),
        )
        if not (is_own or self.is_defined_by_run):
            seen = self._translate(seen, self.of(connection, trial))
        return replace(seen, is_exact=False, is_outdated=True) if trial.is_outdated else seen

    def _space(self, connection: Connection, key: str) -> SearchSpace:
        if key not in self._known:
            written = sql.study_attribute(connection, STUDY_SYSTEM, self._study_id, _key(key))
            self._known[key] = type(self.current).from_stored(written)
        return self._known[key]

    def _are_alike(self, connection: Connection, one: str, other: str) -> bool:
        for key in {one, other} - self._as_written.keys() if one != other else ():
            stored = sql.study_attribute(connection, STUDY_SYSTEM, self._study_id, _key(key))
            self._as_written[key] = digest(stored)
        return one == other or self._as_written[one] == self._as_written[other]

    def _digest_of(self, trial: StoredTrial) -> str:
        return str(trial.system.get(LEASE, {}).get("space", self.digest))

    def _translate(self, trial: Observation, space: SearchSpace) -> Observation:
        kept: dict[str, Scalar] = {}

        def carry_over(name: str, dimension: Dimension) -> Scalar:
            if (value := dimension.member(values.get(name, OUTSIDE))) is not OUTSIDE:
                return kept.setdefault(name, value)
            if name in values:
                raise InputError(f"{name} is outside the space.")
            return dimension.at_quantile(0.5)

        try:
            values = space.spell_out(trial.params)
            is_whole = (
                self.current.sample(carry_over) == kept and trial.params.keys() <= space.dimensions().keys()
            )
        except InputError:
            return replace(trial, is_inside=False)
        return replace(
            trial,
            params=kept,
            is_exact=is_whole and self.current.configure(kept) == space.configure(trial.params),
        )


def _configured(space: SearchSpace, values: Params) -> Any:
    return space.configure(space.sample(lambda name, each: values.get(name, each.at_quantile(0.5))))


def _key(digest: str) -> str:
    return f"hpsearch:space:{digest}"
