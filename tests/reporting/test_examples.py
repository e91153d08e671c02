"""One real run of the tracking and edge examples, and all that it leaves."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hpsearch
from hpsearch.reporting.session import report_study
from tests.reporting.searches import command, settings_with
from tests.reporting.services import runs_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
EXAMPLES = Path(__file__).parents[2] / "search_spaces"
LOAD_FROM_MLFLOW = """
import sys, mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
mlflow.pyfunc.load_model(sys.argv[2]).predict(pandas.read_csv(sys.argv[3])).to_csv(sys.argv[4], index=False)
assert "/code/hpsearch/" in sys.modules["hpsearch"].__file__, "the model's own copy was not used"
"""


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    output = tmp_path_factory.mktemp("flights")
    sets = [
        "training.epochs=2",
        "tracking.flush_timeout=400",
        "data.features={embedding: [dest], rest: infer}",
    ]
    finished = command(
        *("run", *(EXAMPLES / f"{name}.yaml" for name in ("flights", "tracking", "edge"))),
        *("--trials=2", "--workers=1", f"--output={output}", *(f"--set={each}" for each in sets)),
    )
    assert finished.returncode == 0, finished.stderr
    assert "Warning" not in finished.stderr
    return output


def test_every_format_is_there(output):
    assert hpsearch.load(output).info["formats"] == ["keras", "saved_model", "litert", "onnx"]
    for file in ("model.keras", "saved_model/saved_model.pb", "model.tflite", "model.onnx"):
        assert (output / "best" / file).stat().st_size


def test_the_model_predicts_well(output):
    info = hpsearch.load(output).info
    assert info["test"]["mae"] < 0.65 * info["test_constant"]["mae"]


def test_mlflow_loads_the_model_and_predicts_what_onnx_does(output, tmp_path):
    import mlflow

    from hpsearch.models.export.folder import read_folder
    from tests.data.tables import read_examples
    from tests.export.standalone import outputs_of

    uri = f"sqlite:///{output}/mlflow.db"
    [parent], children = runs_of(mlflow.MlflowClient(uri), "flights")
    folder, info, encoding = read_folder(output)
    assert [child.info.status for child in children] == ["FINISHED"] * 2
    assert parent.data.metrics["test_mae"] == info["test"]["mae"]

    rows, predicted = tmp_path / "rows.csv", tmp_path / "predicted.csv"
    pl.read_csv(EXAMPLES / "flights.csv", n_rows=50).write_csv(rows)
    arguments = [uri, f"runs:/{parent.info.run_id}/model", rows, predicted]
    subprocess.run([sys.executable, "-c", LOAD_FROM_MLFLOW, *arguments], check=True, cwd=tmp_path)
    inputs = read_examples([str(rows)], encoding, labelled=False).inputs
    expected = outputs_of(folder, "onnx", inputs, tmp_path)["prediction"]
    np.testing.assert_allclose(pl.read_csv(predicted)["prediction"], expected, rtol=1e-4, atol=1e-3)


def test_a_model_with_no_study_has_a_report_too(output, tmp_path):
    info = hpsearch.load(output).info
    del info["study"]
    shutil.copytree(output / "best", tmp_path / "best")
    (tmp_path / "best/info.json").write_text(json.dumps(info | {"trial": None}))
    page = report_study(settings_with(tmp_path)).read_text("utf-8")
    assert re.findall(r'<section id="(\w+)"', page) == ["winner", "curves", "errors", "columns", "loading"]


def test_the_projector_has_a_vector_for_each_category(output):
    folder = output / "tensorboard" / "flights-best"
    words = json.loads((output / "best/assets/dest.vocabulary.json").read_text())
    assert (folder / "dest.labels.tsv").read_text().split() == words
    assert np.loadtxt(folder / "dest.vectors.tsv").shape == (len(words), 8)
    exported = np.load(output / "best/assets/dest.embedding.npy")[: len(words)]
    np.testing.assert_allclose(np.loadtxt(folder / "dest.vectors.tsv"), exported, atol=1e-5)
    assert 'tensor_path: "dest.vectors.tsv"' in (folder / "projector_config.pbtxt").read_text()


def test_the_report_draws_offline_and_answers_in_order(output):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    problems, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_context(offline=True).new_page()
        page.set_default_timeout(300_000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((output / "report.html").as_uri())
        page.wait_for_function(
            "[...document.querySelectorAll('.chart')].every(c => c.querySelector('.trace'))"
        )
        assert page.locator(".chart").count()  # or else the wait above proved nothing
        sections = page.eval_on_selector_all("section", "all => all.map(each => each.id)")
        winner, columns = page.inner_text("#winner .answer"), page.inner_text("#columns")
    assert (problems, requests) == ([], [(output / "report.html").as_uri()])
    assert sections == ["winner", "progress", "settings", "bounds", "curves", "errors", "columns", "loading"]
    assert f"mae {hpsearch.load(output).info['test']['mae']:.4g} on 1,800 test rows" in winner
    assert "Mostly dep_delay" in columns
