"""What every sampler does: draw each trial's parameters, and never the same ones twice.

Every draw is seeded by the study's seed and the trial's number. So workers never repeat each other, and a
resumed study goes on as if it had never stopped.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from random import Random
from typing import Any, ClassVar

import numpy as np

from hpsearch.base.trial import UNSPENT, Outcome, Params, Ranking, Scalar
from hpsearch.config.dimensions import OUTSIDE, Choice, Dimension, Range, Suggest
from hpsearch.config.requirements import Requirements
from hpsearch.config.search_space import SearchSpace
from hpsearch.config.settings import Settings
from hpsearch.config.study import Method
from hpsearch.search.samplers.tree import Tree
from hpsearch.search.spending import Spending
from hpsearch.storage.front import best_first
from hpsearch.storage.observation import Observation

BEST_MODELLED, RECENT_MODELLED = 25, 475
"""A model's cost grows with the trials that it sees, so it sees only the best and the latest."""
_REDRAWS = 30
_SECOND_CHOICES = 4


class Sampler:
    """Draws at random. A method overrides `is_ready` and `propose`."""

    Options: ClassVar[type[Method]] = Method
    learns: ClassVar[bool] = False
    """Whether it models the results."""
    is_confined = False
    """Whether it keeps to a part of the space, so that chance may not stand in for it."""

    def __init__(
        self,
        options: Any,
        space: SearchSpace,
        seed: int,
        objectives: int = 1,
        defined_by_run: bool = False,
        rules: Requirements | None = None,
        spending: Spending | None = None,
        earlier: Sequence[Ranking] = (),
    ) -> None:
        self.spending, self.earlier = spending or Spending(), earlier
        self.rules = rules or Requirements((), space)
        self.options, self.space, self.seed = options, space, seed
        self.objectives, self.defined_by_run = objectives, defined_by_run
        self.dimensions = space.dimensions()
        """Each parameter's first, in the order that they came to be known."""
        self.results = 0
        self.unsteady: set[str] = set()
        """The names that have had another dimension too: in another scope, or before an edit."""
        self.elite: list[Observation] = []
        """The best complete trials, in order. With several objectives they spread over the front."""
        self.elite_size = BEST_MODELLED
        self._running: dict[int, Observation] = {}
        self._recent: dict[int, Observation] = {}
        self._proposals: dict[int, Suggest] = {}
        """By running trial: a method draws the parameters that all trials share once, together."""
        self._tree = Tree()
        self._tried: set[frozenset[tuple[str, Scalar]]] = set()
        self._untried = self._each_untried()

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Refuse what the method cannot do, before a study exists."""

    def is_ready(self) -> bool:
        """Whether to ask `propose`, and not chance."""
        return False

    def propose(
        self, number: int, seed: int, trials: Sequence[Observation], dimensions: Mapping[str, Dimension]
    ) -> Suggest:
        """One trial's values. Of the parameters of `trials`, only those in `dimensions` can be compared."""
        raise NotImplementedError

    def tell(self, trial: Observation) -> None:
        """Take in a trial of any worker: when it starts, when it gains parameters, and when it ends."""
        if earlier := self._running.pop(trial.number, None):
            self._map(earlier, -1)
        if not trial.is_inside:
            return
        for name, dimension in trial.dimensions.items():
            if self.dimensions.setdefault(name, dimension).signature != dimension.signature:
                self.unsteady.add(name)
        self._map(trial, 1)
        if trial.outcome is None:
            self._running[trial.number] = trial
            return
        self._proposals.pop(trial.number, None)
        if trial.outcome in UNSPENT:
            return
        if trial.resumed_from is None:
            self.results += 1
        else:
            self._recent.pop(trial.resumed_from, None)
        self._recent[trial.number] = trial
        if len(self._recent) > RECENT_MODELLED:
            del self._recent[next(iter(self._recent))]
        if trial.is_complete:
            self._admit(trial)

    def ask(self, number: int, given: Mapping[str, Any] | None = None, repeat: bool = False) -> Params | None:
        """An untried configuration, with those values of `given` that lie in the space, if one turns up.

        It obeys the rules. With `repeat` it may have been tried. A define-by-run trial gets the rest from
        `suggest`.
        """
        params = self._draw(number, given, repeat)
        if params is None or self.rules.allow(params):
            return params
        random, fixed = Random(f"{self.seed} {number}"), given or {}
        is_guided = self.learns and self.is_ready() and not repeat
        others = chain(
            self._next_best(number, params, fixed, random) if is_guided else (),
            self.rules.allowed(fixed, random),
        )
        if repeat or (self.defined_by_run and given is not None):
            return next(others, None) or self.rules.completed(fixed)
        return next(filter(self.is_untried, others), None)

    def _next_best(
        self, number: int, favourite: Params, given: Mapping[str, Any], random: Random
    ) -> Iterator[Params]:
        """Where a model's favourite breaks a rule: its other choices, and then what lies closest."""
        for _ in range(0 if self.defined_by_run else _SECOND_CHOICES):
            suggest = self.propose(number, random.getrandbits(31), self._modelled(number), self.dimensions)
            if self.rules.allow(params := self.space.fill(given, suggest)):
                yield params
        yield from self.rules.near(favourite, given, random)

    def _draw(self, number: int, given: Mapping[str, Any] | None, repeat: bool) -> Params | None:
        if self.defined_by_run:
            if given is None and not self._tree.has_room():
                return None
            drawn: dict[str, Scalar] = {}
            self._proposals = {key: each for key, each in self._proposals.items() if key in self._running}
            return self.space.sample(
                lambda name, each: drawn.setdefault(name, self.suggest(number, drawn, name, each, given))
            )
        random = np.random.default_rng([self.seed, number])
        for attempt in range(_REDRAWS):
            # The method's favourites may all be taken, so chance gets the later attempts.
            if attempt < 2 and not repeat and self.is_ready():
                suggest = self.propose(
                    number, self._seed_from(random), self._modelled(number), self.dimensions
                )
            elif self.is_confined and not repeat:
                return None
            else:
                suggest = lambda _, dimension: dimension.at_quantile(random.random())  # noqa: E731
            params = self.space.fill(given or {}, suggest)
            if repeat or self.is_untried(params):
                return params
        return next(self._untried, None) if given is None else None

    def suggest(
        self,
        number: int,
        drawn: Params,
        name: str,
        dimension: Dimension,
        given: Mapping[str, Any] | None = None,
    ) -> Scalar:
        """The next parameter of a define-by-run trial, on a branch that is not used up."""
        if (wanted := dimension.member((given or {}).get(name, OUTSIDE))) is not OUTSIDE:
            return wanted
        for value in self.candidates(number, name, dimension):
            if self.is_untried({**drawn, name: value}):
                return value
        return next(self.candidates(number, name, dimension))

    def as_known(self, name: str, dimension: Dimension) -> Dimension:
        """A study that began with None as text keeps to that: Optuna allows a name one list of choices."""
        is_text = isinstance(dimension, Choice) and dimension.with_none_as_text() == self.dimensions.get(name)
        return self.dimensions[name] if is_text else dimension

    def is_untried(self, params: Params) -> bool:
        """In a define-by-run space: whether a configuration that starts with these is."""
        if not self.defined_by_run:
            return frozenset(params.items()) not in self._tried
        return self._tree.room_after(params) > 0 if params else self._tree.has_room()

    def could_collide(self, params: Params, dimensions: Mapping[str, Dimension]) -> bool:
        """Whether a define-by-run trial that starts so might, unseen, take another's configuration."""

        def is_its_own(value: Any, dimension: Dimension) -> bool:  # Models do agree on the end of a range.
            return (
                isinstance(dimension, Range) and not dimension.size and dimension.min < value < dimension.max
            )

        is_apart = any(is_its_own(value, dimensions[name]) for name, value in params.items())
        return not is_apart and not self._tree.is_endless_after(params, dimensions)

    def _admit(self, trial: Observation) -> None:
        rivals = sorted([*self.elite, trial], key=lambda each: (each.costs[0], each.number))
        if self.objectives > 1:
            rivals = [rivals[index] for index in best_first([each.costs for each in rivals])]
        self.elite = rivals[: self.elite_size]

    def candidates(self, number: int, name: str, dimension: Dimension) -> Iterator[Scalar]:
        """The method's favourite, then some by chance, then all."""
        if dimension.size != 1:
            random = np.random.default_rng([self.seed, number, zlib.crc32(name.encode())])
            if self.is_ready():
                yield self._proposal(number, self._seed_from(random), name, dimension)(name, dimension)
                if self.is_confined:
                    return
            yield from (dimension.at_quantile(random.random()) for _ in range(_REDRAWS))
        yield from map(dimension.nth, range(dimension.size or 0))

    def _proposal(self, number: int, seed: int, name: str, dimension: Dimension) -> Suggest:
        if name in self.unsteady or self.dimensions.get(name, dimension).signature != dimension.signature:
            # Of the values that the name had in its other dimensions, those inside this one count.
            values = [
                (each, dimension.member(each.params.get(name, OUTSIDE))) for each in self._modelled(number)
            ]
            trials = [
                replace(each, params={} if value is OUTSIDE else {name: value}) for each, value in values
            ]
            return self.propose(number, seed, trials, {name: dimension})
        if number not in self._proposals:
            steady = {key: each for key, each in self.dimensions.items() if key not in self.unsteady}
            self._proposals[number] = self.propose(number, seed, self._modelled(number), steady)
        return self._proposals[number]

    def _seed_from(self, random: np.random.Generator) -> int:
        return int(random.integers(2**31)) if self.learns else self.seed

    def _modelled(self, asking: int) -> list[Observation]:
        seen = {each.number: each for each in self.elite} | self._recent | self._running
        return [seen[number] for number in sorted(seen) if number != asking]

    def _map(self, trial: Observation, change: int) -> None:
        """Only trials of this very code and space use configurations up. An edit may open new branches."""
        says_nothing = (
            trial.outcome in (Outcome.FAILED, Outcome.OUT_OF_MEMORY, Outcome.TIMED_OUT) and not trial.params
        )
        if trial.is_exact and not self.defined_by_run:
            self._tried.add(frozenset(trial.params.items()))
        elif trial.is_exact and trial.outcome not in UNSPENT and not says_nothing:
            self._tree.count(trial, change)

    def _each_untried(self) -> Iterator[Params]:
        for params in self.space.every_configuration():
            # It stays on offer until it is stored, since its transaction may fail.
            while self.is_untried(params):
                yield params
