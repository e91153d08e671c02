"""A user's own Optuna sampler, pruner and callbacks, behind our interfaces.

They run in the process that leads the search, and see a mirror of the study with its real directions.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler, GridSampler, PartialFixedSampler
from optuna.trial import FrozenTrial, TrialState

from hpsearch.base.errors import InputError
from hpsearch.base.listener import Listener
from hpsearch.base.objective import as_cost
from hpsearch.base.trial import UNSPENT, Decision, Outcome, Scalar, Trial, TrialResult
from hpsearch.config.dimensions import OUTSIDE, Dimension, Suggest
from hpsearch.config.settings import Settings
from hpsearch.config.study import Method
from hpsearch.search.pruners.base import Pruner, Standing
from hpsearch.search.samplers.base import Sampler
from hpsearch.storage.distributions import distribution_of
from hpsearch.storage.history import History
from hpsearch.storage.mirror import MirrorStudy, frozen
from hpsearch.storage.observation import Observation
from hpsearch.storage.sql import StoredTrial

Callback = Callable[[optuna.Study, FrozenTrial], object]


@dataclass(frozen=True)
class OptunaObjects:
    sampler: BaseSampler | None = None
    pruner: BasePruner | None = None
    callbacks: Sequence[Callback] = ()

    def __bool__(self) -> bool:
        return bool(self.sampler or self.pruner or self.callbacks)

    def check(self, settings: Settings) -> None:
        for key, given, kind in (("sampler", self.sampler, BaseSampler), ("pruner", self.pruner, BasePruner)):
            if not isinstance(given, kind | None):
                raise InputError(
                    f"{key}: expected an instance of optuna.{key}s.{kind.__name__}, got {given!r}. "
                    f"One of hpsearch's own is named in study.{key}."
                )
        if not isinstance(self.callbacks, Sequence) or not all(map(callable, self.callbacks)):
            raise InputError(
                f"callbacks: expected a list of functions of (study, trial), got {self.callbacks!r}."
            )
        if self.pruner and len(settings.objectives) > 1:
            raise InputError("pruner: Optuna's pruners judge one objective, and this study has several.")


class OptunaHost(Listener):
    """Lends them a study, and calls them as each trial of this process ends."""

    def __init__(self, objects: OptunaObjects, settings: Settings, history: Callable[[], History]) -> None:
        self.objects, self.settings, self.history = objects, settings, history
        self.is_stopped = False
        """Whether one of them has called `study.stop()`."""
        self.curves: defaultdict[int, dict[int, float]] = defaultdict(dict)
        """By number, what the pruner has heard of each running trial. The history has none of it yet."""
        self._declared = settings.space.dimensions()
        self._frozen: dict[int, tuple[StoredTrial, FrozenTrial]] = {}
        self._notes: defaultdict[int, dict[str, Any]] = defaultdict(dict)
        """Each trial's system attributes."""

    def sampler(self, *arguments: Any) -> Sampler | None:
        """Takes a `Sampler`'s arguments, after its options."""
        return _OwnSampler(self, self.objects.sampler, *arguments) if self.objects.sampler else None

    def pruner(self, *arguments: Any) -> Pruner | None:
        return _OwnPruner(self, self.objects.pruner, *arguments) if self.objects.pruner else None

    def trial_ended(self, trial: Trial, result: TrialResult) -> None:
        self.curves.pop(trial.number, None)
        if result.outcome in (*UNSPENT, Outcome.PAUSED):
            return
        study, ended = self.study(self.trials), self.trial(self.history().trials[trial.number])
        if self.objects.sampler:
            self.objects.sampler.after_trial(study, ended, ended.state, ended.values)
        for callback in self.objects.callbacks:
            callback(study, copy.deepcopy(ended))

    def study(self, trials: Callable[[], list[FrozenTrial]]) -> optuna.Study:
        """A new one for each use, since Optuna's keeps the trials that a sampler has read."""
        name, objectives, objects = self.settings.study.name, self.settings.objectives, self.objects
        return MirrorStudy(
            name, objectives, trials, on_stop=self._stop, sampler=objects.sampler, pruner=objects.pruner
        )

    def trials(self) -> list[FrozenTrial]:
        return [self.trial(each) for _, each in sorted(self.history().trials.items())]

    def trial(self, stored: StoredTrial) -> FrozenTrial:
        if stored.number not in self._frozen or self._frozen[stored.number][0] is not stored:
            self._frozen[stored.number] = stored, frozen(stored, self._declared)
            self._frozen[stored.number][1].system_attrs = self._notes[stored.number]
        return self._frozen[stored.number][1]

    def _stop(self) -> None:
        self.is_stopped = True


class _OwnSampler(Sampler):
    learns = True

    def __init__(self, host: OptunaHost, sampler: BaseSampler, *arguments: Any) -> None:
        super().__init__(Method(name=type(sampler).__name__), *arguments)
        self._host, self._sampler, self._declared = host, sampler, self.space.dimensions()
        self._shown: dict[int, FrozenTrial] = {}
        """By number, the trials that lie in today's space, in its terms."""
        self._begun = -1
        self.is_confined = isinstance(sampler, GridSampler | PartialFixedSampler)

    def is_ready(self) -> bool:
        return True

    def tell(self, trial: Observation) -> None:
        super().tell(trial)
        known = (
            each.member(trial.params[name]) for name, each in self._declared.items() if name in trial.params
        )
        if trial.is_inside and OUTSIDE not in known:
            stored = self._host.history().trials[trial.number]
            dimensions = {**stored.dimensions, **self._declared}
            self._shown[trial.number] = self._host.trial(
                replace(stored, params=dict(trial.params), dimensions=dimensions)
            )

    def propose(
        self, number: int, seed: int, trials: Sequence[Observation], dimensions: Mapping[str, Dimension]
    ) -> Suggest:
        count = len(self._host.history().trials)
        number = min(number, count)  # A draw beside other workers is asked for under a number of its own.
        asking = copy.copy(self._shown.get(number) or self._blank(number, TrialState.RUNNING))
        asking.params, asking.distributions = dict(asking.params), dict(asking.distributions)

        def shown() -> list[FrozenTrial]:
            numbers, own = range(max(len(self._host.history().trials), number + 1)), {number: asking}
            return [own.get(n) or self._shown.get(n) or self._blank(n, TrialState.FAIL) for n in numbers]

        sampler, study = self._sampler, self._host.study(shown)
        if number > self._begun:
            self._begun = number
            sampler.before_trial(study, asking)
        modelled = sampler.infer_relative_search_space(study, asking)
        together = sampler.sample_relative(study, asking, modelled)

        def suggest(name: str, dimension: Dimension) -> Scalar:
            distribution = distribution_of(dimension)
            if name in together and dimension.member(together[name]) is not OUTSIDE:
                given = together[name]
            else:
                given = sampler.sample_independent(study, asking, name, distribution)
            if (value := dimension.fit(given.item() if hasattr(given, "item") else given)) is OUTSIDE:
                problem = f"gave {given!r} for {name}, whose values are {dimension.as_written()}."
                raise InputError(f"sampler: {self.options.name} {problem}")
            asking.params[name], asking.distributions[name] = value, distribution
            return value

        return suggest

    def _blank(self, number: int, state: TrialState) -> FrozenTrial:
        return self._host.trial(StoredTrial(0, number, state))


class _OwnPruner(Pruner):
    hears_all = True

    def __init__(self, host: OptunaHost, pruner: BasePruner, *arguments: Any) -> None:
        super().__init__(Method(name=type(pruner).__name__), *arguments)
        self._host, self._pruner = host, pruner

    def decide(self, trial: Standing) -> Decision:
        running = self._host.trial(self._host.history().latest[trial.origin])
        running.intermediate_values = self._host.curves[running.number]
        running.intermediate_values[trial.epoch] = as_cost(self._host.settings.objective, trial.cost)
        is_pruned = self._pruner.prune(self._host.study(self._host.trials), running)
        return Decision.STOP if is_pruned else Decision.CONTINUE
