"""The search loop: ask the study for a trial, launch it, hear its reports, decide, and tell the result."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NoReturn

from hpsearch.base.errors import HpsearchError, RunError, SettingError, counted
from hpsearch.base.listener import Listener
from hpsearch.base.redaction import redacted
from hpsearch.base.trial import LEFT_RUNNING, UNSPENT, EpochReport, Outcome, StopReason, Trial, TrialResult
from hpsearch.base.trial_folder import is_held
from hpsearch.config.dimensions import Ask
from hpsearch.config.program import Program
from hpsearch.launchers.interruption import Interruption
from hpsearch.launchers.pool import Crashed, Finished, Pool, PoolEvent, Reported
from hpsearch.search.attempt import Attempt, Stop
from hpsearch.search.shared_study import SharedStudy
from hpsearch.storage.database import HURRIED_PATIENCE, OUTAGE_PATIENCE, Unavailable
from hpsearch.storage.history import record_of
from hpsearch.storage.mirror import all_frozen
from hpsearch.trials.context import AskForTrials, TrainerFactory

GRACE_SECONDS = 3.0
"""How much longer than its last epoch a trial whose time is up has to reach the end of this one."""
SYNC_SECONDS = 1.0
_POLL_SECONDS = 0.1
_OVERTIME_PATIENCE = 90.0
_MOST_TOO_LARGE = 20
"""So many trials that run out of GPU memory end a search that has no result yet."""


def search(
    study: SharedStudy,
    executor: Pool,
    trainer: TrainerFactory,
    *,
    listeners: Sequence[Listener] = (),
    seconds_left: Callable[[], float] = lambda: math.inf,
    program: Callable[[], Program] | None = None,
    wait_for_others: bool,
) -> StopReason:
    """Run trials until the budget, the space, the patience or the time is used up.

    Once `seconds_left()` reaches 0 no trial starts, and running ones are stopped.
    `program` is for code that each trial reads afresh, so that an edit takes effect at once.
    With `wait_for_others` this also waits for other processes' trials, and takes over those that get lost.
    Ctrl-C and SIGTERM come out as KeyboardInterrupt. However it ends, no trial of ours stays RUNNING, except
    that trials which can outlive this process are left to the next one after SIGTERM or SIGHUP.
    """
    run = _SearchLoop(study, executor, listeners, seconds_left, program)
    study.seconds_left = seconds_left
    with run.in_charge():
        executor.load(trainer, run.demand)
        for event in executor.adopt(run.take_over):
            run.hear(event)
        while True:
            run.enforce_limits()
            while executor.has_idle_worker() and (attempt := run.ask()):
                executor.start(attempt.trial)
            if reason := run.stop_reason(wait_for_others):
                return reason
            for event in executor.poll(_POLL_SECONDS):
                run.hear(event)


@dataclass
class _SearchLoop:
    study: SharedStudy
    executor: Pool
    listeners: Sequence[Listener]
    seconds_left: Callable[[], float]
    program: Callable[[], Program] | None
    _interruption: Interruption = field(default_factory=Interruption)
    _failures: dict[int, str] = field(default_factory=dict)
    """By number, the reasons of the latest trials, if they all failed."""
    _new_failures: int = 0
    """Not those that failed in an earlier run too: they alone would stop every later run."""
    _too_large: dict[int, str] = field(default_factory=dict)
    """By number, the reasons of those that ran out of GPU memory, while no trial has got anywhere."""
    _new_too_large: int = 0
    _stopping: set[Path] = field(default_factory=set)
    """The folders of the trials that were killed. A program there may still be saving."""
    _warned: set[str] = field(default_factory=set)
    _fatal: HpsearchError | None = None
    _out_of_time: bool = False
    _ran_over: bool = False
    _was_refused: bool = False
    """Whether the study had no trial for us, and nothing has happened since."""
    _refused_at: object = None
    """The study's `_state` when it last had no trial for us."""
    _shown: tuple[int, object] | None = None
    _sync_at: float = 0.0

    @cached_property
    def _secrets(self) -> set[str]:
        return self.study.settings.secrets()

    def ask(self) -> Attempt | None:
        is_over = self._out_of_time or self.study.is_told_to_end
        if self._was_refused or (is_over and not self._needs_a_result()):
            return None
        self._ran_over = self._out_of_time = is_over
        if self.program and self.study.program.is_edited():
            self.study.adopt(self.program())
            self._announce_reruns()
        attempt = self.study.ask()
        self._was_refused, self._refused_at = attempt is None, None if attempt else self._state()
        while unsaid := self.study.planner.requests.unsaid:
            self._notice(unsaid.pop(0))
        if attempt:
            for listener in self.listeners:
                listener.trial_started(attempt.trial)
        return attempt

    def demand(self) -> float:
        """How many trials could run at once, as far as is known."""
        study, running = self.study, len(self.study.attempts)
        if study.planner.stop_reason() or (running and self._refused_at == self._state()):
            return running
        if self._out_of_time or study.is_told_to_end:
            return running + self._needs_a_result()
        if study.planner.pruner.pauses or not study.total:
            return math.inf
        extra = len(study.planner.leaders.owed()) + bool(study.planner.next_queued())
        return max(running, 1, study.total - study.history.spent + extra)

    def take_over(self, trial: Trial, seconds: float) -> bool:
        self._show_progress()
        if attempt := self.study.take_over(trial, seconds):
            for listener in self.listeners:
                listener.trial_started(attempt.trial)
        return attempt is not None

    def hear(self, event: PoolEvent) -> None:
        study, executor, attempt = self.study, self.executor, self.study.attempts[event.number]
        if not isinstance(event, Reported) and event.seconds is not None:
            attempt.started = study.database.clock() - event.seconds
        match event:
            case Reported(number, Ask() as ask):
                executor.answer(number, study.suggest(attempt, ask, at_once=executor.launcher.outlives_us))
            case Reported(number, AskForTrials()):
                executor.answer(number, all_frozen(study.history, study.spaces.dimensions))
            case Reported(number, EpochReport() as report):
                executor.answer(number, self.decide(attempt, report))
                for listener in self.listeners:
                    listener.epoch_ended(attempt.trial, report)
            case Finished(_, result):
                self.tell(attempt, result)
            case Crashed(_, cause, is_blameless=True):
                self.tell(attempt, TrialResult(Outcome.INTERRUPTED, reason=cause))
            case Crashed(_, cause, from_outside):
                outcome = Outcome.LOST if from_outside and attempt.may_be_retried else Outcome.FAILED
                reason = cause if attempt.has_advanced else executor.launcher.explain_standstill(cause)
                self.tell(attempt, TrialResult(outcome, reason=reason))

    def decide(self, attempt: Attempt, report: EpochReport) -> int:
        self.study.report(attempt, report)
        if attempt.keeps_best_epoch and attempt.epoch_seconds > max(GRACE_SECONDS, self.seconds_left()):
            # Killed in the middle of its next epoch, it would lose its weights.
            attempt.stop, self._out_of_time = attempt.stop or Stop.STUDY_TIME, True
        return attempt.answer()

    def tell(self, attempt: Attempt, returned: TrialResult | None) -> None:
        trial, result = attempt.trial, attempt.result(returned, self.study.settings.study)
        result = replace(
            result, **redacted({"reason": result.reason, "attributes": result.attributes}, self._secrets)
        )
        counted, self._was_refused = self.study.tell(attempt, result), False
        if result.setting_to_change:
            self._fatal = SettingError(result.setting_to_change, str(result.reason))
        elif result.is_fatal:
            self._fatal = RunError(f"Trial {trial.number} stopped the search: {result.reason}")
        if attempt.resumed_at or result.outcome == Outcome.PAUSED:
            self._shown = None  # The count may stay as it is, and a display waits for it to print a result.
        record = None if counted else record_of(self.study.history.trials[trial.number])
        if record and record.outcome in (Outcome.STOPPED, Outcome.DISCARDED):
            result = TrialResult(record.outcome, record.value, record.best_epoch, reason=record.reason)
        elif not counted:
            result = replace(result, outcome=Outcome.LOST, reason="It was given to another worker.")
            self._notice(f"Trial {trial.number} was given to another worker while this one was silent.")
        elif result.outcome not in UNSPENT:
            # Where some trials finish in time, a slow one is part of the search and not a fault.
            all_slow = result.outcome == Outcome.TIMED_OUT and self.study.history.best is None
            if result.outcome == Outcome.FAILED or all_slow:
                self._failures[trial.number] = f"trial {trial.number}: {result.reason}"
                self._new_failures += not self.study.is_second_chance(attempt)
            elif result.outcome == Outcome.OUT_OF_MEMORY:
                self._too_large[trial.number] = f"trial {trial.number}: {result.reason}"
                self._new_too_large += not self.study.is_second_chance(attempt)
            elif result.outcome != Outcome.TIMED_OUT and not self._fatal:
                self._failures, self._new_failures = {}, 0
                self._too_large, self._new_too_large = {}, 0
        for listener in self.listeners:
            listener.trial_ended(trial, result)
        if (warning := result.attributes.get("warning")) and warning not in self._warned:
            self._warned.add(warning)
            self._notice(f"Warning: {warning}")
        self.study.clean_up(attempt, result.outcome)

    def enforce_limits(self) -> None:
        settings = self.study.settings.study
        if self._interruption.requested:
            raise KeyboardInterrupt
        if self._fatal:
            self._give_up(self._fatal)
        if self._new_failures >= settings.max_consecutive_failures:
            *_, last = self._failures.values()
            self._give_up(RunError(f"{len(self._failures)} trials in a row failed. The last was {last}"))
        if self._new_too_large >= max(_MOST_TOO_LARGE, settings.max_consecutive_failures):
            self._give_up_if_nothing_fits()
        self._out_of_time = self._out_of_time or self.seconds_left() <= 0
        now, limit = self.study.database.clock(), settings.trial_timeout or math.inf
        for attempt in list(self.study.attempts.values()):
            if self._out_of_time and not attempt.keeps_best_epoch and attempt.stop is not Stop.PRUNED:
                # Told to stop, it might return what it has so far as if that were its result.
                attempt.stop, attempt.kill_at = attempt.stop or Stop.STUDY_TIME, -math.inf
            if attempt.kill_at == math.inf and (self._out_of_time or now - attempt.started > limit):
                attempt.stop = attempt.stop or (Stop.STUDY_TIME if self._out_of_time else Stop.TRIAL_TIME)
                attempt.kill_at = now + min(GRACE_SECONDS + attempt.epoch_seconds, limit)
            elif now > attempt.kill_at:
                self._kill(attempt)
                self.tell(attempt, None)
        if time.monotonic() >= self._sync_at:
            self._sync()

    def stop_reason(self, wait_for_others: bool) -> StopReason | None:
        study = self.study
        self._show_progress()
        if study.attempts:
            return None
        if (
            not wait_for_others
            and study.run_by_others()
            and study.planner.stop_reason() is StopReason.BUDGET_SPENT
        ):
            self._sync()  # Before leaving the last trials to other workers, make sure that those are alive.
        waits = (wait_for_others or study.suspects_a_death) and study.has_peers_running()
        # Asked of the history, so that a finished study need not wait for a worker to start.
        reason = None if waits else study.planner.stop_reason()
        if not (reason or waits) and study.is_told_to_end:
            reason = StopReason.TOLD_TO_END
        reason = reason or (StopReason.OUT_OF_TIME if self._out_of_time else None)
        if reason and study.heed_orders():  # A discard in the last second has freed budget.
            self._was_refused = False
            return None
        if reason and self._too_large:
            self._give_up_if_nothing_fits()
        if reason and self._failures and study.history.best is None:
            *_, last = self._failures.values()
            self._give_up(RunError(f"No trial has completed. The last one to fail was {last}"))
        return reason

    @contextmanager
    def in_charge(self) -> Iterator[None]:
        """Of signals, of the database's waits, and of the trials that are still running at the end."""
        database, interruption = self.study.database, self._interruption

        def patience() -> float:
            if interruption.requested:
                return HURRIED_PATIENCE
            return OUTAGE_PATIENCE if self.seconds_left() > 0 else _OVERTIME_PATIENCE

        try:
            with interruption, database.waiting(patience, self._notice), self.study.working():
                try:
                    self._announce_reruns()
                    yield
                finally:
                    self._abandon()
                    self._wait_for_programs()
        except Unavailable:
            if not interruption.requested:
                raise
        if interruption.requested:
            raise KeyboardInterrupt

    def _state(self) -> object:
        """It changes whenever a trial is added, starts or ends."""
        return len(self.study.history.trials), len(self.study.planner.checkpoints()), self.study.orders

    def _needs_a_result(self) -> bool:
        """With every trial paused there would be nothing to export, so one goes on for an epoch."""
        study = self.study
        return bool(study.planner.pruner.paused and study.program.keeps_best_epoch) and not (
            study.history.best or study.attempts or self._ran_over
        )

    def _sync(self) -> None:
        was_told = self.study.is_told_to_end
        for text in self.study.sync():
            self._notice(text)
        if self.study.is_told_to_end and not was_told:
            self._notice("No more trials start, because of `hpsearch stop`.")
        self._sync_at, self._was_refused = time.monotonic() + SYNC_SECONDS, False
        for attempt in list(filter(self.study.was_given_away, self.study.attempts.values())):
            self._kill(attempt)
            self.tell(attempt, TrialResult(Outcome.LOST))

    def _announce_reruns(self) -> None:
        if leaders := [str(each.number) for each in self.study.planner.leaders.owed()]:
            self._notice(
                "The code, a fixed value or a setting such as training or env has changed, "
                "so earlier results cannot win. "
                f"Their leaders run again first, outside the budget: trial {', '.join(leaders)}. "
                "If the edit changed no result, stop, and run with --keep-results."
            )

    def _give_up(self, error: HpsearchError) -> NoReturn:
        self.study.excuse(self._failures)
        raise error

    def _give_up_if_nothing_fits(self) -> None:
        if self.study.history.best is None:
            *_, last = self._too_large.values()
            self._failures |= self._too_large
            problem = (
                f"No trial has completed: {counted(len(self._too_large), 'trial')} ran out of GPU memory."
            )
            advice = "Search smaller batches or models, or raise resources.gpus."
            self._give_up(RunError(f"{problem} {advice} The last was {last}"))

    def _kill(self, attempt: Attempt) -> None:
        self.executor.kill(attempt.trial.number)
        if checkpoint := attempt.trial.checkpoint:
            self._stopping.add(checkpoint.parent)

    def _wait_for_programs(self) -> None:
        grace, started, has_said = self.study.settings.study.grace, time.monotonic(), False
        while any(map(is_held, self._stopping)) and (waited := time.monotonic() - started) < grace + 1:
            if waited > 1 and not has_said:
                self._notice(
                    f"Waiting up to {grace:g} s (study.grace) for the stopped trials to save their work."
                )
                has_said = True
            time.sleep(0.01)

    def _abandon(self) -> None:
        attempts, launcher, interruption = self.study.attempts, self.executor.launcher, self._interruption
        if launcher.outlives_us and interruption.requested and not interruption.is_ctrl_c:
            launcher.let_go()
            result = TrialResult(Outcome.INTERRUPTED, reason=LEFT_RUNNING)
        else:
            result = TrialResult(Outcome.INTERRUPTED, reason="The search was stopped.")
            self._show_progress()
            for attempt in attempts.values():
                self._kill(attempt)
            with suppress(HpsearchError), self.study.database.waiting():
                for attempt in list(attempts.values()):
                    self.tell(attempt, result)
        for attempt in attempts.values():
            for listener in self.listeners:
                listener.trial_ended(attempt.trial, result)

    def _show_progress(self) -> None:
        best, total = self.study.history.best, self.study.total
        done = self.study.history.spent - self.study.planner.unfinished()
        if (done, best and best.number) != self._shown:
            self._shown = done, best and best.number
            for listener in self.listeners:
                listener.progress(done, total and max(total, done), record_of(best) if best else None)

    def _notice(self, text: str) -> None:
        for listener in self.listeners:
            listener.notice(text)
