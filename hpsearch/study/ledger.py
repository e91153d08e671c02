"""One process's dealings with the study: claiming trials, and recording what becomes of them.

These invariants hold because every change is one transaction under the study's lock:
- Results plus running trials never exceed the budget. A lost or interrupted attempt is neither.
- A trial appears together with its parameters, owner and heartbeat, and ends together with its results.
  Only the parameters that a user's model declares come later, each before the model learns its value.
- Only a RUNNING trial can end, so each result is recorded once, whoever tries and however often.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from optuna.trial import TrialState
from sqlalchemy import Connection

from hpsearch.spec.dimensions import Ask
from hpsearch.spec.settings import Settings
from hpsearch.study import liveness, points, tables
from hpsearch.study.checkpoints import Checkpoints
from hpsearch.study.database import Database
from hpsearch.study.declared import DeclaredSampler
from hpsearch.study.history import AGAIN, UNSPENT, History, Lease, lease_of
from hpsearch.study.judge import Judge
from hpsearch.study.pruning import Pruner
from hpsearch.study.sampling import Sampler, trial_seed
from hpsearch.study.spaces import Spaces
from hpsearch.study.tables import TRIAL_SYSTEM, TRIAL_USER, StoredTrial
from hpsearch.trial import EpochReport, Outcome, Params, Scalar, Trial, TrialResult

MAX_RETRIES = 2
_LONGEST_REASON = 2000
_FURTHEST_AHEAD = 32
_STATES = {
    Outcome.COMPLETED: TrialState.COMPLETE,
    Outcome.EARLY_STOPPED: TrialState.COMPLETE,
    Outcome.PRUNED: TrialState.PRUNED,
    # TPE ignores failed trials, so a diverged one is recorded as pruned.
    Outcome.DIVERGED: TrialState.PRUNED,
    Outcome.RULED_OUT: TrialState.PRUNED,
}


class NoTrial(Enum):
    """Why there is nothing to claim. A running trial that gets lost changes that."""

    BUDGET_SPENT = auto()
    SPACE_EXHAUSTED = auto()


@dataclass
class Attempt:
    """A trial that this process holds."""

    trial: Trial
    id: int
    lease: Lease
    epochs: int
    """The most that it may run."""
    earlier_curve: dict[int, float]
    unsaved: dict[int, float] = field(default_factory=dict)
    last_epoch: int = 0
    best: EpochReport | None = None
    pruner: Pruner | None = None

    @property
    def is_last_chance(self) -> bool:
        return self.lease.losses >= MAX_RETRIES


class Ledger:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        history: History,
        spaces: Spaces,
        checkpoints: Checkpoints,
        first_trials: Sequence[Params],
    ) -> None:
        self._settings, self._database, self._history, self._spaces = settings, database, history, spaces
        self._checkpoints = checkpoints
        self._first_trials = {points.digest(dict(params)): params for params in first_trials}
        self._owner = liveness.new_owner(settings.study.heartbeat_timeout)
        self._sampler = (DeclaredSampler if spaces.is_defined_by_run else Sampler)(
            settings.study, spaces, history
        )
        self._judge = Judge(settings, history)
        self._held: dict[int, Attempt] = {}
        self.suspects_a_death = False
        """Whether, when last tended, another worker had missed heartbeats but was not yet given up."""

    @contextmanager
    def working(self) -> Iterator[None]:
        """Reads the study so far, and keeps the claimed trials' heartbeats going."""

        def beat(connection: Connection) -> None:
            tables.beat(connection, list(self._held), self._database.now(connection))

        # Under the lock, reading a large study would hold up every other worker for seconds.
        self._database.read(self._refresh)
        self._database.read(self._sampler.catch_up)
        with liveness.beating(self._database, self._owner["timeout"], beat):
            yield
        self._checkpoints.sweep(self._history)

    def claim(self) -> Attempt | NoTrial:
        claimed = self._database.write(self._claim)
        if isinstance(claimed, Attempt):
            self._held[claimed.id] = claimed
            self._checkpoints.prepare(claimed.lease)
        return claimed

    def draw(self, attempt: Attempt, ask: Ask) -> Scalar:
        """Draw and store a parameter that the trial's model has just declared."""

        def store(connection: Connection) -> Scalar:
            assert isinstance(self._sampler, DeclaredSampler)
            tables.lock_study(connection, self._history.study_id)
            self._refresh(connection)
            return self._sampler.answer(connection, attempt.trial.number, ask)

        value = self._database.write(store)
        attempt.trial = replace(attempt.trial, params={**attempt.trial.params, ask.name: value})
        return value

    def report(self, attempt: Attempt, report: EpochReport) -> bool:
        """Note an epoch, to be stored by `tend` or `finish`. False means that the trial should be pruned."""
        if not attempt.last_epoch:
            # A trial that goes on from a checkpoint takes over the curve up to there.
            for epoch, value in sorted(attempt.earlier_curve.items()):
                if epoch < report.epoch:
                    self._note(attempt, EpochReport(epoch, value))
        self._note(attempt, report)
        if not report.prunable or attempt.best is None or not math.isfinite(report.value):
            return True
        costs = self._judge.cost(report.value), self._judge.cost(attempt.best.value)
        attempt.pruner = attempt.pruner or self._judge.pruner_for(report.metrics)
        hopeless = attempt.pruner.should_prune(attempt.lease.origin, report.epoch, *costs)
        return not hopeless or report.epoch >= attempt.epochs

    def epochs_before_doubt(self, attempt: Attempt) -> int:
        """How many more epochs the trial runs, as things stand, before a report could have it pruned."""
        if attempt.pruner is None or attempt.best is None:
            return 1
        origin, cost = attempt.lease.origin, self._judge.cost(attempt.best.value)
        for ahead in range(1, _FURTHEST_AHEAD):
            if attempt.pruner.could_prune(origin, attempt.last_epoch + ahead, cost):
                return ahead
        return _FURTHEST_AHEAD

    def finish(self, attempt: Attempt, result: TrialResult, seconds: float) -> bool:
        """False when the trial had been given away, and so the result does not count."""

        def record(connection: Connection) -> None:
            tables.lock_study(connection, self._history.study_id)
            if self._end(connection, attempt.id, attempt.lease, result, seconds):
                tables.add_to_curve(connection, attempt.id, attempt.unsaved)

        self._database.write(record)
        self._held.pop(attempt.id, None)
        self._database.read(self._refresh)
        # Only the owner stores a duration.
        counted = "seconds" in self._history.trials[attempt.trial.number].user
        if counted and result.outcome not in UNSPENT:
            self._checkpoints.discard(attempt.lease)
        return counted

    def tend(self) -> list[str]:
        """Store the epochs noted so far, learn what others did, and release the trials of dead workers.

        Returns a sentence for each trial that was released.
        """
        if self.others_are_running():  # Then there is much to learn, and most of it needs no lock.
            self._database.read(self._refresh)
        released = self._database.write(self._tend)
        for attempt in self._held.values():
            attempt.unsaved = {}
        if released:
            self._database.read(self._refresh)
        return released

    def was_given_away(self, attempt: Attempt) -> bool:
        stored = self._history.trials.get(attempt.trial.number)
        return stored is not None and stored.state.is_finished()

    def budget_is_spent(self) -> bool:
        """Counting the trials that are running, as of the last contact with the database."""
        budget = self._settings.study.budget
        running = sum(lease_of(trial) is not None for trial in self._running())
        return budget is not None and len(self._history.results) + running >= budget

    def others_are_running(self) -> bool:
        return any(lease_of(trial) and trial.id not in self._held for trial in self._running())

    def _running(self) -> list[StoredTrial]:
        return self._history.in_state(TrialState.RUNNING)

    def _note(self, attempt: Attempt, report: EpochReport) -> None:
        attempt.unsaved[report.epoch], attempt.last_epoch = report.value, report.epoch
        best = math.inf if attempt.best is None else self._judge.cost(attempt.best.value)
        if math.isfinite(report.value) and self._judge.cost(report.value) < best:
            attempt.best = report

    def _refresh(self, connection: Connection) -> None:
        self._history.refresh(connection)
        self._judge.catch_up()

    def _claim(self, connection: Connection) -> Attempt | NoTrial:
        history = self._history
        tables.lock_study(connection, history.study_id)
        self._refresh(connection)
        for trial in self._running():
            if trial.id not in self._held and (found := lease_of(trial)) and found.owner == self._owner:
                return self._attempt(trial, found)  # An earlier commit took effect, but its answer was lost.
        if self.budget_is_spent():
            return NoTrial.BUDGET_SPENT
        self._sampler.catch_up(connection)
        number, now = len(history.trials), self._database.now(connection)
        waiting = next(iter(history.in_state(TrialState.WAITING)), None)
        if waiting and tables.move_trial(connection, waiting.id, TrialState.WAITING, TrialState.RUNNING, now):
            trial, lease = self._from_queue(waiting)
        else:
            if not (chosen := self._retry(connection, number) or self._fresh(number)):
                return NoTrial.SPACE_EXHAUSTED
            trial, lease = chosen
            trial.id = tables.insert_trial(connection, history.study_id, number, now)
        new_attributes = {
            key: value for key, value in trial.user.items() if key not in (waiting.user if waiting else ())
        }
        tables.insert_params(connection, trial.id, trial.params, self._spaces.distributions)
        tables.insert_attributes(connection, TRIAL_USER, trial.id, new_attributes)
        tables.insert_attributes(connection, TRIAL_SYSTEM, trial.id, lease.as_attribute())
        tables.start_heartbeat(connection, trial.id, now)
        return self._attempt(trial, lease)

    def _new(self, number: int, params: Params) -> tuple[StoredTrial, Lease]:
        user = {"seed": trial_seed(self._settings.study.seed, number)}
        trial = StoredTrial(0, number, TrialState.RUNNING, dict(params), user=user)
        return trial, Lease(self._owner, self._spaces.digest, origin=number)

    def _from_queue(self, waiting: StoredTrial) -> tuple[StoredTrial, Lease]:
        """A trial that was added with Optuna's `enqueue_trial`."""
        params = self._sampler.at_random(waiting.number, waiting.system.get("fixed_params", {}))
        trial, lease = self._new(waiting.number, params)
        return replace(trial, id=waiting.id, user=trial.user | waiting.user), lease

    def _retry(self, connection: Connection, number: int) -> tuple[StoredTrial, Lease] | None:
        for earlier in self._history.owed.values():
            translation, lease = self._spaces.translate(connection, earlier), lease_of(earlier)
            if translation and translation.exact and lease:
                trial, _ = self._new(number, translation.params)
                trial.user = {"seed": earlier.user["seed"], "retry_of": earlier.number}
                losses = lease.losses + (earlier.user["outcome"] == Outcome.LOST)
                return trial, replace(lease, owner=self._owner, space=self._spaces.digest, losses=losses)
        return None

    def _fresh(self, number: int) -> tuple[StoredTrial, Lease] | None:
        for digest, given in list(self._first_trials.items()):
            if (
                digest not in self._history.requested
                and (params := self._sampler.complete(number, given)) is not None
            ):
                trial, lease = self._new(number, params)
                return trial, replace(lease, requested=digest)
            del self._first_trials[digest]
        params = self._sampler.draw(number)
        return None if params is None else self._new(number, params)

    def _attempt(self, stored: StoredTrial, lease: Lease) -> Attempt:
        config, checkpoint = self._spaces.current.configure(stored.params), self._checkpoints.path(lease)
        seed, epochs = stored.user["seed"], config.epochs or self._settings.training.epochs
        trial = Trial(stored.number, stored.params, seed, checkpoint, config, self._settings.objective)
        curve: dict[int, float] = {}
        earlier: StoredTrial | None = stored
        while earlier and (earlier := self._history.trials.get(earlier.user.get("retry_of", -1))):
            curve = earlier.curve | curve
        return Attempt(trial, stored.id, lease, epochs, curve)

    def _tend(self, connection: Connection) -> list[str]:
        tables.lock_study(connection, self._history.study_id)
        self._refresh(connection)
        for attempt in self._held.values():
            if not self.was_given_away(attempt):
                tables.add_to_curve(connection, attempt.id, attempt.unsaved)
        others = {trial.id: trial for trial in self._running() if trial.id not in self._held}
        self.suspects_a_death = False
        if not others:
            return []
        now, released = self._database.now(connection), []
        for id, last_beat in tables.heartbeats(connection, others).items():
            lease = lease_of(others[id])
            if lease and (why := liveness.why_gone(lease.owner, last_beat, now, self._database)):
                self._end(
                    connection,
                    id,
                    lease,
                    TrialResult(Outcome.LOST, reason=f"Its worker was lost: {why}."),
                    None,
                )
                fate = "will be tried again" if lease.losses < MAX_RETRIES else "is given up"
                released.append(f"Trial {others[id].number} {fate}: {why}.")
            elif lease and liveness.is_overdue(lease.owner, last_beat, now):
                self.suspects_a_death = True
        return released

    def _end(
        self, connection: Connection, id: int, lease: Lease, result: TrialResult, seconds: float | None
    ) -> bool:
        state = _STATES.get(result.outcome, TrialState.FAIL)
        if not tables.move_trial(connection, id, TrialState.RUNNING, state, self._database.now(connection)):
            return False
        if result.value is not None and (result.outcome.is_complete or result.outcome == Outcome.PRUNED):
            tables.insert_values(connection, id, [result.value, *self._judge.other_costs(result.metrics)])
        attributes = {
            "outcome": result.outcome,
            "reason": result.reason and result.reason[:_LONGEST_REASON],
            "best_epoch": result.best_epoch,
            "metrics": {name: value for name, value in result.metrics.items() if math.isfinite(value)}
            or None,
            "seconds": None if seconds is None else round(seconds, 3),
        }
        tables.insert_attributes(connection, TRIAL_USER, id, attributes)
        if result.outcome == Outcome.INTERRUPTED or (
            result.outcome == Outcome.LOST and lease.losses < MAX_RETRIES
        ):
            tables.insert_attributes(connection, TRIAL_SYSTEM, id, {AGAIN: True})
        return True
