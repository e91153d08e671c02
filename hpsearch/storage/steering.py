"""Changes to a study from outside its search: queueing, stopping and discarding trials, and ending it.

Each is one transaction under the study's lock, and takes effect whether or not any worker is alive.
A worker that has not yet heard of a discard counts too much budget as spent, so it never starts too many.
"""

import math
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec

from optuna.trial import TrialState
from sqlalchemy import Connection

from hpsearch.base.errors import InputError
from hpsearch.base.objective import as_cost
from hpsearch.base.trial import Outcome, Params
from hpsearch.config.dimensions import OUTSIDE
from hpsearch.storage import desk, sql
from hpsearch.storage.database import T
from hpsearch.storage.history import GIVEN, History, outcome_of
from hpsearch.storage.orders import count_order
from hpsearch.storage.sql import TRIAL_SYSTEM, TRIAL_USER, StoredTrial
from hpsearch.storage.view import StudyView

_TOKEN = "hpsearch:added"
"""Tells a transaction that runs twice that it has queued its trial already."""
_REPLACES = "replaces"
"""The attribute that names the discarded trial which this one runs anew."""

P = ParamSpec("P")
CHANGES: dict[str, Callable[..., Any]] = {}
"""By name, those that the keeper of a SQLite file makes for others."""


def _by_the_keeper(change: Callable[Concatenate[StudyView, P], T]) -> Callable[Concatenate[StudyView, P], T]:
    """Where the file has one. The arguments and the result must be JSON."""
    CHANGES[change.__name__] = change

    @wraps(change)
    def have_made(study: StudyView, /, *arguments: P.args, **options: P.kwargs) -> T:
        make = partial(change, study, *arguments, **options)
        if not (file := study.database.address.file):
            return make()
        result: T = desk.have_done(file, [study.name, change.__name__, arguments, options], make)
        return result

    return have_made


@_by_the_keeper
def enqueue(study: StudyView, params: Params) -> int:
    """Returns the new trial's number."""
    token = uuid.uuid4().hex

    def change(connection: Connection, history: History) -> int:
        for trial in history.trials.values():
            if trial.system.get(_TOKEN) == token:
                return trial.number
        _insert_waiting(connection, study, len(history.trials), {}, {GIVEN: dict(params), _TOKEN: token})
        return len(history.trials)

    return _under_lock(study, change)


@_by_the_keeper
def end_search(study: StudyView) -> None:
    _under_lock(study, lambda connection, history: count_order(connection, history.study_id, "ends"))


@_by_the_keeper
def stop_trials(study: StudyView, numbers: Sequence[int]) -> list[int]:
    """Returns those that were running or queued. A worker kills a trial that it finds ended."""
    unfinished = [number for number in dict.fromkeys(numbers) if not study.stored(number).state.is_finished()]

    def change(connection: Connection, history: History) -> None:
        for number in unfinished:
            _stop(connection, study, history.trials[number])

    _under_lock(study, change)
    study.done()
    ends = (Outcome.STOPPED, Outcome.DISCARDED)
    return [number for number in unfinished if outcome_of(study.history.trials[number]) in ends]


def discard_trials(study: StudyView, numbers: Sequence[int], *, again: bool) -> dict[int, int | None]:
    """By the last attempt of each discarded trial, the number of the queued one that runs it anew."""
    return dict(_discard_trials(study, numbers, again))


@_by_the_keeper
def _discard_trials(study: StudyView, numbers: Sequence[int], again: bool) -> list[tuple[int, int | None]]:
    for number in numbers:
        trial = study.stored(number)
        if again:
            _refuse_what_cannot_run_anew(study, trial)

    def change(connection: Connection, history: History) -> dict[int, int | None]:
        trials, queued = history.trials.values(), dict[int, int | None]()
        replacements = {
            trial.user[_REPLACES]: trial.number
            for trial in trials
            if _TOKEN in trial.system and _REPLACES in trial.user and outcome_of(trial) != Outcome.DISCARDED
        }
        free = iter(range(len(trials), len(trials) + len(numbers)))
        for attempts in _attempts_at(history, numbers):
            retried, last = {trial.user.get("retry_of") for trial in attempts}, attempts[-1]
            for trial in attempts:
                if trial.number not in retried:
                    _discard(connection, study, trial)
            if again and last.number not in replacements:
                replacements[last.number] = number = next(free)
                given = last.system.get(GIVEN, {}) | last.params
                user = {"seed": last.user.get("seed"), _REPLACES: last.number}
                _insert_waiting(connection, study, number, user, {GIVEN: given, _TOKEN: uuid.uuid4().hex})
            queued[last.number] = replacements[last.number] if again else None
        count_order(connection, history.study_id, "discards")
        return queued

    return list(_under_lock(study, change).items())


def _refuse_what_cannot_run_anew(study: StudyView, trial: StoredTrial) -> None:
    """A worker would draw another value in place of one that the space has lost."""
    if trial.state == TrialState.WAITING:
        raise InputError(f"Trial {trial.number} is still queued, so there is nothing to run again.")
    for name, dimension in study.spaces.dimensions.items():
        if name in trial.params and dimension.member(trial.params[name]) is OUTSIDE:
            problem = f"its {name} is outside the space, which now has {dimension.as_written()}"
            raise InputError(f"Nothing was discarded. Trial {trial.number} cannot run anew: {problem}.")


def _under_lock(study: StudyView, change: Callable[[Connection, History], T]) -> T:
    def locked(connection: Connection) -> T:
        sql.lock_study(connection, study.history.study_id)
        study.history.refresh(connection, [trial.id for trial in study.history.in_state(TrialState.RUNNING)])
        return change(connection, study.history)

    study.done()  # Under the lock, reading a large study would hold up every worker.
    return study.database.write(locked)


def _attempts_at(history: History, numbers: Collection[int]) -> list[list[StoredTrial]]:
    """A trial, its retries and its parts between pauses spend one unit of budget, and so go together."""
    first, groups = dict[int, int](), dict[int, list[StoredTrial]]()
    for number, trial in sorted(history.trials.items()):
        first[number] = first.get(trial.user.get("retry_of", trial.user.get("resumed_from", -1)), number)
        groups.setdefault(first[number], []).append(trial)
    return [groups[each] for each in dict.fromkeys(first[number] for number in numbers)]


def _insert_waiting(
    connection: Connection, study: StudyView, number: int, user: Mapping[str, Any], system: Mapping[str, Any]
) -> None:
    now = study.database.now(connection)
    id = sql.insert_trial(connection, study.history.study_id, number, now)
    sql.move_trial(connection, id, TrialState.RUNNING, TrialState.WAITING, now)
    sql.insert_attributes(connection, TRIAL_USER, id, user)
    sql.insert_attributes(connection, TRIAL_SYSTEM, id, system)


def _stop(connection: Connection, study: StudyView, trial: StoredTrial) -> None:
    """Like a pruned trial, it keeps its best value so far."""
    now = study.database.now(connection)
    if trial.state == TrialState.WAITING:
        sql.move_trial(connection, trial.id, trial.state, TrialState.FAIL, now)
        _mark(connection, trial, outcome=Outcome.DISCARDED, reason="It was taken out of the queue.")
    elif trial.state == TrialState.RUNNING:
        curve = sql.curve_so_far(connection, trial.id)
        finite = [step for step, value in curve.items() if math.isfinite(value)]
        best = min(finite, key=lambda step: as_cost(study.objective, curve[step]), default=None)
        state = TrialState.FAIL if best is None else TrialState.PRUNED
        sql.move_trial(connection, trial.id, trial.state, state, now)
        if best is not None:
            others = (as_cost(name, math.inf) for name in study.objectives[1:])
            sql.insert_values(connection, trial.id, [curve[best], *others])
        when = f"after step {max(curve)}" if curve else "before its first report"
        reason = f"It was stopped on request {when}."
        _mark(connection, trial, outcome=Outcome.STOPPED, reason=reason, best_epoch=best)


def _discard(connection: Connection, study: StudyView, trial: StoredTrial) -> None:
    _stop(connection, study, trial)
    if trial.state == TrialState.COMPLETE:  # So that Optuna's own clients do not name it the best either.
        ended = trial.ended or study.database.now(connection)
        sql.move_trial(connection, trial.id, trial.state, TrialState.PRUNED, ended)
    if trial.state != TrialState.WAITING and (outcome := outcome_of(trial)) != Outcome.DISCARDED:
        was = str(outcome or "running").replace("_", " ")
        reason = f"It was discarded on request. Its state until then: {was}. {trial.user.get('reason', '')}"
        _mark(connection, trial, outcome=Outcome.DISCARDED, reason=reason.strip())


def _mark(connection: Connection, trial: StoredTrial, **attributes: Any) -> None:
    sql.replace_attributes(connection, TRIAL_USER, trial.id, attributes)
