"""The commands that steer a search, on a real command."""

import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from hpsearch.config.loading import load_settings
from hpsearch.job.steps import run_search
from hpsearch.job.watching import _LogReader
from hpsearch.trials.command.output import Output
from tests.cli.in_process import hpsearch, succeeding
from tests.study.searching import trials_of, wait_until

SECRET = "correct-horse-battery"
SPACE = f"""
command: sh train.sh {{x}} {{note}} {{config}} {{seed}}
config: base.yaml
objective: {{name: loss, direction: minimize}}
env: {{API_KEY: {SECRET}, MODE: fast}}
space:
  x: {{min: 1, max: 100}}
  note: "it's $HOME; `id`"
study: {{trials: 3, workers: 1, sampler: random, pruner: none, grace: 5}}
output: out
"""
SCRIPT = """
echo "got $1|$2|$4|$HPSEARCH_SEED|$MODE|$(cat "$3" | tr '\\n' '|')"
echo "key $API_KEY"
touch "$HPSEARCH_TRIAL_DIR/model"
trap 'echo saved; exit 1' TERM
echo "loss=$1"
while [ -e "hold-$HPSEARCH_TRIAL" ]; do sleep 0.05; done
"""


def write_space(folder):
    (folder / "train.sh").write_text(SCRIPT)
    (folder / "base.yaml").write_text("x: 5\nname: 'a %s b'\n")
    (space := folder / "space.yaml").write_text(SPACE)
    return space


def search(space):
    return run_search(load_settings([space])[0], [], export=True)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    search(space := write_space(tmp_path_factory.mktemp("a folder")))
    return space


@pytest.mark.parametrize("source", ["space.yaml", "out"])
def test_the_shown_line_repeats_the_trial_in_a_fresh_folder(finished, source):
    shown = json.loads(succeeding("show", finished.parent / source, 1, "--json")[0])
    assert SECRET not in shown["command"]
    assert "'API_KEY=***'" in shown["command"]
    before = set(Path(shown["folder"]).parent.iterdir())
    line = shown["command"].replace("MODE=***", "MODE=fast")  # A folder knows no variable's value.
    repeated = subprocess.run(["sh", "-c", line], capture_output=True, text=True, check=True, cwd="/")
    assert repeated.stdout.splitlines()[0] == Path(shown["log"]).read_text().splitlines()[0]
    [fresh] = set(Path(shown["folder"]).parent.iterdir()) - before
    assert (fresh / "model").exists()


def test_show_defaults_to_the_best_trial_and_logs_hide_secrets(finished):
    best = json.loads((finished.parent / "out/best/info.json").read_text())
    assert succeeding("show", finished)[0].startswith(f"Trial      {best['trial']}, completed\n")
    assert succeeding("logs", finished, best["trial"])[0].endswith(f"key ***\nloss={best['params']['x']}\n")


@pytest.mark.parametrize(
    ("command", "words", "message"),
    [
        ("logs", [], "Give one trial's number"),
        ("logs", [7], "has no trial 7"),
        ("show", [0, 1], "Give one trial's number"),
        ("stop", ["l"], '"l" is neither a space file nor the number of a trial'),
        ("discard", [], "Give the trials to discard"),
        ("add", ["x", "3"], "neither a space file nor NAME=VALUE"),
        ("add", ["x=3", "x=4"], "given twice"),
        ("add", ["xx=3"], 'Did you mean "x"'),
        ("add", ["x=300"], "300 is outside the space"),
    ],
)
def test_wrong_words_are_refused(finished, command, words, message):
    status, _, error = hpsearch(command, finished, *words)
    assert (status, message in error) == (2, True), error


def test_best_follows_a_discard_at_the_next_export(tmp_path):
    first = search(space := write_space(tmp_path)).best.number
    assert f"best/ holds trial {first} until" in succeeding("discard", tmp_path / "out", first)[0]
    assert succeeding("add", space, "x=1")[0].startswith("Trial 3 is queued: x=1\nNo trial is running")
    assert "Queued     trial 3: x=1" in succeeding("status", space)[0]
    assert search(space).info["trial"] == 3
    assert "budget of 3 is used up" in succeeding("add", space, "x=2")[0]


@pytest.mark.slow
def test_a_running_search_is_watched_and_stopped_from_another_process(tmp_path):
    space = write_space(tmp_path)
    holds = [tmp_path / "hold-0", tmp_path / "hold-1"]
    for hold in holds:
        hold.touch()

    def reported(number):
        running = json.loads(succeeding("status", space, "--json")[0])["running"]
        return next((each for each in running if each["number"] == number and each["step"]), None)

    command = [sys.executable, "-m", "hpsearch", "run", space]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            wait_until(lambda: run.poll() or trials_of(load_settings([space])[0]))
            trial = wait_until(lambda: reported(0))
            assert trial["value"] == trial["params"]["x"]
            with patch("hpsearch.cli.inspect.time") as clock:
                clock.sleep.side_effect = [None, KeyboardInterrupt]
                watched = succeeding("status", space, "--watch")[0]
            assert watched.count(f"x={trial['params']['x']}") == watched.count("output.log") == 1
            assert succeeding("stop", space, 0)[0] == "Trial 0 is stopped.\n"
            assert succeeding("logs", space, 0, "--follow")[0].endswith("saved\n")
            wait_until(lambda: reported(1))
            assert "once these trials have ended: 1" in succeeding("stop", space)[0]
            wait_until(lambda: "No more trials" in run.stderr.readline())
        finally:
            for hold in holds:
                hold.unlink()
        out, error = run.communicate()
    assert run.returncode == 0, error
    assert "2 trials (1 stopped, 1 completed)" in out
    assert "`hpsearch stop`. Run it again to go on." in out
    assert json.loads((tmp_path / "out/best/info.json").read_text())["trial"] == 1


def test_a_followed_log_gives_each_line_once_when_its_middle_is_cut(tmp_path):
    output, reader, seen = Output(log := tmp_path / "log"), _LogReader(), []
    lines = [f"{number:0999}\n" for number in range(5000)]
    for start in range(0, len(lines), 500):
        output.add("".join(lines[start : start + 500]).encode())
        seen += reader.lines(log, is_last=False)
    output.close()
    assert "left out" in log.read_text()
    assert seen == lines
