import math
import signal
import time

import pytest

from hpsearch.base.errors import RunError
from hpsearch.base.trial import StopReason
from hpsearch.search import loop as search
from hpsearch.search.opening import open_study
from tests.study.fakes import FakeTrainer
from tests.study.searching import (
    FINGERPRINT,
    Recorder,
    outcomes,
    run,
    run_in_children,
    settings_for,
    trials_of,
)


def test_listeners_hear_everything_in_order(tmp_path):
    recorder = Recorder()
    run(settings_for(tmp_path, trials=1))
    _, trials = run(settings_for(tmp_path, trials=3), FakeTrainer(epochs=2), listeners=[recorder])
    assert [(each.params, each.seed) for each in recorder.started] == [
        (each.params, each.seed) for each in trials[1:]
    ]
    assert recorder.epochs == [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert [(number, result.value) for number, result in recorder.ended] == [
        (n, trials[n].value) for n in (1, 2)
    ]
    assert recorder.progresses == [(n, 3, min(trials[:n], key=lambda each: each.value)) for n in (1, 2, 3)]


def test_with_no_time_left_nothing_starts(tmp_path):
    summary, trials = run(settings_for(tmp_path), seconds_left=lambda: 0)
    assert (summary.reason, trials) == (StopReason.OUT_OF_TIME, [])


@pytest.mark.parametrize("fault", ["slow", "hang"])
def test_a_trial_cut_by_the_deadline_keeps_its_best_epoch(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(search, "GRACE_SECONDS", 0.2 if fault == "hang" else 60)
    recorder, settings = Recorder(), settings_for(tmp_path, epochs=1000, trials=None, timeout="1h")
    summary, (trial,) = run_in_children(
        settings,
        FakeTrainer(epochs=1000, faults={0: fault}),
        listeners=[recorder],
        seconds_left=lambda: 0 if recorder.epochs else math.inf,
    )
    assert summary.reason == StopReason.OUT_OF_TIME
    assert trial.outcome.is_complete and "time ran out" in trial.reason
    assert trial.best_epoch == trial.epochs == (1 if fault == "hang" else 2)
    assert recorder.progresses[-1] == (1, None, trial)


def test_a_trial_cut_before_its_first_epoch_is_owed_a_retry(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "GRACE_SECONDS", 0.1)
    recorder, settings = Recorder(), settings_for(tmp_path, trials=1)
    run_in_children(
        settings,
        FakeTrainer(pause=600),
        listeners=[recorder],
        seconds_left=lambda: 0 if recorder.started else 1,
    )
    assert [(each.outcome, each.retry_of) for each in run(settings)[1]] == [
        ("interrupted", None),
        ("completed", 0),
    ]


def test_timeouts_stop_a_search_only_while_nothing_has_completed(tmp_path):
    slow = FakeTrainer(epochs=1000, faults={"all": "slow"})
    study = {"epochs": 1000, "trial_timeout": 0.1, "max_consecutive_failures": 2, "trials": 6}
    with pytest.raises(RunError, match=r"2 trials in a row failed.*trial_timeout"):
        run(settings_for(tmp_path, **study), slow)
    run(settings_for(tmp_path, trials=3))
    assert outcomes(run(settings_for(tmp_path, **study), slow)[1]) == {"timed_out": 2 + 3, "completed": 3}


def test_a_budget_spent_on_errors_alone_is_a_failure(tmp_path):
    with pytest.raises(RunError, match=r"No trial has completed.*the real cause"):
        run(settings_for(tmp_path, trials=2), FakeTrainer(faults={"all": "raise"}))


def test_an_error_in_a_listener_leaves_no_running_trial(tmp_path):
    class Broken(Recorder):
        def epoch_ended(self, trial, report):
            raise BrokenPipeError

    listener, handler = Broken(), signal.getsignal(signal.SIGTERM)
    with pytest.raises(BrokenPipeError):
        run(settings_for(tmp_path), listeners=[listener])
    assert outcomes(trials_of(settings_for(tmp_path))) == {"interrupted": 1}
    assert len(listener.ended) == 1
    assert signal.getsignal(signal.SIGTERM) == handler


def test_a_worker_that_need_not_wait_leaves_the_last_trial_to_its_owner(tmp_path):
    settings = settings_for(tmp_path, trials=3, heartbeat_timeout="1h")
    with open_study(settings, FINGERPRINT) as other:
        other.ask()
        summary, trials = run(settings, wait_for_others=False)
    assert (summary.reason, outcomes(trials)) == (StopReason.BUDGET_SPENT, {"running": 1, "completed": 2})


def test_a_worker_that_need_not_wait_still_stays_for_a_silent_owner(tmp_path):
    settings = settings_for(tmp_path, trials=1, heartbeat_timeout=2)
    with open_study(settings, FINGERPRINT) as silent:
        silent.ask()
        time.sleep(1.5)
        assert outcomes(run(settings, wait_for_others=False)[1]) == {"lost": 1, "completed": 1}
