"""`hpsearch.open_study`, on studies that the release stored."""

import shutil
from pathlib import Path

import pytest

import hpsearch
from tests.export.exports import jobs_in_process
from tests.small_tables import table

RELEASE = Path(__file__).parents[1] / "release"


@pytest.fixture
def output(tmp_path):
    return shutil.copytree(RELEASE / "frozen/regression", tmp_path / "moved")


def test_a_folder_gives_the_trials_the_model_and_the_plots_and_stays_as_it_was(output):
    before = (output / "study.db").read_bytes()
    result = hpsearch.open_study(output)
    assert result.best.number == result.model.info["trial"] == result.study.best_trial.number
    assert result.trials["value"].min() == result.best.value
    plots = result.plots()
    assert {"history", "curves", *(f"params.{name}" for name in result.best.params)} <= set(plots)
    assert plots["history"].data[0].y[-1] == result.best.value
    assert (output / "study.db").read_bytes() == before


def test_any_trial_is_exported_beside_the_best(output):
    result = hpsearch.open_study(RELEASE / "inputs/regression.yaml", output=output)
    other = result.trials.filter(outcome="completed").sort("value")["number"][-1]
    with jobs_in_process():
        model = result.export(other)
    assert (model.path, model.info["trial"]) == (output / f"trial-{other}", other)
    assert hpsearch.load(output).info["trial"] == result.best.number != other


@pytest.mark.slow
def test_a_folder_knows_its_settings_but_not_a_frame(tmp_path):
    frame = {"data": {"train": table().drop("price", "grade")}}
    rest = {"data": {"label": "sold"}, "training": {"epochs": 1}, "export": {"formats": "keras"}}
    hpsearch.run(frame, rest, trials=1, workers=1, output=tmp_path, export=False)
    with jobs_in_process():
        assert hpsearch.open_study(tmp_path, frame).export(0).info["trial"] == 0
        with pytest.raises(hpsearch.InputError, match="frame"):
            hpsearch.open_study(tmp_path).export(0)


def test_a_missing_study_is_not_created(tmp_path):
    with pytest.raises(hpsearch.InputError, match="no study"):
        hpsearch.open_study(tmp_path)
    assert not any(tmp_path.iterdir())
