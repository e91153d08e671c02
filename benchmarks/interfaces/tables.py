"""A table of 19 columns, and its model. LightGBM has its defaults, and trains one model where we search."""

import json
import pickle
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import lightgbm
import pandas
import polars as pl
import psutil

import hpsearch
from benchmarks.interfaces.case import Cost, Row, case, command, program, python, warm
from benchmarks.interfaces.inputs import Inputs
from benchmarks.interfaces.programs.with_lightgbm import read

ONE_FIT, ENCODED = "LightGBM, one fit", "LightGBM, on an encoded array"


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count > 1)}"


def _bare_read(inputs: Inputs) -> Cost:
    return python("-c", f"import polars; polars.read_csv({inputs.table!r}, try_parse_dates=True).describe()")


def _lightgbm_predicts(file: str, times: int) -> Cost:
    model, frame = lightgbm.Booster(model_file="lightgbm.txt"), read(file)[0]
    encoded = frame.apply(lambda each: each.cat.codes if each.dtype == "category" else each).to_numpy(float)
    return warm(lambda: model.predict(encoded), times)


@case("init")
def init(inputs: Inputs) -> Row:
    """A space file for a table."""
    ours = command("init", inputs.table, "--label", "y", "-o", "written.yaml")
    return Row(_rows(inputs.rows), ours, "Polars describes it", _bare_read(inputs))


@case("check")
def check(inputs: Inputs) -> Row:
    """How a table is read."""
    ours = command("check", inputs.table_space)
    return Row(_rows(inputs.rows), ours, "Polars describes it", _bare_read(inputs))


@case("run", long=["large"])
def run(inputs: Inputs) -> Row:
    """A default search of 3 trials, with retraining and export."""
    return Row(_rows(inputs.rows), inputs.table_search, ONE_FIT, inputs.lightgbm_fit)


@case("refit", long=["large"])
def refit(inputs: Inputs) -> Row:
    """That model, trained again."""
    ours = command("refit", inputs.model, inputs.table, "--to", "refitted")
    return Row(_rows(inputs.rows), ours, ONE_FIT, inputs.lightgbm_fit)


@case("predict")
def predict(inputs: Inputs) -> Row:
    """From a file into a file."""
    ours = command("predict", inputs.model, inputs.table, "-o", "out.csv")
    return Row(_rows(inputs.rows), ours, "LightGBM", program("with_lightgbm", "predict", inputs.table))


@case("predict-explain")
def explain(inputs: Inputs) -> Row:
    """With each column's contribution."""
    file = inputs.first_rows(count := 1000 if inputs.is_large else 10)
    ours = command("predict", inputs.model, file, "--explain", "-o", "out.csv")
    return Row(_rows(count), ours, "LightGBM's TreeSHAP", program("with_lightgbm", "explain", file))


@case("evaluate")
def evaluate(inputs: Inputs) -> Row:
    """Every metric."""
    ours = command("evaluate", inputs.model, inputs.table)
    return Row(_rows(inputs.rows), ours, "LightGBM", program("with_lightgbm", "evaluate", inputs.table))


@case("evaluate-against")
def against(inputs: Inputs) -> Row:
    """Two models, with a paired bootstrap."""
    ours = command("evaluate", inputs.model, inputs.table, "--against", inputs.model)
    theirs = program("with_lightgbm", "compare", inputs.table)
    return Row(_rows(inputs.rows), ours, "LightGBM and NumPy", theirs)


@case("predict-python")
def predict_from_python(inputs: Inputs) -> Row:
    """A loaded model, on a frame."""
    count, times = (inputs.rows, 3) if inputs.is_large else (1, 200)
    model, frame = hpsearch.load(inputs.model), pl.read_csv(file := inputs.first_rows(count))
    return Row(
        _rows(count), warm(lambda: model.predict(frame), times), ENCODED, _lightgbm_predicts(file, times)
    )


@case("predict-pandas")
def predict_from_pandas(inputs: Inputs) -> Row:
    """The same from pandas, where LightGBM too has to encode the categories."""
    count, times = (inputs.rows, 3) if inputs.is_large else (1, 200)
    model, frame = hpsearch.load(inputs.model), pandas.read_csv(file := inputs.first_rows(count))
    peer, typed = lightgbm.Booster(model_file="lightgbm.txt"), read(file)[0]
    ours, theirs = warm(lambda: model.predict(frame), times), warm(lambda: peer.predict(typed), times)
    return Row(_rows(count), ours, "LightGBM, with its dates parsed", theirs)


@case("predict-first", ["small"])
def first_answer(inputs: Inputs) -> Row:
    """From Python's start to the first answer."""
    folder, file = inputs.model, inputs.first_rows(1)
    ours = python(
        "-c", f"import polars, hpsearch; hpsearch.load({folder!r}).predict(polars.read_csv({file!r}))"
    )
    return Row(_rows(1), ours, "LightGBM", program("with_lightgbm", "predict", file))


@case("serve")
def serve(inputs: Inputs) -> Row:
    """A request over HTTP. The processor's time and the memory are the server's."""
    count, times = (1000, 20) if inputs.is_large else (1, 300)
    rows = pl.read_csv(file := inputs.first_rows(count)).drop("y").to_dicts()
    line, body = (
        ["-m", "hpsearch", "serve", inputs.model, "--port=0"],
        json.dumps({"instances": rows}).encode(),
    )

    def ask() -> None:
        connection.request("POST", f"{url.path}:predict", body)
        assert len(json.load(connection.getresponse())["predictions"]) == count

    with subprocess.Popen(
        [sys.executable, *line], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as server:
        try:
            url, process = urlsplit(server.stdout.readline().decode().strip()), psutil.Process(server.pid)
            with closing(HTTPConnection(url.netloc)) as connection:
                ask()
                before, seconds = sum(process.cpu_times()[:2]), warm(ask, times).seconds
                used = (sum(process.cpu_times()[:2]) - before) / (times + 1)
            ours = Cost(seconds, used, process.memory_full_info().pss / 2**20)
        finally:
            server.terminate()
    return Row(_rows(count), ours, ENCODED, _lightgbm_predicts(file, times))


@case("sklearn-fit", long=["large"])
def sklearn_fit(inputs: Inputs) -> Row:
    """`SearchRegressor(trials=3).fit`, in a script."""
    return Row(_rows(inputs.rows), inputs.sklearn_fit, ONE_FIT, inputs.lightgbm_fit)


@case("sklearn-predict", long=["large"])
def sklearn_predict(inputs: Inputs) -> Row:
    """That estimator, on a pandas frame."""
    count, times = (inputs.rows, 3) if inputs.is_large else (1, 200)
    _ = inputs.sklearn_fit, inputs.lightgbm_fit
    estimator = pickle.loads(Path("estimator.pickle").read_bytes())
    frame = pandas.read_csv(file := inputs.first_rows(count)).drop(columns="y")
    ours = warm(lambda: estimator.predict(frame), times)
    return Row(_rows(count), ours, ENCODED, _lightgbm_predicts(file, times))
