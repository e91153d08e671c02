"""The examples, and the code in the README and the docs, starting from a wheel outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from hpsearch.config.loading import load_settings
from hpsearch.job.planning import check_job
from hpsearch.models.settings.fixed_params import read_fixed_params
from tests.cli.in_process import succeeding

ROOT = Path(__file__).parents[1]
QUICK = ["--trials=2", "--workers=1", "--set=training.epochs=2"]
GOOD_MAE = 17  # The best constant scores 25.5, and these quick searches 13.4 to 15.5.


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")


@pytest.fixture(scope="module")
def python(folder):
    """Runs Python in a folder that holds the examples, the unpacked wheel, and a run of flights.yaml."""
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    shutil.copytree(ROOT / "search_spaces", folder / "search_spaces")

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(folder / "site")}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert python("-c", "import hpsearch; print(hpsearch.__file__)").startswith(str(folder))
    python("-m", "hpsearch", "run", "search_spaces/flights.yaml", *QUICK)
    assert (folder / "runs/flights/report.html").is_file()
    return python


@pytest.mark.slow
@pytest.mark.parametrize("files", [["builtin"], ["flights", "small"], ["flights", "fine-tune"]], ids=str)
def test_example(python, folder, files, monkeypatch):
    monkeypatch.chdir(folder)
    spaces = [f"search_spaces/{name}.yaml" for name in files]
    result = json.loads(succeeding("worker", *spaces, *QUICK, "--json")[0])
    assert (result["study"], result["trials"]) == (files[-1], 2)
    assert set(result["outcomes"]) <= {"completed", "early_stopped", "ruled_out", "pruned"}
    assert result["best"]["value"] < GOOD_MAE
    if "small" in files:
        assert result["front"] and all(trial["parameters"] <= 20_000 for trial in result["front"])


@pytest.mark.slow
def test_the_wheels_model_predicts_well(python, folder):
    scores = python("-m", "hpsearch", "evaluate", "runs/flights/best", "search_spaces/flights.csv", "--json")
    info = json.loads((folder / "runs/flights/best/info.json").read_text("utf-8"))
    assert max(json.loads(scores)["mae"], info["test"]["mae"]) < GOOD_MAE


@pytest.mark.slow
def test_the_code_in_the_readme_and_the_docs(python):
    code = [
        block
        for page in ("README.md", "docs/models.md", "docs/python.md", "docs/from-optuna.md")
        for block in blocks(page, "python")
    ]
    printed = python("-c", "\n".join(code))
    assert [printed.count(each) for each in ("prediction", "tf.Tensor", "{'x': ")] == [2, 2, 1]


def test_the_readmes_space_and_the_fixed_parameters_are_valid(tmp_path):
    shutil.copy(ROOT / "search_spaces/flights.csv", tmp_path)
    (tmp_path / "space.yaml").write_text(blocks("README.md", "yaml")[0])
    settings, _ = load_settings([tmp_path / "space.yaml"])
    assert (check_job(settings).facts["task"], "units_2" in settings.space.dimensions()) == (
        "regression",
        True,
    )
    params = read_fixed_params(ROOT / "search_spaces/params.json")
    assert load_settings([ROOT / "search_spaces/flights.yaml", params])[0].space.dimensions() == {}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]
