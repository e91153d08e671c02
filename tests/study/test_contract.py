"""What holds on every database: many workers, and every fault."""

import itertools
import json
import math
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import optuna
import pytest
from optuna.trial import TrialState
from sqlalchemy.exc import OperationalError

from hpsearch.base.errors import InputError, RunError
from hpsearch.base.trial import Outcome, StopReason, TrialResult
from hpsearch.search.loop import search
from hpsearch.search.opening import open_study
from hpsearch.storage.database import Database
from hpsearch.storage.reading import NoStudy, read_study
from tests.study.fakes import FakeTrainer
from tests.study.searching import (
    FINGERPRINT,
    PROCESSES,
    Recorder,
    ThreadExecutor,
    has_ended,
    outcomes,
    run,
    run_in_children,
    settings_for,
    trials_of,
    wait_until,
)
from tests.study.servers import PASSWORD, SQLite

pytestmark = pytest.mark.slow


def search_and_export(settings, trainer, exports, barrier=None):
    if barrier:
        barrier.wait()
    with open_study(settings, FINGERPRINT) as study:
        if barrier:
            barrier.wait()  # Otherwise the first might finish before the last has joined.
        search(study, ThreadExecutor(), trainer, wait_for_others=True)
        with study.claim_export(str(study.best().number), have_copy=False) as already_in:
            if not already_in:
                with exports.open("a") as file:
                    file.write(f"{study.best().number} {study.done()}\n")


def release_eight(crew, tmp_path, trainer, **study):
    barrier = PROCESSES.Barrier(8)
    for index in range(8):
        settings = settings_for(tmp_path / f"machine-{index}", **study)
        crew.start(search_and_export, settings, trainer, tmp_path / "exports", barrier)
    return settings


def journal_of(path):
    """Each start as (trial, process, first epoch)."""
    return [tuple(map(int, line.split())) for line in path.read_text().splitlines()] if path.exists() else []


def epochs_stored(settings, number):
    with read_study(settings) as study:
        return study.optuna.trials[number].intermediate_values


def test_eight_workers_released_together_on_an_empty_database(url, crew, tmp_path):
    gate, journal = tmp_path / "gate", tmp_path / "journal"
    # The first trial is both the best and the last to end.
    trainer = FakeTrainer(faults={0: "wait"}, gate=gate, journal=journal, pause=0.005)
    first = [{"learning_rate": 0.01}, {"learning_rate": 0.5}]
    settings = release_eight(crew, tmp_path, trainer, storage=url, trials=30, sampler="tpe", start_with=first)
    wait_until(lambda: outcomes(trials_of(settings))["completed"] == 29)
    assert not (tmp_path / "exports").exists()
    gate.touch()

    assert crew.exit_codes() == [0] * 8
    trials = trials_of(settings)
    assert outcomes(trials) == {"completed": 30}
    assert (
        sorted(number for number, _, _ in journal_of(journal))
        == [each.number for each in trials]
        == [*range(30)]
    )
    assert len({trial.params["learning_rate"] for trial in trials}) == 30
    assert len({trial.seed for trial in trials}) == 30
    assert [trial.params["learning_rate"] for trial in trials[:2]] == [0.01, 0.5]
    assert (tmp_path / "exports").read_text() == "0 30\n"


def test_a_finite_space_and_a_queue_are_each_trained_once(url, crew, tmp_path):
    space = {"batch_size": [16, 32, 64], "optimizer": {"Adam": {}, "SGD": {"momentum": [0, 0.5, 0.9]}}}
    study = {"space": space, "storage": url, "trials": 100, "sampler": {"name": "tpe", "n_startup_trials": 2}}
    with open_study(settings_for(tmp_path, **study), FINGERPRINT) as opened:
        for size in (64, 16, 32):
            opened.optuna.enqueue_trial({"batch_size": size, "optimizer": "Adam"}, user_attrs={"by": "hand"})
    settings = release_eight(crew, tmp_path, FakeTrainer(journal=tmp_path / "journal"), **study)

    assert crew.exit_codes() == [0] * 8
    trials = trials_of(settings)
    assert len({frozenset(trial.params.items()) for trial in trials}) == len(trials) == 12
    assert len(journal_of(tmp_path / "journal")) == 12
    assert [trial.params["batch_size"] for trial in trials[:3]] == [64, 16, 32]
    assert run(settings)[0].reason == StopReason.SPACE_EXHAUSTED


def test_plain_optuna_reads_and_extends_the_study(url, tmp_path):
    settings = settings_for(
        tmp_path, storage=url, trials=14, pruner={"name": "median", "n_startup_trials": 2}
    )
    _, records = run(settings, FakeTrainer(faults={1: "diverge", 2: "raise"}))
    assert outcomes(records).keys() == {"completed", "pruned", "diverged", "failed"}
    with read_study(settings) as study:
        plain, best = study.optuna, study.best()

    assert (plain.best_trial.number, plain.best_value, plain.best_params) == (
        best.number,
        best.value,
        best.params,
    )
    assert plain.metric_names == ["rmse"]
    assert plain.user_attrs["format_version"] == 2
    assert plain.user_attrs["fingerprint"] == FINGERPRINT
    states = {"completed": "COMPLETE", "pruned": "PRUNED", "diverged": "PRUNED", "failed": "FAIL"}
    for trial, record in zip(plain.trials, records, strict=True):
        assert (trial.state.name, trial.value, trial.params) == (
            states[record.outcome],
            record.value,
            record.params,
        )
        assert (trial.user_attrs["seed"], trial.user_attrs["outcome"]) == (record.seed, record.outcome)
        assert ("reason" in trial.user_attrs) == (trial.state != TrialState.COMPLETE)
        assert sorted(trial.intermediate_values) == [*range(1, record.epochs + 1)]
        assert abs(trial.datetime_start.timestamp() - time.time()) < 600
    assert math.isnan(plain.trials[1].intermediate_values[1])

    plain.optimize(lambda trial: 9 + len(trial.suggest_categorical("optimizer", ["Adam", "SGD"])), n_trials=1)
    _, records = run(settings_for(tmp_path, storage=url, trials=17, sampler="tpe"))
    assert [record.number for record in records] == [*range(17)]


def test_a_killed_worker_is_noticed_at_once_and_its_trial_goes_on_from_the_checkpoint(url, crew, tmp_path):
    settings = settings_for(tmp_path, storage=url, trials=3, heartbeat_timeout="1h")
    journal = tmp_path / "journal"
    victim = crew.start(run_in_children, settings, FakeTrainer(faults={0: "hang"}, journal=journal))
    wait_until(lambda: journal_of(journal) and epochs_stored(settings, 0))
    victim.kill()
    wait_until(lambda: has_ended(journal_of(journal)[0][1]))

    _, trials = run(settings, FakeTrainer(journal=journal))
    assert outcomes(trials) == {"lost": 1, "completed": 3}
    lost, retry = trials[0], next(trial for trial in trials if trial.retry_of == 0)
    assert f"process {victim.pid}" in lost.reason
    assert (retry.params, retry.seed) == (lost.params, lost.seed)
    assert (retry.number, os.getpid(), 2) in journal_of(journal)
    assert sorted(epochs_stored(settings, retry.number)) == [1, 2, 3, 4, 5]
    assert not (tmp_path / "unfinished").exists()


def claim_and_die(settings):
    with open_study(settings, FINGERPRINT) as study:
        study.sync()
        study.ask()
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_lost_trial_is_retried_at_most_twice(url, crew, tmp_path):
    settings = settings_for(tmp_path, storage=url, trials=2)
    for _ in range(3):
        crew.start(claim_and_die, settings).join()
    _, trials = run(settings)
    assert [(trial.outcome, trial.retry_of) for trial in trials] == [
        *[("lost", None), ("lost", 0), ("lost", 1)],
        *[("completed", None)] * 2,
    ]


def test_a_silent_worker_loses_its_trial_and_then_carries_on(url, tmp_path):
    settings = settings_for(tmp_path, storage=url, trials=2, heartbeat_timeout=1)
    with open_study(settings, FINGERPRINT) as silent:
        attempt = silent.ask()
        _, trials = run(settings)
        assert outcomes(trials) == {"lost": 1, "completed": 2}
        assert "silent" in trials[0].reason
        assert not silent.tell(attempt, TrialResult(Outcome.COMPLETED, 0.0, 1))
        assert silent.trials() == trials


def test_a_worker_drops_a_trial_that_was_given_away(url, tmp_path):
    settings, recorder = settings_for(tmp_path, storage=url, trials=2), Recorder()
    trainer = FakeTrainer(faults={0: "wait"}, gate=tmp_path / "gate")
    with ThreadPoolExecutor() as pool:
        searching = pool.submit(run, settings, trainer, listeners=[recorder])
        wait_until(lambda: recorder.epochs)
        with read_study(settings) as study:
            study.optuna.tell(0, state=TrialState.FAIL)
        summary, trials = searching.result()
    (tmp_path / "gate").touch()
    assert [trial.outcome for trial in trials] == ["failed", "completed"]
    assert summary.trials_run == 1
    assert "given to another worker" in recorder.notices[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_signal_leaves_no_running_trial_and_no_child(url, crew, tmp_path, number):
    settings, journal = settings_for(tmp_path, storage=url, trials=3), tmp_path / "journal"
    command = crew.start(run_in_children, settings, FakeTrainer(faults={"all": "hang"}, journal=journal), 2)
    wait_until(lambda: len(journal_of(journal)) == 2)
    os.kill(command.pid, number)

    assert crew.exit_codes() == [130]
    assert all(has_ended(pid) for _, pid, _ in journal_of(journal))
    assert outcomes(trials_of(settings)) == {"interrupted": 2}
    assert [trial.retry_of for trial in run(settings)[1]] == [None, None, 0, 1, None]


def test_each_fault_ends_its_own_trial_with_a_reason(url, tmp_path):
    faults = {1: "abort", 2: "memory", 3: "raise", 12: "infinite"}
    faults |= dict.fromkeys((5, 6, 7), "kill") | dict.fromkeys((9, 10, 11), "kill_unsaved")
    _, trials = run_in_children(settings_for(tmp_path, storage=url, trials=9), FakeTrainer(faults=faults))
    expected = [
        ("completed", ""),
        ("failed", "crashed (SIGABRT). Its last output: Check failed: tensor is aligned"),
        ("failed", "out of memory"),
        ("failed", "ValueError: the real cause"),
        ("completed", ""),
        *[*[("lost", "SIGKILL")] * 3, ("completed", "")],  # It got further each time.
        *[("lost", "SIGKILL"), ("lost", "SIGKILL"), ("failed", "out of memory")],
        ("diverged", "inf"),
        ("completed", ""),
    ]
    for trial, (outcome, reason) in zip(trials, expected, strict=True):
        assert trial.outcome == outcome
        assert reason in (trial.reason or "")


def test_a_hanging_trial_is_killed_and_the_search_goes_on(url, tmp_path):
    journal = tmp_path / "journal"
    settings = settings_for(tmp_path, storage=url, trials=2, trial_timeout=2)
    _, trials = run_in_children(settings, FakeTrainer(epochs=1, faults={0: "hang"}, journal=journal))
    assert [trial.outcome for trial in trials] == ["timed_out", "completed"]
    assert "study.trial_timeout" in trials[0].reason
    assert has_ended(journal_of(journal)[0][1])


def test_a_run_of_errors_stops_the_search_with_its_cause(url, tmp_path):
    settings = settings_for(tmp_path, storage=url, trials=50)
    with pytest.raises(RunError, match=r"5 trials in a row failed.*ValueError: the real cause"):
        run(settings, FakeTrainer(faults={"all": "raise", 0: None}))
    assert outcomes(trials_of(settings)) == {"completed": 1, "failed": 5}


@pytest.mark.parametrize("trouble", ["locked", "restarted"])
def test_workers_wait_out_the_database_and_record_each_result_once(server, url, tmp_path, trouble):
    if trouble == "restarted" and isinstance(server, SQLite):
        pytest.skip("SQLite has no server to restart")
    # The outage outlasts the heartbeats' timeout, yet nobody may be taken for dead.
    settings = settings_for(tmp_path, storage=url, trials=8, heartbeat_timeout=3)
    gates, recorders = [tmp_path / "first", tmp_path / "second"], [Recorder(), Recorder()]
    with ThreadPoolExecutor() as pool:
        searches = [
            pool.submit(run, settings, FakeTrainer(faults={"all": "wait"}, gate=gate), listeners=[recorder])
            for gate, recorder in zip(gates, recorders, strict=True)
        ]
        try:
            wait_until(lambda: all(recorder.epochs for recorder in recorders))
            with server.locked(url) if trouble == "locked" else server.outage():
                gates[0].touch()
                time.sleep(3.2)
                wait_until(lambda: recorders[0].notices)
            wait_until(lambda: outcomes(trials_of(settings))["completed"] == 7)
            time.sleep(2)  # The second worker keeps its trial only if its heartbeat has come back.
        finally:
            for gate in gates:
                gate.touch()
        assert [each.result()[0].trials_run for each in searches] == [7, 1]
    assert outcomes(trials_of(settings)) == {"completed": 8}
    assert all(trial.epochs == 5 for trial in trials_of(settings))
    assert recorders[0].notices[0].startswith("Waiting for the database")
    assert PASSWORD[:4] not in recorders[0].notices[0]


def test_a_commit_whose_answer_is_lost_takes_effect_once(url, tmp_path, monkeypatch):
    attempt, calls = Database.attempt, itertools.count()

    def flaky(self, work, *, writing=False):
        result = attempt(self, work, writing=writing)
        if writing and next(calls) % 2 == 0:
            raise OperationalError("COMMIT", None, ConnectionResetError("reset"))
        return result

    monkeypatch.setattr(Database, "attempt", flaky)
    summary, trials = run(settings_for(tmp_path, storage=url, trials=4))
    assert summary.trials_run == 4
    assert [(trial.outcome, trial.epochs) for trial in trials] == [("completed", 5)] * 4


def hold_export(settings, holding):
    with open_study(settings, FINGERPRINT) as study, study.claim_export("0", have_copy=False):
        holding.touch()
        time.sleep(600)


def test_the_export_is_taken_over_when_its_claimant_dies_or_fails(url, crew, tmp_path):
    settings = settings_for(tmp_path, storage=url)
    claimant = crew.start(hold_export, settings, tmp_path / "holding")
    wait_until((tmp_path / "holding").exists)
    with (
        open_study(settings, FINGERPRINT, notice=lambda _: claimant.kill()) as second,
        open_study(settings, FINGERPRINT) as third,
    ):
        with pytest.raises(OSError, match="disk"), second.claim_export("0", have_copy=False) as already_in:
            assert not already_in
            raise OSError("the disk is full")
        assert crew.exit_codes() == [-signal.SIGKILL]
        for study, mine in ((third, True), (second, False)):
            with study.claim_export("0", have_copy=False) as already_in:
                assert bool(already_in) != mine
    for what, have_copy, mine in (("0", True, False), ("0", False, True), ("1", True, True)):
        with (
            open_study(settings, FINGERPRINT) as later,
            later.claim_export(what, have_copy=have_copy) as already_in,
        ):
            assert bool(already_in) != mine


def test_the_password_is_stored_nowhere_and_long_texts_fit(url, tmp_path):
    settings = settings_for(tmp_path / "out", storage=url, trials=1, name="é {0} 100%")
    fingerprint = FINGERPRINT | {"columns": '"é", ' * 30_000}
    info = tmp_path / "info.json"
    info.write_text(json.dumps(["x" * 100_000]))
    run(settings, fingerprint=fingerprint)
    with open_study(settings, fingerprint) as study:
        study.attach(0, info)
        plain = study.optuna
        system = study.database.optuna_storage().get_study_system_attrs(study.history.study_id)
        (meta,) = [json.loads(value) for key, value in system.items() if key.startswith("artifacts:")]
        assert study.artifacts.open_reader(meta["artifact_id"]).read() == info.read_bytes()
        everything = repr([settings, plain.user_attrs, system, plain.trials, study.database.address])
    assert PASSWORD[:4] not in everything


def test_a_wrong_password_or_database_is_refused_without_waiting(server, url, tmp_path):
    if isinstance(server, SQLite):
        pytest.skip("SQLite has no login")
    for wrong in (url.replace("p@ss", "p@sz"), url + "_absent"):
        with pytest.raises(InputError, match="Cannot use the database") as refusal:
            open_study(settings_for(tmp_path, storage=wrong), FINGERPRINT)
        assert "p@s" not in str(refusal.value)


def test_looking_creates_nothing_and_a_newer_format_is_refused(server, url, tmp_path):
    settings = settings_for(tmp_path / "out", storage=url, trials=1)
    before = set(server.folder.iterdir())
    with pytest.raises(NoStudy, match="hpsearch run"):
        read_study(settings)
    assert not (tmp_path / "out").exists()
    assert set(server.folder.iterdir()) == before

    with open_study(settings, FINGERPRINT) as study:
        study.optuna.set_user_attr("format_version", 3)
        optuna.create_study(study_name="theirs", storage=study.database.optuna_storage())
    for opening in (read_study, lambda settings: open_study(settings, FINGERPRINT)):
        with pytest.raises(InputError, match="newer hpsearch"):
            opening(settings)
    with pytest.raises(InputError, match="not made by hpsearch"):
        open_study(settings_for(tmp_path, storage=url, name="theirs"), FINGERPRINT)
