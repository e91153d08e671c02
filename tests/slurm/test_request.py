"""What is asked of Slurm, and the settings that are refused. None of it needs a cluster."""

import subprocess

import pytest

from hpsearch.base.errors import InputError
from hpsearch.config.loading import load_settings
from hpsearch.launchers import resources
from hpsearch.launchers.slurm import request
from hpsearch.launchers.slurm.endings import ending, state_in
from hpsearch.launchers.slurm.scheduler import Refusal
from tests.cli.in_process import hpsearch
from tests.slurm.searches import Search


def settings_with(**layer):
    return load_settings([{"command": "true {x}", "objective": "loss", "space": {"x": [1]}, **layer}])[0]


def test_resources_are_divided_among_the_nodes_and_options_come_last():
    settings = settings_with(
        resources={"gpus": 8, "cpus": 16, "memory": "64GiB", "nodes": 2},
        slurm={
            "time": "1-00:00:30",
            "options": {"--mail_type": "FAIL", "exclusive": True, "nice": 1, "gres": False},
        },
        study={"grace": "2m"},
    )
    asked = request.for_trials(settings)
    expected = {"--nodes=2", "--cpus-per-task=8", "--mem=32768M", "--time=1441", "--signal=B:USR2@125"}
    assert expected | {"--mail-type=FAIL", "--exclusive", "--nice=1"} <= set(asked) and "gres" not in str(
        asked
    )


def test_the_detached_command_asks_for_no_card():
    slurm = {"partition": "gpu", "account": "lab", "options": {"constraint": "a100", "qos": "long"}}
    settings = settings_with(resources={"gpus": 0.5}, slurm=slurm)
    assert "--gres=gpu:1" in request.for_trials(settings)
    asked = request.for_the_command(settings)
    assert {"--partition=gpu", "--account=lab", "--qos=long"} <= set(asked)
    assert "gres" not in str(asked) and "a100" not in str(asked)


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ({"slurm": {"time": 240}}, "with its unit"),
        ({"slurm": {"time": "1m"}}, "at least 2m"),
        ({"slurm": {"options": {"output": "x"}}}, "needs this option"),
        ({"slurm": {"options": {"nodes": 2}}}, "resources.nodes"),
        ({"slurm": {"options": {"C": "a100"}}}, "long name"),
        ({"resources": {"gpus": 3, "nodes": 2}}, "3 cannot be divided among 2 nodes"),
    ],
)
def test_a_request_that_cannot_work_is_refused(layer, words):
    with pytest.raises(InputError, match=words):
        request.for_trials(settings_with(**layer))


@pytest.mark.parametrize(
    ("layer", "flags", "words"),
    [
        ({"resources": {"nodes": 2}}, [], "only with --slurm"),
        ({}, ["--detach"], "needs --slurm"),
        ({}, ["--slurm", "--ray=auto"], "either on Ray or on Slurm"),
        ({}, ["--slurm"], "needs sbatch"),
    ],
)
def test_flags_that_do_not_fit_are_refused(tmp_path, monkeypatch, layer, flags, words):
    monkeypatch.setenv("PATH", "")
    status, _, error = hpsearch("run", Search(tmp_path, **layer).space, *flags)
    assert status == 2 and words in error


def test_values_in_the_script_stay_text(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.executable", "printf")
    values = ["a b", "$(touch owned)", "it's", "x\n#SBATCH --exclusive", "`touch owned`; *"]
    script = request.script(["exec() { shift 4; printf '%s|' \"$@\"; }"], "agent", values)
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split("|")[:-1] == values and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "will_pass"),
    [
        ("QOSMaxSubmitJobPerUserLimit\nJob violates accounting/QOS policy (job submit limit, ...)", True),
        ("QOSMaxWallDurationPerJobLimit\nJob violates accounting/QOS policy (job submit limit, ...)", False),
        ("Batch job submission failed: Socket timed out on send/recv operation", True),
        ("Invalid account or account/partition combination specified", False),
    ],
)
def test_only_some_refusals_are_waited_out(words, will_pass):
    assert Refusal(words).will_pass == will_pass


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("*** JOB 5 ON n1 CANCELLED AT 2025-01-02T09:15:33 DUE TO PREEMPTION ***", "interrupted"),
        ("*** JOB 5 ON n1 CANCELLED AT 2025-01-02T09:15:33 DUE TO TIME LIMIT ***", "lost"),
        ("Detected 1 oom-kill event(s) in StepId=5.batch.", "crashed"),
    ],
)
def test_the_log_tells_whose_fault_an_ending_was(log, kind):
    assert ending(state_in(log), "5").kind == kind


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/job", "job/memory.events"), ("4:memory:/job", "memory/job/memory.oom_control")],
)
def test_the_kernels_kills_are_counted(monkeypatch, tmp_path, membership, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("oom_kill_disable 0\noom_kill 3\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    assert resources.memory_kills() == 3
