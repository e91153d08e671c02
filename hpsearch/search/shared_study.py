"""A study that this process has joined: it asks for trials, and tells what becomes of them.

These invariants hold because every change is one transaction under the study's lock:
- Results plus running trials never exceed the budget. A lost, interrupted or resumed attempt is neither,
  nor is the rerun of a leader after an edit.
- A trial appears together with its parameters, owner and heartbeat, and ends together with its results.
  Only define-by-run parameters come later: at once where another trial might take the same, and otherwise
  with the trial's next report, sync or result.
- Only a RUNNING trial can end, so each result is recorded once, whoever tries and however often.

A sampler's model is fitted outside the lock. Under it, the draw is only checked against those of others.
"""

import math
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count

from optuna.trial import TrialState
from sqlalchemy import Connection

from hpsearch.base.trial import UNSPENT, EpochReport, Outcome, Params, Scalar, Trial, TrialResult
from hpsearch.config.dimensions import Ask
from hpsearch.config.program import Program
from hpsearch.config.settings import Settings
from hpsearch.search.attempt import Attempt
from hpsearch.search.ending import Ending
from hpsearch.search.lost import find_losses
from hpsearch.search.optuna_objects import OptunaHost, OptunaObjects
from hpsearch.search.planner import DrawFirst, Planner
from hpsearch.storage import liveness, sql
from hpsearch.storage.checkpoints import folders_for
from hpsearch.storage.database import Database, T
from hpsearch.storage.distributions import distribution_of
from hpsearch.storage.export_lock import ExportLock
from hpsearch.storage.history import AGAIN, EXCUSED, LEASE, History, lease_of
from hpsearch.storage.identity import Identity
from hpsearch.storage.orders import Orders, ends_before_this_run, read_orders
from hpsearch.storage.owner import new_owner
from hpsearch.storage.spaces import Spaces
from hpsearch.storage.sql import TRIAL_SYSTEM, TRIAL_USER, StoredTrial
from hpsearch.storage.versions import Versions
from hpsearch.storage.view import StudyView


class SharedStudy(StudyView):
    def __init__(
        self,
        database: Database,
        identity: Identity,
        spaces: Spaces,
        versions: Versions,
        settings: Settings,
        first: Sequence[Params],
        program: Program,
    ) -> None:
        super().__init__(database, identity, spaces, versions, settings.is_validated)
        self.program, self._first = program, first
        self._timeout = settings.study.heartbeat_timeout
        database.longest_gap = self._timeout / 3
        self.settings, self.constraints = settings, settings.study.constraints
        self.total = spaces.planned_trials(settings.study.budget, settings.rules())
        self._owner = new_owner(self._timeout) | {"ends": ends_before_this_run(self.orders)}
        self._host: OptunaHost | None = None
        self.seconds_left: Callable[[], float] = lambda: math.inf
        """Until running trials are stopped."""
        self._rankings = identity.warm_start.rankings
        self.planner = self._new_planner()
        self.attempts: dict[int, Attempt] = {}
        """By number, the trials that this process runs."""
        self.suspects_a_death = False
        """Whether, at the last `sync`, another worker had missed heartbeats but was not yet given up."""
        self.claim_export = ExportLock(database, identity.id, self._timeout, str(settings.output)).claim
        self.checkpoints = folders_for(settings, identity.uid)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Reads the study so far, and keeps our trials' heartbeats going."""

        def beat(connection: Connection) -> None:
            ids = [attempt.id for attempt in list(self.attempts.values())]
            sql.beat(connection, ids, self.database.now(connection))

        # Under the lock, reading a large study would hold up every other worker for seconds.
        self.database.read(self._refresh)
        with liveness.beating(self.database, self._timeout, beat):
            yield
        self.checkpoints.sweep(self.history, self.planner.checkpoints())

    def host(self, objects: OptunaObjects) -> OptunaHost:
        """Search with these, in place of the settings' methods. The result must listen to the search."""
        self._host = OptunaHost(objects, self.settings, lambda: self.history)
        self._read_again()
        return self._host

    def adopt(self, program: Program) -> None:
        """Go on with the program as it has been edited. Trials that are running finish as outdated ones."""

        def store(connection: Connection) -> Versions:
            sql.lock_study(connection, self.history.study_id)
            versions = Versions(connection, self.history.study_id, self.spaces, program.version)
            versions.store(connection, program.as_stored())
            return versions

        for attempt in self.attempts.values():
            attempt.pruner = attempt.pruner or self.planner.pruner
        self.program, self.versions = program, self.database.write(store)
        self._read_again()

    def excuse(self, numbers: Collection[int]) -> None:
        """These failures spend no budget, and the next run tries them again."""

        def mark(connection: Connection) -> None:
            sql.lock_study(connection, self.history.study_id)
            for trial in sql.read_trials(connection, [self.history.trials[each].id for each in numbers]):
                marks = _without({AGAIN: True, EXCUSED: True}, trial.system)
                sql.insert_attributes(connection, TRIAL_SYSTEM, trial.id, marks)

        self.database.write(mark)
        self._read_again()

    def is_second_chance(self, attempt: Attempt) -> bool:
        """Whether it repeats a failure that was excused."""
        earlier = self.history.trials.get(self.history.trials[attempt.trial.number].user.get("retry_of", -1))
        return earlier is not None and EXCUSED in earlier.system

    def ask(self) -> Attempt | None:
        """The next trial, if there is one now."""
        for tries in count():
            with self.database.clock_stopped():
                self.planner.draw_ahead(is_contested=tries > 1 or bool(self.run_by_others()))
            with suppress(DrawFirst):
                stored = self.database.write(self._start)
                break
        if stored is None:
            return None
        self._learn(stored)
        space, trials = self.spaces.current, self.history.trials
        checkpoint, config = self.checkpoints.prepare(stored, self.history), space.configure(stored.params)
        trial = Trial(
            stored.number, stored.params, stored.user["seed"], checkpoint, config, self.settings.objective
        )
        if parent := trials.get(stored.user.get("parent", -1)):
            lineage = () if self.checkpoints.has_progress(checkpoint) else self.lineage(trial.number)
            trial = replace(trial, lineage=lineage, seconds_before=parent.user.get("seconds", 0))
        if "retry_of" in stored.user:
            trial = replace(trial, last_known_step=max(self.history.curve_before(stored), default=-1))
        return self._begin(trial)

    def take_over(self, trial: Trial, seconds: float) -> Attempt | None:
        """Make ours a trial that has run for so long under a process that is gone, unless it has ended."""
        stored = self.history.trials.get(trial.number)
        if not (
            stored
            and stored.state == TrialState.RUNNING
            and stored.user.get("seed") == trial.seed
            and trial.checkpoint
            and trial.checkpoint.parent == self.checkpoints.folder(stored)
        ):
            return None
        lease = {LEASE: stored.system[LEASE] | {"owner": self._owner}}

        def store(connection: Connection) -> None:
            sql.lock_study(connection, self.history.study_id)
            sql.replace_attributes(connection, TRIAL_SYSTEM, stored.id, lease)
            sql.beat(connection, [stored.id], self.database.now(connection))

        self.database.write(store)
        stored.system |= lease
        attempt = self._begin(replace(trial, params=stored.params))
        attempt.reported_at, attempt.started = attempt.started, attempt.started - seconds
        return attempt

    def _begin(self, trial: Trial) -> Attempt:
        stored = self.history.trials[trial.number]
        lease, parent = lease_of(stored), self.history.trials.get(stored.user.get("parent", -1))
        assert lease is not None
        self.attempts[trial.number] = Attempt(
            trial,
            stored.id,
            lease,
            epochs=self.settings.last_epoch(stored.params),
            earlier_curve=self.history.curve_before(stored),
            keeps_best_epoch=self.program.keeps_best_epoch,
            resumed_at=max(parent.curve, default=0) if parent else 0,
            started=self.database.clock(),
        )
        return self.attempts[trial.number]

    def suggest(self, attempt: Attempt, ask: Ask, *, at_once: bool = False) -> Scalar:
        """Draw a parameter that the trial has just defined. `at_once` is for one that may outlive us."""
        trial = self.history.trials[attempt.trial.number]
        if ask.name in trial.params:
            return trial.params[ask.name]
        if self.was_given_away(attempt):  # It is about to be killed.
            return ask.dimension.at_quantile(0.5)
        ask = replace(ask, dimension=self.planner.sampler.as_known(ask.name, ask.dimension))
        with self.database.clock_stopped():
            params = trial.params | {ask.name: self.planner.suggest(trial, ask)}
        grown = replace(trial, params=params, dimensions=trial.dimensions | {ask.name: ask.dimension})

        def store(connection: Connection) -> None:
            self._lock(connection)
            stored = sql.param_names(connection, trial.id)
            # It is stored if an earlier commit took effect, but its answer was lost.
            if ask.name not in stored and not self.was_given_away(attempt):
                if not self.planner.sampler.is_untried(params):
                    params[ask.name] = self.planner.suggest(trial, ask)
                self._insert_params(connection, grown, stored)

        dimensions = self.spaces.dimensions | grown.dimensions
        is_urgent = at_once or self.planner.sampler.could_collide(params, dimensions)
        if is_urgent:
            self.database.write(store)
        if not self.was_given_away(attempt):
            self._learn(grown)
        attempt.trial, attempt.unsaved_params = replace(attempt.trial, params=params), not is_urgent
        return params[ask.name]

    def report(self, attempt: Attempt, report: EpochReport) -> None:
        """Note an epoch, to be stored by `sync` or `tell`, and let the pruner decide on it."""
        # It may save a checkpoint next, which only these parameters can go on from.
        if attempt.unsaved_params:
            self._save_all(self._save)
        attempt.note(report, self.database.clock())
        is_comparable = report.prunable and math.isfinite(report.value) and report.epoch > attempt.resumed_at
        if is_comparable or self.planner.pruner.hears_all:
            attempt.decide(report, attempt.pruner or self.planner.pruner_for(report.metrics))

    def tell(self, attempt: Attempt, result: TrialResult) -> bool:
        """False when the trial had been given away, and so the result does not count."""
        seconds = round(attempt.trial.seconds_before + self.database.clock() - attempt.started, 3)
        trial = self.history.trials[attempt.trial.number]
        ending = Ending(trial, result, attempt.has_advanced, attempt.lease.losses, seconds)

        def record(connection: Connection) -> None:
            sql.lock_study(connection, self.history.study_id)
            if ending.store(connection, self.objectives, self.database.now(connection)):
                self._save_one(connection, attempt)

        self.database.write(record)
        self.database.read(self._refresh)
        stored = self.history.trials[attempt.trial.number]
        del self.attempts[stored.number]
        if result.outcome.is_complete and (names := self.planner.unmet(stored)):
            self.database.notice(
                f"Warning: trial {stored.number} could not take {', '.join(names)} from study.start_with. "
                "It has no such parameter, or the value is outside its range."
            )
        # Only the owner stores a duration.
        return "seconds" in stored.user

    def clean_up(self, attempt: Attempt, outcome: Outcome) -> None:
        """After `tell`, remove the folders that no trial will go on from."""
        if self.planner.pruner.pauses:
            self.checkpoints.sweep(self.history, self.planner.checkpoints())
        elif outcome not in UNSPENT:
            trial = self.history.trials[attempt.trial.number]
            self.checkpoints.release(trial, self.history, self.planner.checkpoints())

    def sync(self) -> list[str]:
        """Store the epochs noted so far, learn what others did, and release the trials of dead workers.

        Returns a sentence for each trial that was released.
        """
        if self.run_by_others():  # Then there is much to learn, and most of it needs no lock.
            self.database.read(self._refresh)
        released, orders = self._save_all(self._sync)
        self.heed_orders(orders)
        if released:
            self.database.read(self._refresh)
        return released

    @property
    def is_told_to_end(self) -> bool:
        """Whether `hpsearch stop` has come since this process joined, or a callback's `study.stop()`."""
        return bool(self.orders.ends > self._owner["ends"] or (self._host and self._host.is_stopped))

    def has_peers_running(self) -> bool:
        """Once told to end, it does not count the workers that joined later, since they go on."""
        ends = (lease.owner.get("ends", 0) for lease in map(lease_of, self.run_by_others().values()) if lease)
        return any(not self.is_told_to_end or each < self.orders.ends for each in ends)

    def was_given_away(self, attempt: Attempt) -> bool:
        return self.history.trials[attempt.trial.number].state.is_finished()

    def run_by_others(self) -> dict[int, StoredTrial]:
        """By id, as of the last contact with the database."""
        running = self.history.in_state(TrialState.RUNNING)
        return {trial.id: trial for trial in running if trial.number not in self.attempts and lease_of(trial)}

    def _refresh(self, connection: Connection) -> None:
        # A define-by-run trial gains parameters while its state stays the same.
        self.history.refresh(connection, self.run_by_others() if self.is_defined_by_run else ())
        self.planner.catch_up(connection)

    def _read_again(self) -> None:
        """For when trials that have ended come to count differently."""
        self.history = History(self.history.study_id, self.objectives, self.versions.is_outdated)
        self.planner = self._new_planner()
        self.database.read(self._refresh)

    def _new_planner(self) -> Planner:
        study = self.settings, self.history, self.spaces, self.versions
        return Planner(
            *study, self._first, self._owner, self._host, self._rankings, lambda: self.seconds_left()
        )

    def _after_discards(self) -> None:
        if any(attempt.unsaved_params for attempt in self.attempts.values()):
            self._save_all(self._save)
        self._read_again()
        for number, attempt in self.attempts.items():
            if attempt.pruner and attempt.best and not self.history.trials[number].is_outdated:
                attempt.pruner = self.planner.pruner_for(attempt.best.metrics)

    def _learn(self, own: StoredTrial) -> None:
        """Of a trial of ours, without reading it back."""
        self.history.add([own])
        self.database.read(self.planner.catch_up)

    def _lock(self, connection: Connection) -> None:
        sql.lock_study(connection, self.history.study_id)
        self._refresh(connection)

    def _start(self, connection: Connection) -> StoredTrial | None:
        self._lock(connection)
        for trial in self.run_by_others().values():
            if (lease := lease_of(trial)) and lease.owner == self._owner:
                return trial  # An earlier commit took effect, but its answer was lost.
        if read_orders(connection, self.history.study_id) != self.orders:
            return None  # The search may have been stopped, or a trial discarded. The next sync tells.
        now, waiting = self.database.now(connection), self.planner.next_queued()
        if waiting and sql.move_trial(connection, waiting.id, TrialState.WAITING, TrialState.RUNNING, now):
            trial = self.planner.from_queue(waiting)
        elif chosen := self.planner.next_trial():
            trial = replace(
                chosen, id=sql.insert_trial(connection, self.history.study_id, chosen.number, now)
            )
        else:
            return None
        queued = self.history.trials.get(trial.number, StoredTrial(0, 0, TrialState.WAITING))
        self._insert_params(connection, trial)
        sql.insert_attributes(connection, TRIAL_USER, trial.id, _without(trial.user, queued.user))
        sql.insert_attributes(connection, TRIAL_SYSTEM, trial.id, _without(trial.system, queued.system))
        sql.start_heartbeat(connection, trial.id, now)
        return trial

    def _insert_params(self, connection: Connection, trial: StoredTrial, stored: Container[str] = ()) -> None:
        params, known = _without(trial.params, stored), self.spaces.distributions
        distributions = {name: known.get(name) or distribution_of(trial.dimensions[name]) for name in params}
        sql.insert_params(connection, trial.id, params, distributions)

    def _save_all(self, work: Callable[[Connection], T]) -> T:
        """Run a transaction that calls `_save`."""
        result = self.database.write(work)
        for attempt in self.attempts.values():
            attempt.unsaved, attempt.unsaved_params = {}, False
        return result

    def _save(self, connection: Connection) -> None:
        self._lock(connection)
        for attempt in self.attempts.values():
            if not self.was_given_away(attempt):
                self._save_one(connection, attempt)

    def _save_one(self, connection: Connection, attempt: Attempt) -> None:
        sql.add_to_curve(connection, attempt.id, attempt.unsaved)
        if attempt.unsaved_params:
            trial = self.history.trials[attempt.trial.number]
            self._insert_params(connection, trial, sql.param_names(connection, trial.id))

    def _sync(self, connection: Connection) -> tuple[list[str], Orders]:
        self._save(connection)
        return self._release_lost(connection), read_orders(connection, self.history.study_id)

    def _release_lost(self, connection: Connection) -> list[str]:
        losses, self.suspects_a_death = find_losses(
            connection, self.database, self.run_by_others(), self.history, self.checkpoints
        )
        for ending, _ in losses:
            ending.store(connection, self.objectives, self.database.now(connection))
        return list(map(str, losses))


def _without(attributes: Mapping[str, object], stored: Container[str]) -> dict[str, object]:
    return {key: value for key, value in attributes.items() if key not in stored}
