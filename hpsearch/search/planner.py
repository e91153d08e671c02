"""Which trial comes next.

In order: a queued one, a retry, a leader from before an edit, a paused one, a requested one, the sampler's.
It keeps the sampler and the pruner told of the study, and writes nothing.
"""

import math
import zlib
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from optuna.trial import TrialState
from sqlalchemy import Connection

from hpsearch.base.objective import COSTS
from hpsearch.base.trial import Outcome, Params, Ranking, Scalar, StopReason
from hpsearch.config.dimensions import OUTSIDE, Ask, is_same
from hpsearch.config.section import digest
from hpsearch.config.settings import Settings
from hpsearch.config.study import PRUNERS, SAMPLERS
from hpsearch.search.bills import bill_of
from hpsearch.search.leaders import Leaders
from hpsearch.search.optuna_objects import OptunaHost
from hpsearch.search.patience import Patience
from hpsearch.search.pruners.base import Pruner, Resume
from hpsearch.search.requests import Requests
from hpsearch.search.samplers.base import Sampler
from hpsearch.search.spending import Spending
from hpsearch.storage.history import ADVANCED, AGAIN, EXCUSED, GIVEN, LEASE, VERSION, History, Lease, lease_of
from hpsearch.storage.observation import Observation
from hpsearch.storage.spaces import Spaces
from hpsearch.storage.sql import StoredTrial
from hpsearch.storage.versions import Versions

_KEPT_BY_A_RETRY = ("seed", "resumed_from", "parent", "rerun_of")
_MOST_RIVALS = 500
_USUAL_EPOCHS = 40
"""What a pruner assumes where nothing says how long a trial is."""


class DrawFirst(Exception):
    """The next trial needs a slow draw, which must not be made under the study's lock."""


class Planner:
    def __init__(
        self,
        settings: Settings,
        history: History,
        spaces: Spaces,
        versions: Versions,
        first: Sequence[Params],
        owner: dict[str, Any],
        host: OptunaHost | None = None,
        earlier: Sequence[Ranking] = (),
        seconds_left: Callable[[], float] = lambda: math.inf,
    ) -> None:
        self._host, self.spending = host, Spending(settings.study, seconds_left)
        self._settings, self._history, self._spaces, self._owner = settings, history, spaces, owner
        self._first = {digest(dict(params)): params for params in first}
        study, objectives = settings.study, len(settings.objectives)
        self._rules = settings.rules()
        self.requests = Requests(self._rules)
        given = (
            spaces.current,
            study.seed,
            objectives,
            spaces.is_defined_by_run,
            self._rules,
            self.spending,
            earlier,
        )
        method: type[Sampler] = SAMPLERS.method(study.sampler.name)
        self.sampler = (host and host.sampler(*given)) or method(study.sampler, *given)
        self.pruner = self._new_pruner()
        self.leaders, self._versions = Leaders(), versions
        self._patience = Patience(objectives)
        self._is_exhausted = False
        self._running: dict[int, Observation] = {}
        self._owed: dict[int, Observation] = {}
        """The attempts that await their retry."""
        self._valued: deque[Observation] = deque(maxlen=_MOST_RIVALS)
        self._drawn: tuple[Params | None, str | None] | None = None
        """What `draw_ahead` found, with the request that it meets."""

    def catch_up(self, connection: Connection) -> None:
        """Take in what the history has gained."""
        news = self._history.news
        while news:
            stored, trial = news[0], self._observe(connection, news[0])
            news.popleft()
            trial = replace(
                trial, expense=self.spending.add(bill_of(stored, self._history, self.spending.unit))
            )
            self.leaders.tell(trial)
            if not trial.is_outdated:
                self.sampler.tell(trial)
                self.pruner.tell(trial)
                if stored.ended and self._settings.study.patience:
                    self._patience.tell(trial, stored.ended)
            self._owed.pop(stored.user.get("retry_of", -1), None)
            self._running.pop(trial.number, None)
            if trial.outcome is None and lease_of(stored):
                self._running[trial.number] = trial
            elif trial.outcome == Outcome.DISCARDED:
                pass  # Not even one that was lost is owed a retry.
            elif stored.system.get(AGAIN) and (trial.is_exact or self._can_begin_anew(trial)):
                self._owed[trial.number] = trial
            elif len(trial.costs) > 1 and not trial.is_outdated:
                self._valued.append(trial)
            self._is_exhausted = self._is_exhausted and trial.outcome is None
        self.spending.running = len(self._running)
        for trial in self.leaders.take_guides():
            self.sampler.tell(trial)

    def stop_reason(self) -> StopReason | None:
        """Why no trial is left, as of the last contact with the database. A lost one can change that."""
        running = self._in_progress()
        if self._retry() or self.leaders.owed():
            return None
        if self.pruner.resume(running, False) or (running and self.pruner.paused):
            return None
        if not self._has_budget():
            return StopReason.BUDGET_SPENT
        if not self.spending.has_budget():
            return StopReason.COST_SPENT
        if not self.spending.has_time():
            return StopReason.OUT_OF_TIME
        if not self._has_patience() and not self.next_queued():
            return StopReason.NO_GAIN
        return StopReason.SPACE_EXHAUSTED if self._is_exhausted else None

    def next_queued(self) -> StoredTrial | None:
        """A trial that was added with Optuna's `enqueue_trial`."""
        waiting = self._history.in_state(TrialState.WAITING) if self._can_afford() else ()
        return next((t for t in waiting if self.requests.admit(t.number, t.system.get(GIVEN, {}))), None)

    def from_queue(self, waiting: StoredTrial) -> StoredTrial:
        params = self.sampler.ask(waiting.number, waiting.system.get(GIVEN, {}), repeat=True)
        trial = self._new(waiting.number, params or {})
        return replace(
            trial, id=waiting.id, user=trial.user | waiting.user, system=waiting.system | trial.system
        )

    def draw_ahead(self, is_contested: bool) -> None:
        """Ask a sampler that learns, which is slow, for the trial that will probably be wanted."""
        self._drawn = None
        is_wanted = (
            not self.next_queued() and not (self._retry() or self.leaders.owed()) and self._can_start()
        )
        if is_wanted and self._is_slow() and not self.pruner.resume(self._in_progress(), True):
            # Processes that draw for one number at one time would draw the same.
            own = zlib.crc32(self._owner["token"].encode()) << 32 if is_contested else 0
            self._drawn = self._draw(own + len(self._history.trials))

    def next_trial(self) -> StoredTrial | None:
        """Hold the study's lock. Raises `DrawFirst`."""
        number, can_start = len(self._history.trials), self._can_start()
        if earlier := self._retry():
            return self._retried(number, earlier)
        for leader in self.leaders.owed():
            return self._anew(number, leader, {"rerun_of": leader.number})
        resume = self.pruner.resume(self._in_progress(), can_start)
        if can_start and not resume:
            params, request = self._still_good() or self._draw(number)
            if params is not None:
                trial = self._new(number, params, requested=request)
                if request and self._spaces.is_defined_by_run:
                    trial.system[GIVEN] = self._first[request]
                return trial
            self._is_exhausted, resume = True, self.pruner.resume(self._in_progress(), False)
        return self._resumed(number, resume) if resume else None

    def suggest(self, trial: StoredTrial, ask: Ask) -> Scalar:
        given = trial.system.get(GIVEN, {})
        if ask.name in given and (lease := lease_of(trial)) and lease.requested:
            # Only now is it known whether the value fits.
            given = {ask.name: ask.dimension.fit(given[ask.name])}
            is_a_repeat = "rerun_of" in trial.user or "retry_of" in trial.user
            if not (is_a_repeat or self.sampler.is_untried({**trial.params, **given})):
                given = {}  # Moved into range, two first guesses can be the same.
        return self.sampler.suggest(trial.number, trial.params, ask.name, ask.dimension, given)

    def unmet(self, trial: StoredTrial) -> list[str]:
        """The names in a define-by-run trial's `start_with` entry that it lacked, or had other values for."""
        given = trial.system.get(GIVEN, {})
        is_written = any(
            entry.keys() <= given.keys() and entry.items() <= given.items()
            for entry in self._settings.study.start_with
        )
        return [
            name for name in given if is_written and not is_same(given[name], trial.params.get(name, OUTSIDE))
        ]

    def pruner_for(self, metrics: Mapping[str, float]) -> Pruner:
        """Where size or speed is an objective, a trial is hopeless only beside those no larger or slower."""
        others = self._settings.objectives[1:]
        if (
            not others
            or self.pruner.pauses
            or not all(each in COSTS and type(each) is str for each in others)
        ):
            return self.pruner
        costs = [metrics.get(name, math.inf) for name in others]
        pruner = self._new_pruner()
        for trial in self._valued:
            if all(its <= ours for its, ours in zip(trial.costs[1:], costs, strict=True)):
                pruner.tell(trial)
        return pruner

    def unfinished(self) -> int:
        """How many trials have spent their budget, and are yet to be trained on."""
        resumed = [*self._running.values(), *self._owed.values()]
        return self.pruner.unfinished() + sum(trial.resumed_from is not None for trial in resumed)

    def checkpoints(self) -> list[int]:
        """The trials whose checkpoints may yet be needed."""
        return [*self._running, *self._owed, *self.pruner.checkpoints()]

    def _observe(self, connection: Connection, stored: StoredTrial) -> Observation:
        trial = self._spaces.observe(connection, stored, self._settings.objectives)
        if self._rules.refusal(trial.params):
            trial = replace(trial, is_inside=False, is_exact=False)
        if trial.outcome == Outcome.DISCARDED:
            trial = replace(trial, costs=(), curve={})
        elif trial.outcome == Outcome.STOPPED:
            trial = replace(trial, outcome=Outcome.PRUNED if trial.costs else Outcome.TIMED_OUT)
        elif EXCUSED in stored.system:
            trial = replace(trial, outcome=Outcome.INTERRUPTED)
        if trial.is_outdated:
            return replace(trial, version=self._versions.group_of(connection, stored))
        return replace(trial, epochs=self._settings.epochs)

    def _can_begin_anew(self, trial: Observation) -> bool:
        """After an edit, an unfinished trial is still owed a try, though not from its old checkpoint."""
        is_part = trial.resumed_from is not None or (trial.is_outdated and trial.rerun_of is not None)
        return trial.is_inside and not is_part

    def _new_pruner(self) -> Pruner:
        study, epochs = self._settings.study, self._settings.epochs or _USUAL_EPOCHS
        method: type[Pruner] = PRUNERS.method(study.pruner.name)
        given = self._spaces.current, epochs, study.seed, self.spending
        return (self._host and self._host.pruner(*given)) or method(study.pruner, *given)

    def _has_budget(self) -> bool:
        running = sum(not trial.is_outside_budget for trial in self._running.values())
        return self._history.spent + running < (self._settings.study.budget or math.inf)

    def _retry(self) -> Observation | None:
        return next((t for t in self._owed.values() if t.is_outside_budget or self._has_budget()), None)

    def _in_progress(self) -> list[Observation]:
        return [trial for trial in self._running.values() if not trial.is_outdated]

    def _can_start(self) -> bool:
        return self._can_afford() and self._has_patience()

    def _can_afford(self) -> bool:
        return self._has_budget() and self.spending.has_budget() and self.spending.has_time()

    def _has_patience(self) -> bool:
        """It holds back neither a requested trial nor the rest of a population, which has no results yet."""
        if self._patience.results_without_gain() < (self._settings.study.patience or math.inf):
            return True
        is_requested = not self._history.requested.issuperset(self._first)
        return is_requested or (self._history.best is None and self.pruner.unfinished() > 0)

    def _is_slow(self) -> bool:
        return self.sampler.learns and self.sampler.is_ready() and bool(self._spaces.distributions)

    def _still_good(self) -> tuple[Params, str | None] | None:
        """What was drawn ahead, unless another process has taken it since. None to draw here and now."""
        if self._drawn:
            params, request = self._drawn
            if params is None:  # That none is left must be known for sure.
                return None
            is_free = self.sampler.is_untried(params) or (request and self._spaces.is_defined_by_run)
            if is_free and request not in self._history.requested:
                return params, request
        if self._is_slow():
            raise DrawFirst
        return None

    def _draw(self, number: int) -> tuple[Params | None, str | None]:
        for key, given in list(self._first.items()):
            is_due = key not in self._history.requested and self.requests.admit(key, given)
            if is_due and (params := self.sampler.ask(number, given)) is not None:
                return params, key
            del self._first[key]
        return self.sampler.ask(number), None

    def _new(self, number: int, params: Params, origin: int | None = None, **lease: Any) -> StoredTrial:
        [state] = np.random.SeedSequence([self._settings.study.seed, number, 1]).generate_state(1)
        seed, origin = int(state) % 2**31, number if origin is None else origin
        system: dict[str, Any] = {LEASE: asdict(Lease(self._owner, self._spaces.digest, origin, **lease))}
        system[VERSION] = self._versions.current
        return StoredTrial(0, number, TrialState.RUNNING, dict(params), user={"seed": seed}, system=system)

    def _anew(self, number: int, earlier: Observation, attributes: dict[str, Any]) -> StoredTrial:
        """With the earlier trial's values and seed, as far as today's code and space take them."""
        given = {**self._history.trials[earlier.number].system.get(GIVEN, {}), **earlier.params}
        params = self.sampler.ask(number, given, repeat=True) or {}
        trial = self._new(number, params, requested=f"as trial {earlier.number}")
        trial.user |= {"seed": self._history.trials[earlier.number].user["seed"]} | attributes
        if self._spaces.is_defined_by_run:
            trial.system[GIVEN] = given
        return trial

    def _retried(self, number: int, earlier: Observation) -> StoredTrial:
        stored = self._history.trials[earlier.number]
        lease = lease_of(stored)
        assert lease is not None
        kept = {key: stored.user[key] for key in _KEPT_BY_A_RETRY if key in stored.user}
        kept["retry_of"] = earlier.number
        if not earlier.is_exact:
            return self._anew(number, earlier, kept)
        losses = (0 if ADVANCED in stored.system else lease.losses) + (earlier.outcome == Outcome.LOST)
        trial = self._new(number, earlier.params, earlier.origin, losses=losses, requested=lease.requested)
        trial.user, trial.dimensions = trial.user | kept, dict(earlier.dimensions)
        trial.system |= {key: value for key, value in stored.system.items() if key == GIVEN}
        return trial

    def _resumed(self, number: int, resume: Resume) -> StoredTrial:
        source = resume.parent or self.pruner.paused[resume.paused]
        params = self._rules.changed_within(source.params, resume.params or source.params)
        trial = self._new(number, params, None if resume.parent else source.origin)
        seed = self._history.trials[source.number].user["seed"]
        trial.user |= {"seed": seed, "resumed_from": resume.paused, "parent": source.number}
        trial.dimensions = dict(source.dimensions)
        return trial
