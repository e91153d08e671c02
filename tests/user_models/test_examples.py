"""The two examples, from the command line: each searches with two workers, resumes and exports."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hpsearch

EXAMPLES = Path(__file__).parents[2] / "search_spaces"


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "hpsearch", *map(str, arguments), "--json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", ["hypermodel", "images"])
def test_an_example(tmp_path, name):
    shared = (EXAMPLES / f"{name}.yaml", "--output", tmp_path, "--set=training.epochs=4")
    command("run", *shared, "--workers=2", "--trials=2", "--no-export")
    before = command("trials", *shared)
    finished = command("run", *shared, "--workers=2", "--trials=4")
    assert (finished["trials"], command("trials", *shared)[:2]) == (4, before)
    info, model = finished["info"], hpsearch.load(tmp_path)
    assert info["formats"] == ["keras", "saved_model"]
    assert "learning_rate" in (tmp_path / "report.html").read_text("utf-8")
    if name == "hypermodel":
        assert model.evaluate(EXAMPLES / "flights.csv")["mae"] < info["test_constant"]["mae"]
    else:
        assert set(info["params"]) == {"filters", "kernel", "learning_rate", "batch_size"}
        assert info["test"]["accuracy"] > 0.5
        assert model.keras(np.zeros((2, 12, 12, 1))).shape == (2, 3)
