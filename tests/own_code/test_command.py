"""Any program as the trial."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from hpsearch.trainables.command.output import Output
from hpsearch.trainables.command.reports import Reports
from hpsearch.trainables.context import TrialContext
from hpsearch.trial import Decision
from tests.cli.in_process import hpsearch, succeeding
from tests.own_code.searches import LOSS, searched, settings_of
from tests.small_tables import only_trial, set_up
from tests.study.searching import has_ended, wait_until

STUBBORN = """
trap '' TERM
setsid sh -c 'trap "" TERM; echo $$ >> "$0"; exec sleep 600' "$1" &
sleep 600 & echo $! >> "$1"; echo $$ >> "$1"
until [ "$(wc -l < "$1")" -eq 3 ]; do sleep 0.01; done
echo loss=1; wait
"""


def one_trial(folder, script, *arguments, decision=Decision.CONTINUE, **keys):
    """Its result, and the steps and values that the search heard of."""
    (folder / "train.sh").write_text(script)
    command = ["sh", folder / "train.sh", *arguments]
    trainable = set_up(settings_of(folder, command=command, objective=LOSS, **keys), folder / "job")
    trial, heard = only_trial(trainable.settings, seed=7, checkpoint=folder / "trial/checkpoint"), []
    context = TrialContext(replace(trial, number=4), lambda report: heard.append(report) or decision)
    return trainable.trainer()()(context), [(report.epoch, report.value) for report in heard]


def test_parameters_arrive_as_they_are_and_no_shell_reads_them(tmp_path):
    text = f"a b; $(touch {tmp_path}/hit) 'é' {{x}}"
    space = {"name": text, "rate": 1e-5, "bias": True, "net": {"resnet": {"depth": 18}}}
    script = (
        'printf "%s\\n" "$@" "$HPSEARCH_PARAMS" $HPSEARCH_TRIAL $HPSEARCH_SEED $HPSEARCH_TRIAL_DIR loss=1'
    )
    one_trial(tmp_path, script, "{args}", "{name}", "{{{depth}}}", "{rate:.5f}", "{trial_dir}", space=space)
    *words, params, number, seed, folder, _ = (tmp_path / "trial/output.log").read_text().splitlines()
    flags = ["--bias=true", f"--name={text}", "--net=resnet", "--depth=18", "--rate=1e-05"]
    assert words == [*flags, text, "{18}", "0.00001", folder] and not (tmp_path / "hit").exists()
    assert json.loads(params) == space | {"net": "resnet", "depth": 18}
    assert (number, seed, folder) == ("4", "7", str(tmp_path / "trial"))


def test_a_setting_goes_by_its_full_name_only_where_a_trial_could_have_two(tmp_path):
    space = {"a": {"x": {"size": 1, "rate": 2}, "y": {"rate": 3}}, "b": {"z": {"size": 4}}}
    space = settings_of(tmp_path, command="true", objective=LOSS, space=space).space
    assert space.configure({"a": "x"}) == {"a": "x", "a.x.size": 1, "rate": 2, "b": "z", "b.z.size": 4}
    always, sometimes = space.names()
    assert (set(always), sometimes) == ({"a", "b", "rate", "b.z.size"}, ["a.x.size"])


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["loss=3", "noise", "val_loss=1", "loss: 2e-1, acc: .5"], [(1, 3), (2, 0.2)]),
        (["Epoch: 5 | loss = -1.5.", "step=10", "loss=4"], [(5, -1.5), (10, 4)]),
        (['{"step": 2, "loss": 0.5, "note": "x"}', "{'loss': 0.25, 'epoch': 3.0}"], [(2, 0.5), (3, 0.25)]),
        (["loss=0,5", "loss=12ms", "loss=1.2.3", "train/loss=2"], []),
    ],
)
def test_the_forms_of_a_report(lines, expected):
    reports = Reports(["loss"])
    assert [(step, found["loss"]) for step, found in reports.among(reports.pairs_in(lines))] == expected


def test_the_value_is_the_best_report(tmp_path):
    result, heard = one_trial(tmp_path, "echo loss=3; echo loss=1 size=9; printf '\\033[1mloss=2\\033[0m'")
    assert heard == [(1, 3), (2, 1), (3, 2)]
    assert (result.outcome, result.value, result.best_epoch) == ("completed", 1, 2)
    assert result.metrics == {"loss": 1, "size": 9}


@pytest.mark.parametrize(
    ("script", "outcome", "words"),
    [
        ("echo loss=1; echo no disk >&2; exit 3", "failed", ["status 3", "printed: loss.", "no disk"]),
        ("echo val_loss=1 acc=2", "failed", ["never reported loss", "printed: val_loss, acc."]),
        ("kill -SEGV $$", "failed", ["SIGSEGV", "printed: none."]),
        ("echo loss=nan", "diverged", []),
    ],
)
def test_a_failure_says_what_the_program_printed(tmp_path, script, outcome, words):
    result, _ = one_trial(tmp_path, script)
    assert result.outcome == outcome and all(each in result.reason for each in words)


def test_a_hypertune_trainer_is_heard_past_its_files_hundred_reports(tmp_path):
    (tmp_path / "vertex.py").write_text(
        "import hypertune, time\n"
        "tuner = hypertune.HyperTune()\n"
        "for step in range(1, 151):\n"
        "    tuner.report_hyperparameter_tuning_metric('loss', abs(step - 140) + 1, global_step=step)\n"
        "    print('loss=0'); time.sleep(0.001)\n"
    )
    result, heard = one_trial(tmp_path, f"exec {sys.executable} {tmp_path}/vertex.py")
    assert (result.value, result.best_epoch, heard[-1]) == (1, 140, (150, 11))
    assert heard == sorted(set(heard))


def test_output_of_any_size_and_encoding_is_bounded(tmp_path):
    output = Output(tmp_path / "log")
    assert output.add(b"first \xff\xfe\n") == ["first \ufffd\ufffd"]
    for _ in range(200):
        assert output.add(b"\r 50%|#####" * 6000) == []
    assert output.add(b"\rloss=1\r\n") == ["loss=1"]
    for _ in range(100):
        output.add((b"x" * 999 + b"\n") * 64)
    output.add(b"last")
    output.close()
    log = (tmp_path / "log").read_text()
    assert len(log) < 3.2 * 2**20 and log.startswith("first") and log.endswith("last\n") and "left out" in log


def test_a_pruned_program_may_save_its_work(tmp_path):
    script = "trap 'echo saved; exit' TERM; echo loss=1; while :; do sleep 0.01; done"
    result, _ = one_trial(tmp_path, script, decision=Decision.STOP)
    assert result.outcome == "pruned" and (tmp_path / "trial/output.log").read_text().endswith("saved\n")


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt daemons")


@linux_only
def test_pruning_ends_all_that_ignores_sigterm_and_daemons_too(tmp_path):
    one_trial(tmp_path, STUBBORN, tmp_path / "pids", decision=Decision.STOP)
    assert [has_ended(int(pid)) for pid in (tmp_path / "pids").read_text().split()] == [True] * 3


@linux_only
def test_nothing_outlives_a_killed_search_and_the_retry_finds_its_folder(tmp_path):
    pids, space = tmp_path / "pids", tmp_path / "space.yaml"
    resuming = 'if [ -e "$2/left" ]; then echo loss=0.5; exit; fi; touch "$2/left"'
    (tmp_path / "train.sh").write_text(resuming + STUBBORN)
    space.write_text(f"command: sh train.sh {pids} {{trial_dir}}\nobjective: {json.dumps(LOSS)}")
    line = [sys.executable, "-m", "hpsearch", "run", space, "--trials=1", f"--output={tmp_path}/out"]
    with subprocess.Popen(line) as first:
        wait_until(lambda: pids.exists() and len(pids.read_text().split()) == 3)
        os.kill(first.pid, signal.SIGKILL)
    wait_until(lambda: all(has_ended(int(pid)) for pid in pids.read_text().split()))
    again = subprocess.run([*line, "--json"], capture_output=True, text=True, check=True)
    assert json.loads(again.stdout)["best"]["value"] == 0.5 and (tmp_path / "out/best/left").exists()


def test_a_search_keeps_to_constraints_and_time_limits(tmp_path):
    script = 'case $0 in 1) sleep 600;; esac; echo "loss=$0 size=$((10 - $0))"'
    study = {"sampler": "grid", "trials": 4, "trial_timeout": 2, "constraints": {"size": {"max": 7}}}
    keys = {"command": ["sh", "-c", script, "{n}"], "objective": LOSS, "space": {"n": [1, 2, 3, 4]}}
    summary = searched(tmp_path, study=study, **keys)
    ended = {trial.params["n"]: str(trial.outcome) for trial in summary.trials}
    assert ended == {1: "timed_out", 2: "ruled_out", 3: "completed", 4: "completed"}
    assert summary.best.value == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sh train.sh {rat}", 'Did you mean "rate"'),
        ("sh train.sh {depth}", "not every trial has depth"),
        ("sh trian.sh", "there is no trian.sh"),
        ("./train.sh", "chmod +x"),
        ("absent-program", 'no program "absent-program"'),
        ("sh train.sh > log", "no shell runs it"),
        ("sh train.sh {rate", "do not match"),
        ("sh train.sh {rate:d}", "does not fit"),
    ],
)
def test_a_wrong_command_is_refused_before_a_study_exists(tmp_path, line, message):
    (tmp_path / "train.sh").touch()
    space = "space: {rate: [0.1, 0.2], net: {deep: {depth: [2, 3]}, flat: {}}}"
    (tmp_path / "space.yaml").write_text(f"command: {line}\nobjective: mae\n{space}")
    status, _, error = hpsearch("run", tmp_path / "space.yaml", "--output", tmp_path / "out")
    assert status == 2 and "space.yaml:1: command" in error and message in " ".join(error.split())
    assert not (tmp_path / "out").exists()


def test_check_shows_the_command_line(tmp_path):
    (tmp_path / "space.yaml").write_text("command: echo {args}\nobjective: mae\nspace: {name: a b, n: 3}")
    assert "echo --n=3 '--name=a b'" in succeeding("check", tmp_path / "space.yaml")[0]
