"""The spaces that a study has been searched with. Each trial means what it meant in its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from sqlalchemy import Connection

from hpsearch.errors import InputError
from hpsearch.spec.config import Config
from hpsearch.spec.dimensions import Choice, Dimension
from hpsearch.spec.space import Space
from hpsearch.study import points, tables
from hpsearch.study.history import LEASE
from hpsearch.study.tables import STUDY_SYSTEM, StoredTrial
from hpsearch.trial import Params

_CHOICES = "hpsearch:choices"


@dataclass(frozen=True)
class Translation:
    """An earlier trial in the terms of today's space."""

    params: Params
    exact: bool
    """Whether these parameters give the very same configuration today."""


class Spaces:
    def __init__(self, study_id: int, current: Space, code: str | None = None) -> None:
        """`code` is a digest of the user's model, which declares the rest of the space."""
        self.current, self.is_defined_by_run = current, code is not None
        self.digest = points.digest(current.model_dump(mode="json") | ({"code": code} if code else {}))
        self._study_id = study_id
        self._known = {self.digest: current}

    @cached_property
    def distributions(self) -> dict[str, BaseDistribution]:
        """As they are stored. After `register`, choices also list those of earlier spaces."""
        return {name: distribution_of(each) for name, each in self.current.dimensions().items()}

    def register(self, connection: Connection) -> None:
        """Store the current space. Hold the study's lock."""
        written = self.current.model_dump(mode="json")
        tables.set_study_attribute(connection, STUDY_SYSTEM, self._study_id, _key(self.digest), written)
        # Optuna's clients need one list of choices for a parameter. Appending keeps stored indices right.
        choices = tables.study_attribute(connection, STUDY_SYSTEM, self._study_id, _CHOICES) or {}
        for name, distribution in self.distributions.items():
            if isinstance(distribution, CategoricalDistribution):
                old = choices.get(name, [])
                choices[name] = old + [each for each in distribution.choices if each not in old]
                self.distributions[name] = merged = CategoricalDistribution(choices[name])
                if old and old != choices[name]:
                    tables.replace_distribution(
                        connection, self._study_id, name, CategoricalDistribution(old), merged
                    )
        tables.set_study_attribute(connection, STUDY_SYSTEM, self._study_id, _CHOICES, choices)

    def config_of(self, connection: Connection, trial: StoredTrial) -> Config:
        return self._known[self._load(connection, trial)].configure(trial.params)

    def fixed_elsewhere(self, connection: Connection, trials: Sequence[StoredTrial]) -> list[Params]:
        """For each trial, the values that its space fixed and another trial's space searches."""
        digests = [self._load(connection, trial) for trial in trials]
        searched = {digest: self._known[digest].dimensions().keys() for digest in set(digests)}
        anywhere = set().union(*searched.values())

        def fixed(trial: StoredTrial, digest: str) -> Params:
            if LEASE not in trial.system or not (names := anywhere - searched[digest]):
                return {}
            values = points.spell_out(self.config_of(connection, trial))
            return {name: value for name, value in values.items() if name in names}

        return list(map(fixed, trials, digests))

    def _load(self, connection: Connection, trial: StoredTrial) -> str:
        """The digest of the trial's space, which is known from then on."""
        digest: str = trial.system.get(LEASE, {}).get("space", self.digest)
        if digest not in self._known:
            written = tables.study_attribute(connection, STUDY_SYSTEM, self._study_id, _key(digest))
            self._known[digest] = Space.model_validate(written)
        return digest

    def translate(self, connection: Connection, trial: StoredTrial) -> Translation | None:
        """None when the trial lies outside the current space."""
        if trial.system.get(LEASE, {}).get("space") == self.digest:
            own = {name: value for name, value in trial.params.items() if name in self.distributions}
            return Translation(own, exact=True)
        try:
            config = self.config_of(connection, trial)
        except InputError:
            return None
        params, outside = points.carry_over(points.spell_out(config), self.current)
        if outside:
            return None
        is_whole = trial.params.keys() <= self._known[self._load(connection, trial)].dimensions().keys()
        try:
            return Translation(params, exact=is_whole and self.current.configure(params) == config)
        except InputError:
            return Translation(params, exact=False)


def distribution_of(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(dimension.values)
    size = points.size_of(dimension)
    high = dimension.max if size is None else float(points.nth(dimension, size - 1))
    if dimension.is_integer:
        return IntDistribution(int(dimension.min), int(high), dimension.log, int(dimension.step or 1))
    return FloatDistribution(dimension.min, high, dimension.log, dimension.step)


def _key(digest: str) -> str:
    return f"hpsearch:space:{digest}"
