"""The search loop: claims trials from the study, runs them on an executor, and records what happens."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from enum import StrEnum

from hpsearch.errors import HpsearchError, RunError
from hpsearch.listener import Listener
from hpsearch.spec.dimensions import Ask
from hpsearch.study.database import HURRIED_PATIENCE, OUTAGE_PATIENCE, Unavailable
from hpsearch.study.history import UNSPENT, record_of
from hpsearch.study.ledger import Attempt, NoTrial
from hpsearch.study.outcomes import Stop, final_result
from hpsearch.study.shared import SharedStudy
from hpsearch.trainables.context import TrainerFactory
from hpsearch.trial import EpochReport, Outcome, TrialResult
from hpsearch.workers.base import Crashed, Event, Executor, Finished, Reported
from hpsearch.workers.interruption import Interruption

GRACE_SECONDS = 3.0
"""How much longer than its last epoch a trial whose time is up has to reach the end of this one."""
TEND_SECONDS = 1.0
_POLL_SECONDS = 0.1
_OVERTIME_PATIENCE = 90.0


class Ending(StrEnum):
    BUDGET_SPENT = "budget_spent"
    SPACE_EXHAUSTED = "space_exhausted"
    OUT_OF_TIME = "out_of_time"


@dataclass(frozen=True)
class SearchSummary:
    ending: Ending
    trials_run: int
    """The results that this process recorded."""


def search(
    study: SharedStudy,
    executor: Executor,
    trainer: TrainerFactory,
    *,
    listeners: Sequence[Listener] = (),
    seconds_left: Callable[[], float] | None = None,
    wait_for_others: bool,
) -> SearchSummary:
    """Run trials until the budget, the space or the time is used up.

    Once `seconds_left()` reaches 0 no trial starts, and running ones end with their best epoch so far.
    With `wait_for_others` this also waits for other processes' trials, and takes over those that get lost.
    However it ends, no trial of ours stays RUNNING. Ctrl-C and SIGTERM come out as KeyboardInterrupt.
    """
    with Interruption() as interruption:
        loop = _Search(study, executor, listeners, seconds_left or (lambda: math.inf), interruption)
        try:
            summary = loop.run(trainer, wait_for_others)
        except Unavailable:
            if not interruption.requested:
                raise
    if interruption.requested:
        raise KeyboardInterrupt
    return summary


@dataclass
class _Running:
    attempt: Attempt
    started: float
    stop: Stop | None = None
    kill_at: float = math.inf
    epoch_seconds: float = 0.0
    """How long its last epoch took."""
    reported_at: float | None = None


class _Search:
    def __init__(
        self,
        study: SharedStudy,
        executor: Executor,
        listeners: Sequence[Listener],
        seconds_left: Callable[[], float],
        interruption: Interruption,
    ) -> None:
        self._study, self._ledger, self._settings = study, study.ledger, study.settings.study
        self._executor, self._listeners = executor, listeners
        self._seconds_left, self._interruption = seconds_left, interruption
        self._running: dict[int, _Running] = {}
        self._no_trial: NoTrial | None = None
        """The study's last answer, while it stands."""
        self._out_of_time = False
        self._failures: list[str] = []
        self._trials_run = 0
        self._shown = -1
        self._tend_at = 0.0
        self._stalled = 0.0

    def run(self, trainer: TrainerFactory, wait_for_others: bool) -> SearchSummary:
        with self._in_charge_of_database(), self._ledger.working():
            try:
                self._executor.load(trainer)
                while (ending := self._step(wait_for_others)) is None:
                    for event in self._executor.poll(_POLL_SECONDS):
                        self._handle(event)
            finally:
                self._abandon()
        if self._failures and self._study.history.best is None:
            raise RunError(f"No trial has completed. The last one to fail was {self._failures[-1]}")
        return SearchSummary(ending, self._trials_run)

    def _step(self, wait_for_others: bool) -> Ending | None:
        if self._interruption.requested:
            raise KeyboardInterrupt
        if len(self._failures) >= self._settings.max_consecutive_failures:
            raise RunError(f"{len(self._failures)} trials in a row failed. The last was {self._failures[-1]}")
        self._out_of_time = self._out_of_time or self._seconds_left() <= 0
        self._enforce_limits()
        if time.monotonic() >= self._tend_at:
            self._tend()
        while not self._out_of_time and not self._no_trial and self._executor.has_idle_worker():
            self._start_one()
        self._show_progress()
        if self._running:
            return None
        if not wait_for_others and self._ledger.budget_is_spent() and self._ledger.others_are_running():
            # Before leaving the last trials to other workers, make sure that those are alive.
            self._tend()
        # Asked of the history too, so that a finished study need not wait for a worker to start.
        no_trial = NoTrial.BUDGET_SPENT if self._ledger.budget_is_spent() else self._no_trial
        waits = wait_for_others or self._ledger.suspects_a_death
        if no_trial and not (waits and self._ledger.others_are_running()):
            return Ending[no_trial.name]
        return Ending.OUT_OF_TIME if self._out_of_time else None

    def _start_one(self) -> None:
        with self._clock_stopped():
            claimed = self._ledger.claim()
        if isinstance(claimed, NoTrial):
            self._no_trial = claimed
            return
        self._running[claimed.trial.number] = _Running(claimed, self._clock())
        self._executor.start(claimed.trial)
        for listener in self._listeners:
            listener.trial_started(claimed.trial)

    def _handle(self, event: Event) -> None:
        running = self._running[event.number]
        attempt = running.attempt
        match event:
            case Reported(number, Ask() as ask):
                with self._clock_stopped():
                    self._executor.answer(number, self._ledger.draw(attempt, ask))
            case Reported(number, EpochReport() as report):
                if not self._ledger.report(attempt, report):
                    running.stop = running.stop or Stop.PRUNED
                now = self._clock()
                running.epoch_seconds, running.reported_at = (
                    now - (running.reported_at or running.started),
                    now,
                )
                if running.epoch_seconds > max(GRACE_SECONDS, self._seconds_left()):
                    # Killed in the middle of its next epoch, it would lose its weights.
                    running.stop, self._out_of_time = running.stop or Stop.STUDY_TIME, True
                self._executor.answer(
                    number, 0 if running.stop else self._ledger.epochs_before_doubt(attempt)
                )
                for listener in self._listeners:
                    listener.epoch_ended(attempt.trial, report)
            case Finished(_, result):
                self._end(running, result)
            case Crashed(_, reason, from_outside):
                retried = from_outside and not attempt.is_last_chance
                self._end(running, TrialResult(Outcome.LOST if retried else Outcome.FAILED, reason=reason))

    def _enforce_limits(self) -> None:
        now, limit = self._clock(), self._settings.trial_timeout or math.inf
        for number, running in list(self._running.items()):
            if running.kill_at == math.inf and (self._out_of_time or now - running.started > limit):
                running.stop = running.stop or (Stop.STUDY_TIME if self._out_of_time else Stop.TRIAL_TIME)
                running.kill_at = now + min(GRACE_SECONDS + running.epoch_seconds, limit)
            elif now > running.kill_at:
                self._executor.kill(number)
                self._end(running, None)

    def _tend(self) -> None:
        with self._clock_stopped():
            released = self._ledger.tend()
        self._tend_at, self._no_trial = time.monotonic() + TEND_SECONDS, None
        for text in released:
            self._notice(text)
        for number, running in list(self._running.items()):
            if self._ledger.was_given_away(running.attempt):
                self._executor.kill(number)
                self._end(running, TrialResult(Outcome.LOST))

    def _end(self, running: _Running, returned: TrialResult | None) -> None:
        trial = running.attempt.trial
        result = final_result(running.attempt, returned, running.stop, self._settings)
        seconds = self._clock() - running.started
        with self._clock_stopped():
            counted = self._ledger.finish(running.attempt, result, seconds)
        del self._running[trial.number]
        self._no_trial = None
        if not counted:
            result = replace(result, outcome=Outcome.LOST, reason="It was given to another worker.")
            self._notice(f"Trial {trial.number} was given to another worker while this one was silent.")
        elif result.outcome not in UNSPENT:
            self._trials_run += 1
            self._count_failure(trial.number, result)
        for listener in self._listeners:
            listener.trial_ended(trial, result)

    def _count_failure(self, number: int, result: TrialResult) -> None:
        # Where some trials finish in time, a slow one is part of the search and not a fault.
        all_slow = result.outcome == Outcome.TIMED_OUT and self._study.history.best is None
        if result.outcome == Outcome.FAILED or all_slow:
            self._failures.append(f"trial {number}: {result.reason}")
        elif result.outcome != Outcome.TIMED_OUT:
            self._failures.clear()

    def _abandon(self) -> None:
        result = TrialResult(Outcome.INTERRUPTED, reason="The search was stopped.")
        for number in self._running:
            self._executor.kill(number)
        with suppress(HpsearchError), self._study.database.hurrying():
            for running in list(self._running.values()):
                self._end(running, result)
        for running in self._running.values():
            for listener in self._listeners:
                listener.trial_ended(running.attempt.trial, result)

    def _show_progress(self) -> None:
        history, total = self._study.history, self._study.total
        if (done := len(history.results)) != self._shown:
            self._shown = done
            best = record_of(history.best) if history.best else None
            for listener in self._listeners:
                listener.progress(done, total and max(total, done), best)

    def _notice(self, text: str) -> None:
        for listener in self._listeners:
            listener.notice(text)

    def _clock(self) -> float:
        return time.monotonic() - self._stalled

    @contextmanager
    def _clock_stopped(self) -> Iterator[None]:
        """Trials wait while we wait for the database, and must not time out for that."""
        started = time.monotonic()
        yield
        if (took := time.monotonic() - started) > _POLL_SECONDS:
            self._stalled += took

    @contextmanager
    def _in_charge_of_database(self) -> Iterator[None]:
        def patience() -> float:
            if self._interruption.requested:
                return HURRIED_PATIENCE
            return OUTAGE_PATIENCE if self._seconds_left() > 0 else _OVERTIME_PATIENCE

        database = self._study.database
        before = database.patience, database.notice
        database.patience, database.notice = patience, self._notice
        try:
            yield
        finally:
            database.patience, database.notice = before
