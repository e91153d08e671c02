"""The two examples, from the command line: each searches with two workers, resumes and exports."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hpsearch
from tests.cli.in_process import succeeding

EXAMPLES = Path(__file__).parents[2] / "search_spaces"


def command(*arguments):
    out, err = succeeding(*arguments, "--json")
    assert "Warning" not in err
    return json.loads(out)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hypermodel", "images"])
def test_an_example(tmp_path, name):
    shared = (EXAMPLES / f"{name}.yaml", "--output", tmp_path, "--set=training.epochs=4")
    search = ["run", *shared, "--workers=2", "--trials=2", "--no-export"]
    subprocess.run([sys.executable, "-m", "hpsearch", *search], check=True)
    before = command("trials", *shared)
    finished = command("run", *shared, "--trials=4")
    assert (finished["trials"], command("trials", *shared)[:2]) == (4, before)
    assert set(finished["outcomes"]) <= {"completed", "early_stopped", "pruned"}
    info, model = finished["info"], hpsearch.load(tmp_path)
    assert info["formats"] == ["keras", "saved_model"]
    assert "learning_rate" in (tmp_path / "report.html").read_text("utf-8")
    if name == "hypermodel":
        assert info["test"]["mae"] < 0.65 * info["test_constant"]["mae"]
        assert model.evaluate(EXAMPLES / "flights.csv")["mae"] < 17  # The best constant scores 25.5.
    else:
        assert set(info["params"]) == {"filters", "kernel", "learning_rate", "batch_size"}
        assert info["test"]["accuracy"] > 0.8  # A constant scores 0.32.
        assert model.keras(np.zeros((2, 12, 12, 1))).shape == (2, 3)
        images, labels = runpy.run_path(EXAMPLES / "images.py")["load"]()["test"]
        accuracy = np.mean(np.argmax(model.keras(images), axis=1) == labels)
        assert accuracy == pytest.approx(info["test"]["accuracy"])
