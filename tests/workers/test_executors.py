"""The contract of `Executor`, and then what only local processes do."""

import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from hpsearch.errors import InputError, RunError, SettingError
from hpsearch.trial import Outcome, Trial, TrialResult
from hpsearch.workers import local, resources
from hpsearch.workers.base import Crashed, Finished, Reported
from hpsearch.workers.local import LocalExecutor, auto_workers
from tests.study.fakes import FakeTrainer
from tests.study.searching import has_ended, wait_until


@pytest.fixture(params=["local"])
def executor():
    with LocalExecutor(2) as executor:
        yield executor


def begin(executor, number, folder):
    wait_until(lambda: executor.poll(0.05) or executor.has_idle_worker())
    executor.start(Trial(number, {}, 0, folder / f"{number}.checkpoint"))


def events_of(executor, number, folder, stop_at=None):
    begin(executor, number, folder)
    events = []
    while not events or isinstance(events[-1], Reported):
        for event in executor.poll(1):
            events.append(event)
            if isinstance(event, Reported):
                executor.answer(number, event.report.epoch != stop_at)
    return events


def fail_with(error):
    def job():
        raise error

    return job


def test_a_trial_reports_each_epoch_and_obeys_the_answer(executor, tmp_path):
    executor.load(FakeTrainer())
    *reports, end = events_of(executor, 4, tmp_path, stop_at=2)
    assert [(each.number, each.report.epoch) for each in reports] == [(4, 1), (4, 2)]
    assert end == Finished(4, TrialResult(Outcome.PRUNED, 1.5, 2, {"rmse": 1.5}))


def test_workers_that_crash_or_are_killed_are_replaced(executor, tmp_path):
    executor.load(FakeTrainer(faults={0: "abort", 1: "kill", 2: "hang"}))
    ends = [events_of(executor, number, tmp_path)[-1] for number in (0, 1)]
    assert [(type(end), end.from_outside) for end in ends] == [(Crashed, False), (Crashed, True)]
    begin(executor, 2, tmp_path)
    executor.kill(2)
    assert events_of(executor, 3, tmp_path)[-1].result.outcome == Outcome.COMPLETED


@pytest.mark.parametrize(
    ("factory", "kind", "words"),
    [
        (fail_with(InputError("no such column")), InputError, "no such column"),
        (fail_with(ImportError("no keras")), RunError, "ImportError: no keras"),
        (partial(os._exit, 3), RunError, "No worker could be started.*status 3"),
    ],
)
def test_a_trainer_that_cannot_be_built_is_fatal(executor, factory, kind, words):
    executor.load(factory)
    with pytest.raises(kind, match=words):
        wait_until(lambda: executor.poll(0.05))


def test_jobs_run_side_by_side_and_answer_in_order(executor, tmp_path):
    def meet(me, other):
        (tmp_path / me).touch()
        while not (tmp_path / other).exists():
            time.sleep(0.01)
        return me

    jobs = [partial(meet, "a", "b"), partial(meet, "b", "a"), partial(bytes, 3_000_000)]
    assert executor.map(jobs) == ["a", "b", bytes(3_000_000)]


@pytest.mark.parametrize(
    ("job", "kind", "words"),
    [
        (fail_with(SettingError(("export", "formats"), "no.")), SettingError, "export.formats: no."),
        (fail_with(KeyError("x")), RunError, "KeyError: 'x'"),
        (lambda: (each for each in ()), RunError, "pickle"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RunError, "SIGKILL"),
    ],
)
def test_a_failed_job_cancels_the_rest_and_leaves_the_executor_usable(executor, job, kind, words):
    with pytest.raises(kind, match=words):
        executor.map([partial(time.sleep, 600), job])
    assert executor.map([int, str]) == [0, ""]


def test_a_worker_that_died_while_idle_costs_no_job():
    with LocalExecutor(1) as executor:
        (pid,) = executor.map([os.getpid])
        os.kill(pid, signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        assert executor.map([int]) == [0]


def test_children_are_quiet_preloaded_and_out_of_reach_of_ctrl_c(capfd):
    def look():
        os.write(1, b"noise")
        os.write(2, b"noise")
        return "wave" in sys.modules, os.getpgid(0) == os.getpid(), os.getpid()

    with LocalExecutor(1, preload=["wave"]) as executor:
        ((preloaded, own_group, pid),) = executor.map([look])
    assert preloaded and own_group and not psutil.pid_exists(pid)
    assert capfd.readouterr() == ("", "")


def test_threads_follow_the_number_of_workers(monkeypatch):
    monkeypatch.setattr(resources, "usable_cores", lambda: 6)
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "5")

    def threads():
        return os.environ["TF_NUM_INTRAOP_THREADS"], os.environ["OMP_NUM_THREADS"]

    with LocalExecutor(3) as executor:
        assert executor.map([threads]) == [("2", "5")]
        executor.limit(1)
        assert executor.map([threads]) == [("6", "5")]
        assert len(set(executor.map([os.getpid] * 4))) == 1


@pytest.mark.parametrize(("limit", "value"), [("TRIALS_PER_WORKER", 2), ("GROWTH_PER_WORKER", 2**23)])
def test_a_worker_is_replaced_when_old_or_grown(monkeypatch, tmp_path, limit, value):
    monkeypatch.setattr(local, limit, value)
    leak = []

    def train(trial):
        leak.append(b"x" * 2**24)
        return TrialResult(Outcome.COMPLETED, len(leak))

    with LocalExecutor(1) as executor:
        executor.load(lambda: train)
        assert [events_of(executor, number, tmp_path)[-1].result.value for number in range(5)] == [
            1,
            2,
            1,
            2,
            1,
        ]


UNGUARDED_SCRIPT = """
import os, sys, threading, time
from hpsearch.workers.local import LocalExecutor

def job():
    with open(pid_file, "w") as file:
        file.write(str(os.getpid()))
    time.sleep(600)

def main():
    with LocalExecutor(1) as executor:
        executor.map([job])

pid_file = sys.argv[1]
threading.Thread(target=main).start() if sys.argv[2] == "thread" else main()
"""


@pytest.mark.parametrize("started_from", ["main", "thread"])
def test_no_child_outlives_a_killed_parent(tmp_path, started_from):
    script, pid_file = tmp_path / "script.py", tmp_path / "pid"
    script.write_text(UNGUARDED_SCRIPT)
    with subprocess.Popen([sys.executable, script, pid_file, started_from]) as parent:
        try:
            pid = int(wait_until(lambda: pid_file.exists() and pid_file.read_text()))
        finally:
            parent.kill()
    wait_until(lambda: has_ended(pid))


@pytest.mark.parametrize(
    ("membership", "files", "workers"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/b/memory.max": "max"}, 8),
        ("0::/a/b", {"a/cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"memory.max": "2500"}, 2),
        ("0::/", {"memory.max": "10"}, 1),
        (
            "3:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            4,
        ),
        ("4:memory:/x", {"memory/x/memory.limit_in_bytes": "5000"}, 5),
    ],
)
def test_auto_workers_keeps_within_affinity_and_control_groups(
    monkeypatch, tmp_path, membership, files, workers
):
    for name, text in {**files, "membership": membership}.items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(text)
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert auto_workers(bytes_per_worker=1000) == workers
