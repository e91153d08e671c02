"""A new task and a new kind of column need nothing but their file and their registration."""

import json
import subprocess
import sys

import polars as pl
import pytest

from tests.small_tables import space_file

# The space file's names are fixed on import, so the registrations need a process of their own.
PROGRAM = """
import json, sys
from tests.columns import toy_kind
from tests.tasks import toy_task
toy_kind.register(), toy_task.register()

import hpsearch
from hpsearch.config.loading import load_settings
from hpsearch.config.schema import build_schema
from hpsearch.job.steps import run_search
from tests.export.exports import jobs_in_process

settings, _ = load_settings(json.loads(sys.argv[1]))
with jobs_in_process():
    summary = run_search(settings, [], export=True)
hpsearch.load(settings.output).predict(settings.data.train[0]).write_csv(settings.output / "predictions.csv")
(settings.output / "schema.json").write_text(json.dumps(build_schema()))
"""


@pytest.fixture(scope="module")
def output(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("toys")
    toys = {
        "data": {"task": "margin", "features": {"numeric": ["size"], "bearing": ["age"]}},
        "space": {"learning_rate": {"min": 0.02, "max": 0.05}, "loss": "LogCosh"},
        "study": {"trials": 2, "workers": 1},
        "export": {"formats": ["keras"]},
    }
    command = [sys.executable, "-c", PROGRAM, json.dumps([space_file(folder), toys])]
    done = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert done.returncode == 0, done.stderr
    return folder / "out"


def read(path):
    return json.loads(path.read_text("utf-8"))


def test_a_new_task_is_searched_exported_and_loaded(output):
    info, label = read(output / "best/info.json"), read(output / "best/assets/encoding.json")["label"]
    assert (info["task"], info["objective"]["name"]) == ("margin", "mae")
    rows, predicted = pl.read_csv(output.parent / "table.csv"), pl.read_csv(output / "predictions.csv")
    assert (predicted["prediction"] - rows["price"]).abs().mean() < rows["price"].std() / 2
    assert label["floor"] > 0
    assert (predicted["prediction"] - predicted["margin"]).to_numpy() == pytest.approx(label["floor"], 1e-4)


def test_a_new_kind_is_searched_exported_and_described(output):
    encoding = read(output / "best/assets/encoding.json")
    [age] = (each for each in encoding["features"] if each["column"] == "age")
    assert (age["kind"], age["radians"]) == ("bearing", pytest.approx(0.01745, 1e-3))
    assert len(encoding["scalings"]["robust"]["center"]) == 3
    keys = read(output / "schema.json")["$defs"]["Features"]["properties"]
    assert keys["bearing"]["description"] == "Angles, as their sine and cosine."
