"""Any program as the trial."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from hpsearch.base.trial import Decision
from hpsearch.base.trial_folder import is_held
from hpsearch.trials.command.output import Output
from hpsearch.trials.context import TrialContext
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


def test_the_value_is_the_best_report(tmp_path):
    result, heard = one_trial(tmp_path, "echo loss=3; echo loss=1 size=9; printf '\\033[1mloss=2\\033[0m'")
    assert heard == [(1, 3), (2, 1), (3, 2)]
    assert (result.outcome, result.value, result.best_epoch) == ("completed", 1, 2)
    assert result.metrics == {"loss": 1, "size": 9}
    assert result.attributes == {
        "best_report": {"step": 2, "value": 1},
        "last_report": {"step": 3, "value": 2},
    }


def test_the_last_report_can_be_taken_and_is_heard_however_many_came(tmp_path):
    result, heard = one_trial(tmp_path, "seq -f loss=%g 1500", reports={"take": "last"})
    assert (result.value, result.best_epoch, heard[-1]) == (1500, 1500, (1500, 1500)) and len(heard) < 1100


def test_a_paused_trial_keeps_what_it_reported_also_as_it_saved(tmp_path):
    script = """
    [ -e "$1/saved" ] && { cat "$1/saved"; exit; }
    trap 'touch "$1/saved"; echo epoch=2 loss=1; exit' TERM; echo epoch=1 loss=2; while :; do sleep 0.01; done
    """
    paused, _ = one_trial(tmp_path, script, "{trial_dir}", decision=Decision.PAUSE)
    assert (paused.outcome, paused.value) == ("paused", 2)
    finished, heard = one_trial(tmp_path, script, "{trial_dir}")
    assert (finished.outcome, finished.value, heard) == ("completed", 1, [(2, 1)])


def test_an_ambiguous_objective_stops_the_search_at_once(tmp_path):
    (tmp_path / "train.sh").write_text("echo train loss: 0.1; echo val loss: 0.4; sleep 600")
    space = f"command: sh train.sh {{x}}\nobjective: {json.dumps(LOSS)}\nspace: {{x: {{min: 0.0, max: 1.0}}}}"
    (tmp_path / "space.yaml").write_text(space)
    status, _, error = hpsearch("run", tmp_path / "space.yaml", "--output", tmp_path / "out", "--workers=1")
    assert status == 2 and "space.yaml:2: objective" in error
    assert "train loss: 0.1" in error and "{name: val loss, direction: minimize}" in error


def test_pruning_does_not_hide_an_ambiguity(tmp_path):
    script = "trap '' TERM; echo train loss: 0.1; sleep 0.2; echo val loss: 0.4"
    result, heard = one_trial(tmp_path, script, decision=Decision.STOP)
    assert (result.outcome, result.setting_to_change, heard) == ("failed", ("objective",), [(1, 0.1)])


def test_null_lists_dotted_names_and_the_seed_have_a_spelling(tmp_path):
    command = ["x", "{args}", "--a={a}", "a={a:.2f}", "{b}", "{model.lr}", "{seed}"]
    line = settings_of(tmp_path, command=command, objective=LOSS).command
    words = line.arguments({"a": None, "b": [64, "é"], "model.lr": 0.1}, tmp_path, 7)
    assert words == ["x", '--b=[64,"é"]', "--model.lr=0.1", "a=null", '[64,"é"]', "0.1", "7"]


def test_a_parameter_named_seed_is_not_the_trials_seed(tmp_path):
    space = {"net": {"flat": {}}, "start": {"zeros": {}}, "other": {"drawn": {"seed": 3}}}
    one_trial(tmp_path, 'echo "$@" loss=1', "--seed={seed}", space=space)
    assert (tmp_path / "trial/output.log").read_text() == "--seed=3 loss=1\n"


@pytest.mark.skipif(not shutil.which("less"), reason="needs less")
def test_no_pager_waits_for_a_key(tmp_path, monkeypatch):
    monkeypatch.setenv("PAGER", "sleep 600")
    monkeypatch.setenv("TERM", "xterm")
    script = f'{sys.executable} -c "help(dict)"; for p in "$PAGER" less more; do seq 500 | $p; done'
    assert one_trial(tmp_path, script + "; echo loss=1")[0].value == 1


@pytest.mark.parametrize(
    ("script", "outcome", "words"),
    [
        ("echo loss=1; echo no disk >&2; exit 3", "failed", ["status 3", "printed: loss.", "no disk"]),
        ("echo val_loss=1 acc=2", "failed", ["never reported loss", "printed: val_loss, acc."]),
        ("kill -SEGV $$", "failed", ["SIGSEGV", "printed: none."]),
        ("echo loss=1; echo loss=nan", "diverged", ["last loss was nan, at step 2"]),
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


def test_no_report_of_successive_hypertune_objects_is_lost(tmp_path):
    (tmp_path / "vertex.py").write_text(
        "import hypertune, os\n"
        "for step in range(30):\n"
        "    hypertune.HyperTune().report_hyperparameter_tuning_metric('Loss', abs(step - 1), step)\n"
        "open(os.environ['AIP_MODEL_DIR'] + 'model', 'w')\n"
    )
    result, heard = one_trial(tmp_path, f'exec {sys.executable} "$1"', tmp_path / "vertex.py")
    assert (result.value, heard) == (0, [(step, abs(step - 1)) for step in range(30)])
    assert (tmp_path / "trial/model/model").exists() and not (tmp_path / "trial/logs").exists()


def test_output_of_any_size_and_encoding_is_bounded(tmp_path):
    output = Output(tmp_path / "log")
    assert output.add(b"first \xff\xfe\n") == [("first \ufffd\ufffd", False)]
    for _ in range(20):
        assert set(output.add(b"\r 50%|#####" * 6000)) == {(" 50%|#####", True)}
    assert output.add(b"\rloss=1\r") + output.add(b"\n") == [(" 50%|#####", True), ("loss=1", False)]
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
    one_trial(tmp_path, STUBBORN, tmp_path / "pids", decision=Decision.STOP, study={"grace": 0.2})
    assert [has_ended(int(pid)) for pid in (tmp_path / "pids").read_text().split()] == [True] * 3


@linux_only
def test_what_a_finished_program_leaves_running_gets_little_grace(tmp_path):
    result, _ = one_trial(tmp_path, STUBBORN.replace("; wait", ""), tmp_path / "pids", study={"grace": "1h"})
    assert result.value == 1 and not is_held(tmp_path / "trial")


def test_a_program_saves_and_is_heard_after_its_worker_was_killed(tmp_path):
    script = """
    [ -e "$1/saved" ] && { echo epoch=3 loss=3; exit; }
    save() { until [ -e "$1/go" ]; do sleep 0.01; done; seq 20000; echo epoch=2 loss=1; touch "$1/saved"; }
    trap 'save "$1"; exit' TERM
    echo epoch=1 loss=2; sleep 600 & wait
    """
    folder, log = tmp_path / "trial", tmp_path / "trial/output.log"
    code = (
        "import pathlib, sys; from tests.own_code.test_command import one_trial\n"
        "one_trial(pathlib.Path(sys.argv[1]), sys.argv[2], '{trial_dir}')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code, tmp_path, script], cwd=Path(__file__).parents[2]
    ) as worker:
        wait_until(lambda: log.exists() and "loss=2" in log.read_text())
        worker.kill()
    assert is_held(folder)
    (folder / "go").touch()
    result, heard = one_trial(tmp_path, script, "{trial_dir}")
    assert (result.value, result.best_epoch, heard) == (1, 2, [(3, 3)])
    assert log.read_text().endswith("20000\nepoch=2 loss=1\nepoch=3 loss=3\n")


@linux_only
def test_nothing_outlives_a_killed_search_and_the_retry_finds_its_folder(tmp_path):
    pids, space = tmp_path / "pids", tmp_path / "space.yaml"
    resuming = 'if [ -e "$2/left" ]; then echo loss=0.5; exit; fi; touch "$2/left"'
    (tmp_path / "train.sh").write_text(resuming + STUBBORN)
    space.write_text(
        f"command: sh train.sh {pids} {{trial_dir}}\nobjective: {json.dumps(LOSS)}\nstudy: {{grace: 1}}"
    )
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
        ("sh train.sh --depth={depth}", "searches rate, which the program is never given"),
    ],
)
def test_a_wrong_command_is_refused_before_a_study_exists(tmp_path, line, message):
    (tmp_path / "train.sh").touch()
    space = "space: {rate: [0.1, 0.2], net: {deep: {depth: [2, 3]}, flat: {}}}"
    (tmp_path / "space.yaml").write_text(f"command: {line}\nobjective: mae\n{space}")
    status, _, error = hpsearch("run", tmp_path / "space.yaml", "--output", tmp_path / "out")
    assert status == 2 and "space.yaml:1: command" in error and message in " ".join(error.split())
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("line", ["sh train.sh", "python -m reads", "env READS=HPSEARCH_PARAMS true"])
def test_a_program_that_visibly_reads_the_variable_needs_no_placeholder(tmp_path, line):
    for name in ("train.sh", "reads.py"):
        (tmp_path / name).write_text("# Reads HPSEARCH_PARAMS.")
    (tmp_path / "space.yaml").write_text(f"command: {line}\nobjective: mae\nspace: {{rate: [1, 2]}}")
    assert line in succeeding("check", tmp_path / "space.yaml")[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("command: echo\nreports: {pattern: '(mae'}", "not a regular expression"),
        ("command: echo\nreports: {pattern: 'mae (.*)'}", "in a group with its name"),
        ("command: echo\nreports: {pattern: '(?P<loss>.*)'}", "no group for mae"),
        ("function: tune.py:objective\nreports: {take: last}", "unknown key"),
    ],
)
def test_wrong_reports_are_refused_before_a_study_exists(tmp_path, keys, message):
    (tmp_path / "space.yaml").write_text(f"{keys}\nobjective: mae")
    status, _, error = hpsearch("run", tmp_path / "space.yaml", "--output", tmp_path / "out")
    assert status == 2 and "space.yaml:2: reports" in error and message in " ".join(error.split())
    assert not (tmp_path / "out").exists()


def test_check_shows_the_command_line(tmp_path):
    (tmp_path / "space.yaml").write_text("command: echo {args}\nobjective: mae\nspace: {name: a b, n: 3}")
    assert "echo --n=3 '--name=a b'" in succeeding("check", tmp_path / "space.yaml")[0]
