"""Population-based training (Jaderberg et al., 2017), in generations.

Every member pauses after each interval. Once all have, the worst go on from copies of the best, with changed
settings, and the rest go on as they were. Trials form populations in the order in which they start.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from hpsearch.base.errors import SettingError, did_you_mean
from hpsearch.base.trial import UNSPENT, Decision, Outcome, Params, Scalar
from hpsearch.config.dimensions import Choice, Dimension
from hpsearch.config.search_space import SearchSpace
from hpsearch.config.section import OneOrMany, Whole
from hpsearch.config.settings import Settings
from hpsearch.config.study import Method, Positive
from hpsearch.search.pruners.base import Pruner, Resume, Standing, require_last_epoch
from hpsearch.storage.observation import Observation

_MUTATE = ("study", "pruner", "mutate")
_FACTORS = (0.8, 1.2)
_SHIFT = 0.1
"""Of a linear range, where a factor would never move 0 and would throw a momentum of 0.9 to either end."""


class PbtOptions(Method):
    population: Annotated[Whole, Field(ge=2)] = 8
    """How many trials train side by side. Default for study.trials too."""
    interval: Positive = 5
    """The epochs of a generation."""
    mutate: Annotated[tuple[str, ...], OneOrMany, Field(min_length=1)] | None = None
    """The parameters that a copy changes. Default: learning_rate, or else every range of fractions."""
    quantile: Annotated[float, Field(gt=0, le=0.5)] = 0.25
    """The share of the worst that is replaced, and of the best that is copied."""
    resample_probability: Annotated[float, Field(ge=0, le=1)] = 0.25
    """The chance that a parameter is drawn anew, and not moved a little."""


class Generation(NamedTuple):
    population: int
    round: int


class Pbt(Pruner):
    Options, pauses = PbtOptions, True
    options: PbtOptions

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._founders: dict[int, int] = {}
        """By origin, the order in which they started."""
        self._generation: dict[int, Generation] = {}
        self._results: defaultdict[Generation, dict[int, Observation]] = defaultdict(dict)
        self._succeeded: set[int] = set()

    @classmethod
    def check(cls, settings: Settings) -> None:
        require_last_epoch(settings)
        searched = settings.space.dimensions()
        if not (named := getattr(settings.study.pruner, "mutate", None)) and not settings.is_defined_by_run:
            _require_usual(searched, settings.space)
        for name in named or ():
            if name not in searched and not settings.is_defined_by_run:
                raise SettingError(_MUTATE, f'"{name}" is not searched. {did_you_mean(name, searched)}')
            is_switch = getattr(searched.get(name), "settings", None)
            if is_switch or (name in searched and not settings.space.can_change(name)):
                raise SettingError(_MUTATE, f'"{name}" cannot change while a trial trains.')

    def tell(self, trial: Observation) -> None:
        super().tell(trial)
        if trial.resumed_from is None:
            order = self._founders.setdefault(trial.origin, len(self._founders))
            generation = Generation(order // self.options.population, 0)
        else:
            earlier = self._generation[trial.resumed_from]
            generation = earlier._replace(round=earlier.round + 1)
            self._succeeded.add(trial.resumed_from)
        self._generation[trial.number] = generation
        if trial.outcome not in (None, *UNSPENT) and trial.is_exact and not trial.is_complete:
            self._results[generation][trial.number] = trial

    def decide(self, trial: Standing) -> Decision:
        return Decision.PAUSE if self.could_stop(trial) else Decision.CONTINUE

    def could_stop(self, trial: Standing) -> bool:
        boundary = trial.epoch - trial.epoch % self.options.interval
        return boundary > 0 and trial.has_reached(boundary)

    def resume(self, running: Sequence[Observation], can_start: bool) -> Resume | None:
        busy = {self._generation[trial.number] for trial in running}
        for generation in self._open():
            is_filling = len(self._founders) < (generation.population + 1) * self.options.population
            is_behind = any(each.population == generation.population and each <= generation for each in busy)
            if not is_behind and not (is_filling and can_start):
                return self._next_of(list(self._results[generation].values()))
        return None

    def unfinished(self) -> int:
        return len(self.paused)

    def checkpoints(self) -> Collection[int]:
        return [number for generation in self._open() for number in self._results[generation]]

    def _open(self) -> list[Generation]:
        return sorted({self._generation[number] for number in self.paused})

    def _next_of(self, members: list[Observation]) -> Resume:
        """Copies go first, then the rest from the best. A member that failed is always replaced.

        Each goes on from a copy, even of itself, so that a checkpoint never changes while it is being copied.
        """
        members.sort(key=lambda each: (each.outcome != Outcome.PAUSED, each.last_cost, each.number))
        count = max(1, int(len(members) * self.options.quantile))
        kept = [each for each in members[: max(1, len(members) - count)] if each.outcome == Outcome.PAUSED]
        self._refuse_undrawn(members)
        for member in members[len(kept) :]:
            if member.number not in self._succeeded:
                random = np.random.default_rng([self.seed, member.number, 2])
                parent = kept[random.integers(min(count, len(kept)))]
                return Resume(member.number, parent, self._explored(parent, random))
        return next(Resume(each.number, each) for each in kept if each.number in self.paused)

    def _explored(self, parent: Observation, random: np.random.Generator) -> Params:
        params, dimensions = dict(parent.params), {**self.space.dimensions(), **parent.dimensions}
        for name in filter(params.__contains__, self.options.mutate or _usual(dimensions, self.space)):
            if random.random() < self.options.resample_probability:
                params[name] = dimensions[name].at_quantile(random.random())
            else:
                params[name] = _nearby(params[name], dimensions[name], random)
        return params

    def _refuse_undrawn(self, members: list[Observation]) -> None:
        """What a define-by-run trial draws is known only now."""
        if len(members) != self.options.population or self._generation[members[0].number] != (0, 0):
            return
        dimensions = self.space.dimensions() | {k: v for each in members for k, v in each.dimensions.items()}
        if not self.options.mutate:
            _require_usual(dimensions, self.space)
        drawn = {*dimensions, *(name for each in members for name in each.params)}
        for name in self.options.mutate or ():
            if name not in drawn:
                raise SettingError(_MUTATE, f'no trial drew "{name}". {did_you_mean(name, sorted(drawn))}')


def _usual(dimensions: Mapping[str, Dimension], space: SearchSpace) -> list[str]:
    """Whole numbers and choices are left alone, since they often shape the checkpoint."""
    if "learning_rate" in dimensions:
        return ["learning_rate"]
    fractions = (k for k, each in dimensions.items() if not (isinstance(each, Choice) or each.is_integer))
    return sorted(filter(space.can_change, fractions))


def _require_usual(dimensions: Mapping[str, Dimension], space: SearchSpace) -> None:
    if not _usual(dimensions, space):
        searched = f"The searched ones are {', '.join(dimensions)}." if dimensions else "None is searched."
        raise SettingError(_MUTATE, f"name the parameters that may change while a trial trains. {searched}")


def _nearby(value: Any, dimension: Dimension, random: np.random.Generator) -> Scalar:
    is_up = int(random.integers(2))
    sign = 1 if is_up else -1
    if isinstance(dimension, Choice):
        if not dimension.is_ordered:
            return dimension.at_quantile(random.random())
        return dimension.values[min(max(dimension.values.index(value) + sign, 0), dimension.size - 1)]
    distance = abs(_FACTORS[is_up] - 1) * value if dimension.log else _SHIFT * (dimension.max - dimension.min)
    return dimension.nearest(value + sign * max(distance, dimension.step or dimension.is_integer))
