"""Training rows must not be readable from an export, unless the space file asks for a kernel network."""

import json
from pathlib import Path

import keras
import numpy as np
import polars as pl
import pytest

from tests.cli.in_process import succeeding

ROWS, COLUMNS = 157, 4


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).normal(size=(ROWS + 40, COLUMNS))
    frame = pl.DataFrame(values).with_columns(y=np.sin(values[:, 0] * values[:, 1]) + values[:, 2])
    frame[:ROWS].write_csv("train.csv")
    frame[ROWS:].write_csv("validation.csv")
    space = {
        "data": {"train": "train.csv", "validation": "validation.csv", "label": "y"},
        "study": {"trials": 2, "workers": 1},
        "export": {"formats": "keras", "retrain_on": "train"},
    }
    (tmp_path / "space.yaml").write_text(json.dumps(space))


def has_an_entry_for_each_row(folder):
    """Rows can be read back only from weights whose number follows theirs, which is a prime."""
    weights = keras.models.load_model(f"{folder}/model.keras").get_weights()
    return any(each.size % ROWS == 0 for each in weights)


def test_the_default_export_holds_no_rows(rows):
    done = json.loads(succeeding("run", "space.yaml", "--json")[0])
    assert done["info"]["holds_training_rows"] is False
    assert not has_an_entry_for_each_row(done["model"])
    assert "training rows" not in succeeding("check", "space.yaml")[0]


def test_a_kernel_network_by_name_is_said_to_hold_them(rows):
    named = "--set=space.family=[mlp,trees,kernel]"
    assert "holds the training rows" in succeeding("check", "space.yaml", named)[0]
    assert "It holds the training rows" in succeeding("run", "space.yaml", named)[0]
    assert has_an_entry_for_each_row("runs/space/best")
    assert json.loads(Path("runs/space/best/info.json").read_bytes())["holds_training_rows"] is True
    assert "holds the training rows" in Path("runs/space/report.html").read_text("utf-8")
