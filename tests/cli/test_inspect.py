import csv
import io
import json
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from hpsearch.base.errors import InputError
from hpsearch.cli.app import app
from hpsearch.search.opening import open_study
from tests.study.fakes import FakeTrainer
from tests.study.searching import FINGERPRINT, run, settings_for


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """A space file whose data does not exist, and its study's trials, of which the last still runs."""
    folder = tmp_path_factory.mktemp("inspect")
    space = folder / "study.yaml"
    space.write_text("data: {train: absent.csv, label: y}\noutput: out\n")
    run(settings_for(folder / "out", objective="r2"), FakeTrainer(faults={1: "raise", 2: "diverge"}))
    with open_study(settings_for(folder / "out", objective="r2", trials=9), FINGERPRINT) as study:
        study.ask()
        return str(space), study.trials()


def command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_status(searched):
    space, trials = searched
    best = max(trials, key=lambda trial: trial.value or 0)
    status = json.loads(command("status", space, "--json"))
    assert (status["done"], status["total"], status["objective"]) == (
        6,
        9,
        {"name": "r2", "direction": "maximize"},
    )
    assert status["outcomes"] == {"completed": 4, "failed": 1, "diverged": 1, "running": 1}
    assert (status["best"]["number"], status["best"]["params"]) == (best.number, best.params)
    text = command("status", space)
    assert "6 of 9 done: 4 completed" in text
    assert re.search(r"\nRunning +trial +step .*\n +6 .* process \d+ on ", text)
    assert f"trial {best.number}: r2 {best.value:.5g} at epoch 5" in text


def test_trials_agree_as_table_csv_and_json(searched):
    space, trials = searched
    listed = json.loads(command("trials", space, "--json"))
    assert [(row["params"], row["value"]) for row in listed] == [(each.params, each.value) for each in trials]
    rows = list(csv.DictReader(io.StringIO(command("trials", space, "--csv"))))
    assert [float(row["params.learning_rate"]) for row in rows] == [
        each.params["learning_rate"] for each in trials
    ]
    assert [row["outcome"] for row in rows] == [row["outcome"] for row in listed]
    header, *lines = command("trials", space).splitlines()
    assert header.split()[:3] == ["trial", "outcome", "r2"]
    assert [line.split()[1] for line in lines[:7]] == [row["outcome"] for row in listed]
    assert "Trial 1, failed: ValueError: the real cause" in lines[8]


def test_top_lists_the_best_first(searched):
    space, trials = searched
    top = json.loads(command("trials", space, "--json", "--top", "2"))
    assert [row["value"] for row in top] == sorted(
        (each.value for each in trials if each.value), reverse=True
    )[:2]


@pytest.mark.parametrize("name", ["status", "trials", "dashboard"])
def test_a_missing_study_is_explained_and_not_created(searched, tmp_path, name):
    with pytest.raises(InputError, match="There is no study"):
        command(name, searched[0], "--output", str(tmp_path / "none"))
    assert list(tmp_path.iterdir()) == []


def test_looking_never_imports_tensorflow(searched):
    program = (
        "import sys; from hpsearch.cli.app import app\n"
        "for words in (['status'], ['trials', '--csv']): app([*words, sys.argv[1]], standalone_mode=False)\n"
        "assert not {'tensorflow', 'keras'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program, searched[0]], check=True, capture_output=True)
