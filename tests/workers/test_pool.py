"""The contract of a `Pool`, with each `Launcher`, and then what only local processes do."""

import inspect
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from hpsearch.base.errors import InputError, RunError, SettingError
from hpsearch.base.trial import Decision, Outcome, Trial, TrialResult
from hpsearch.launchers import pool as pool_module
from hpsearch.launchers import resources
from hpsearch.launchers.local import local_pool
from hpsearch.launchers.pool import Crashed, Finished, Reported
from hpsearch.launchers.resources import auto_workers
from tests.study.fakes import FakeTrainer
from tests.study.searching import has_ended, wait_until
from tests.workers.groups import pool_of_two


@pytest.fixture
def job_folder(tmp_path):
    (tmp_path / "chief").mkdir()
    return tmp_path / "chief"


@pytest.fixture(params=["local", "forks", "multi"])
def pool(request, job_folder):
    """`test_ray.py` and `tests/slurm` run the same tests on their clusters."""
    is_local = request.param != "multi"
    with (
        local_pool(2, forks=request.param == "forks") if is_local else pool_of_two(job_folder.parent) as pool
    ):
        yield pool


def contract():
    tests = {name: test for name, test in globals().items() if name.startswith("test_")}
    return {name: test for name, test in tests.items() if "pool" in inspect.signature(test).parameters}


def begin(pool, number, folder):
    wait_until(lambda: pool.poll(0.05) or pool.has_idle_worker())
    (folder / str(number)).mkdir(exist_ok=True)
    pool.start(Trial(number, {}, 0, folder / str(number) / "checkpoint"))


def events_of(pool, number, folder, stop_at=None, decision=Decision.STOP, otherwise=Decision.CONTINUE):
    begin(pool, number, folder)
    events = []
    while not events or isinstance(events[-1], Reported):
        for event in pool.poll(1):
            events.append(event)
            if isinstance(event, Reported):
                pool.answer(number, decision if event.report.epoch == stop_at else otherwise)
    return events


def fail_with(error):
    def job():
        raise error

    return job


def test_a_trial_reports_each_epoch_and_obeys_the_answer(pool, tmp_path):
    pool.load(FakeTrainer())
    *reports, end = events_of(pool, 4, tmp_path, stop_at=2)
    assert [(each.number, each.report.epoch) for each in reports] == [(4, 1), (4, 2)]
    assert end == Finished(4, TrialResult(Outcome.PRUNED, 1.5, 2, {"rmse": 1.5}))


@pytest.mark.parametrize("leave", [1, 32])
def test_a_paused_trial_brings_home_its_checkpoint_and_goes_on_from_it(pool, tmp_path, leave):
    def train(trial):
        first = int(trial.checkpoint.read_text()) + 1 if trial.checkpoint.exists() else 1
        for epoch in range(first, 50):
            if trial.report(epoch, {}) == Decision.PAUSE:
                trial.checkpoint.write_text(str(epoch))
                return TrialResult(Outcome.PAUSED)
        return TrialResult(Outcome.COMPLETED)

    pool.load(lambda: train)
    *reports, end = events_of(pool, 0, tmp_path, 2, Decision.PAUSE, leave)
    assert end.result.outcome == Outcome.PAUSED
    assert int((tmp_path / "0" / "checkpoint").read_text()) == len(reports) <= 1 + leave
    assert events_of(pool, 0, tmp_path, otherwise=32)[0].report.epoch == len(reports) + 1


def test_a_trial_finds_its_whole_folder_and_no_other_and_its_changes_come_home(pool, tmp_path):
    def contents(folder):
        return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}

    def train(trial):
        found = contents(trial.folder)
        (trial.folder / "old").unlink(missing_ok=True)
        (trial.folder / "logs").mkdir(exist_ok=True)
        for text in "123":
            (trial.folder / "logs" / "output").write_text(text)
            trial.report(int(text), {})
        return TrialResult(Outcome.COMPLETED, metrics=found)

    home, left = tmp_path / "0", {"old": "a", "weights/last": "b", "empty": ""}
    (home / "weights").mkdir(parents=True)
    for name, text in left.items():
        (home / name).write_text(text)
    untouched = (home / "weights" / "last").stat().st_ino
    pool.load(lambda: train)
    assert events_of(pool, 0, tmp_path)[-1].result.metrics == left
    assert contents(home) == {"weights/last": "b", "empty": "", "logs/output": "3"}
    assert (home / "weights" / "last").stat().st_ino == untouched
    assert events_of(pool, 1, tmp_path)[-1].result.metrics == {}


def test_files_of_any_name_in_the_job_folder_reach_the_workers(pool, job_folder):
    def look():
        script = subprocess.run([job_folder / "code" / "train"], capture_output=True, text=True)
        return script.stdout, [(job_folder / name).read_text() for name in names]

    names = ["Makefile", "draft", "lock", ".env", "code/train"]
    (job_folder / "code").mkdir()
    for name in names:
        (job_folder / name).write_text(f"#!/bin/sh\necho {name}")
    (job_folder / "code" / "train").chmod(0o700)
    assert pool.map([look]) == [("code/train\n", [f"#!/bin/sh\necho {name}" for name in names])]


def test_workers_that_crash_or_are_killed_are_replaced(pool, tmp_path):
    pool.load(FakeTrainer(faults={0: "abort", 1: "kill", 2: "hang"}))
    ends = [events_of(pool, number, tmp_path)[-1] for number in (0, 1)]
    assert [(type(end), end.from_outside) for end in ends] == [(Crashed, False), (Crashed, True)]
    begin(pool, 2, tmp_path)
    pool.kill(2)
    assert events_of(pool, 3, tmp_path)[-1].result.outcome == Outcome.COMPLETED


@pytest.mark.parametrize(
    ("factory", "kind", "words"),
    [
        (fail_with(InputError("no such column")), InputError, "no such column"),
        (fail_with(ImportError("no keras")), RunError, "ImportError: no keras"),
        (partial(os._exit, 3), RunError, "No worker could be started.*status 3"),
    ],
)
def test_a_trainer_that_cannot_be_built_is_fatal(pool, factory, kind, words):
    pool.load(factory)
    with pytest.raises(kind, match=words):
        wait_until(lambda: pool.poll(0.05))


def test_jobs_run_side_by_side_and_answer_in_order(pool, tmp_path):
    def meet(me, other):
        (tmp_path / me).touch()
        while not (tmp_path / other).exists():
            time.sleep(0.01)
        return me

    if pool.launcher.size() == 1:  # A group is one worker, so there is nobody to meet.
        (tmp_path / "b").touch()
    jobs = [partial(meet, "a", "b"), partial(meet, "b", "a"), partial(bytes, 3_000_000)]
    assert pool.map(jobs) == ["a", "b", bytes(3_000_000)]


@pytest.mark.parametrize(
    ("job", "kind", "words"),
    [
        (fail_with(SettingError(("export", "formats"), "no.")), SettingError, "export.formats: no."),
        (fail_with(KeyError("x")), RunError, "KeyError: 'x'"),
        (lambda: (each for each in ()), RunError, "pickle"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RunError, "SIGKILL"),
    ],
)
def test_a_failed_job_cancels_the_rest_and_leaves_the_pool_usable(pool, job, kind, words):
    sleep = partial(time.sleep, 600)
    with pytest.raises(kind, match=words):
        pool.map([sleep, job] if pool.launcher.size() > 1 else [job, sleep])
    assert pool.map([int, str]) == [0, ""]


def test_a_job_whose_worker_is_killed_is_run_again(tmp_path):
    def die_twice():
        (tmp_path / str(os.getpid())).touch()
        if len(list(tmp_path.iterdir())) <= 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return "done"

    with local_pool(1) as pool:
        assert pool.map([die_twice]) == ["done"]


def test_a_worker_that_died_while_idle_costs_no_job():
    with local_pool(1) as pool:
        (pid,) = pool.map([os.getpid])
        os.kill(pid, signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        assert pool.map([int]) == [0]


@pytest.mark.parametrize("forks", [False, True])
def test_children_are_quiet_preloaded_and_out_of_reach_of_ctrl_c(capfd, forks):
    def look():
        os.write(1, b"noise")
        os.write(2, b"noise")
        return "wave" in sys.modules, os.getpgid(0) == os.getpid(), os.getpid()

    with local_pool(1, preload=["wave"], forks=forks) as pool:
        ((preloaded, own_group, pid),) = pool.map([look])
    assert preloaded and own_group and not psutil.pid_exists(pid)
    assert capfd.readouterr() == ("", "")


def test_forks_have_their_own_environment_and_a_dead_template_is_replaced():
    def look():
        return os.getppid(), os.environ["CUDA_VISIBLE_DEVICES"]

    with local_pool(2, gpus=["a", "b"], forks=True) as pool:
        templates, cards = zip(*pool.on_each_worker(look), strict=True)
        [first] = set(templates)
        assert first != os.getpid() and sorted(cards) == ["a", "b"]
        os.kill(first, signal.SIGKILL)
        second = wait_until(lambda: (parent := pool.map([os.getppid])[0]) not in (first, 1) and parent)
    assert not psutil.pid_exists(second)


def test_a_fork_that_a_cluster_signals_with_its_template_is_known_to_have_been_told_to_stop(tmp_path):
    def train(trial):
        os.kill(os.getppid(), signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGTERM)

    with local_pool(1, forks=True) as pool:
        pool.load(lambda: train)
        [end] = events_of(pool, 0, tmp_path)
    assert end.from_outside and "SIGTERM" in end.reason


def test_threads_follow_the_number_of_workers(monkeypatch):
    monkeypatch.setattr(resources, "usable_cores", lambda: 6)
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "5")

    def threads():
        return os.environ["TF_NUM_INTRAOP_THREADS"], os.environ["OMP_NUM_THREADS"]

    with local_pool(3) as pool:
        assert pool.map([threads]) == [("2", "5")]
    with local_pool(1) as pool:
        assert pool.map([threads]) == [("6", "5")]
        assert len(set(pool.map([os.getpid] * 4))) == 1


@pytest.mark.parametrize(("limit", "value"), [("TRIALS_PER_WORKER", 2), ("GROWTH_PER_WORKER", 2**23)])
def test_a_worker_is_replaced_when_old_or_grown(monkeypatch, tmp_path, limit, value):
    monkeypatch.setattr(pool_module, limit, value)
    leak = []

    def train(trial):
        leak.append(b"x" * 2**24)
        return TrialResult(Outcome.COMPLETED, len(leak))

    with local_pool(1) as pool:
        pool.load(lambda: train)
        assert [events_of(pool, number, tmp_path)[-1].result.value for number in range(5)] == [
            1,
            2,
            1,
            2,
            1,
        ]


UNGUARDED_SCRIPT = """
import os, sys, threading, time
from hpsearch.launchers.local import local_pool

def job():
    with open(pid_file, "w") as file:
        file.write(str(os.getpid()))
    time.sleep(600)

def main():
    with local_pool(1, forks=sys.argv[3] == "True") as pool:
        pool.map([job])

pid_file = sys.argv[1]
threading.Thread(target=main).start() if sys.argv[2] == "thread" else main()
"""


@pytest.mark.parametrize(("started_from", "forks"), [("main", False), ("thread", False), ("thread", True)])
def test_no_child_outlives_a_killed_parent(tmp_path, started_from, forks):
    script, pid_file = tmp_path / "script.py", tmp_path / "pid"
    script.write_text(UNGUARDED_SCRIPT)
    with subprocess.Popen([sys.executable, script, pid_file, started_from, str(forks)]) as parent:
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
