"""From a finished study to `best/`: ensembles, confirming, named trials and fallbacks."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from hpsearch.base.errors import InputError
from hpsearch.base.listener import Listener
from hpsearch.config.loading import load_settings
from hpsearch.job.steps import export_study, run_search
from hpsearch.models.export.model import Model
from hpsearch.models.keras_trainer import KerasTrainer
from hpsearch.networks.snapshot import Retrained
from tests.export.exports import jobs_in_process
from tests.small_tables import space_file, table

SEARCH = {
    "space": {"learning_rate": {"min": 0.05, "max": 0.1}, "scaling": ["robust", "quantile"], "dropout": 0.1},
    "study": {"trials": 5, "workers": 1, "pruner": "none"},
    "export": {"formats": "keras"},
}


class Notices(Listener):
    def __init__(self):
        self.text = ""

    def notice(self, text):
        self.text += text


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("searched")
    table(200, seed=1).write_csv(folder / "validation.csv")
    layers = [space_file(folder), SEARCH, {"data": {"validation": str(folder / "validation.csv")}}]
    with jobs_in_process():
        run_search(load_settings(layers)[0], [], export=False)
    return folder, layers


@pytest.fixture
def export(searched, tmp_path):
    shutil.copytree(searched[0] / "out", tmp_path / "out")

    def export(layer=None, trial=None):
        settings, _ = load_settings([*searched[1], {"output": tmp_path / "out"}, layer or {}])
        notices = Notices()
        with jobs_in_process():
            return export_study(settings, [notices], trial), notices.text

    return export


def test_an_ensemble_scores_as_it_says(export, searched):
    finished, notices = export({"export": {"ensemble": 3, "retrain_on": "train"}})
    ensemble = finished.info["ensemble"]
    assert "Reproducing 2 trials" in notices
    assert 1 < len(ensemble["members"]) <= 3
    assert sum(member["share"] for member in ensemble["members"]) == pytest.approx(1)
    assert ensemble["value"] < ensemble["best_single"]["value"] == finished.best.value
    scores = Model(finished.settings.output).evaluate(searched[0] / "validation.csv")
    assert scores["rmse"] == pytest.approx(ensemble["value"], rel=1e-4)


def test_confirming_names_the_best_mean_over_new_seeds(export):
    info = export({"study": {"confirm": {"trials": 2, "seeds": 2}}})[0].info
    assert [len(set(each["values"])) for each in info["confirmation"]] == [2, 2]
    assert info["trial"] == min(info["confirmation"], key=lambda each: sum(each["values"]))["trial"]


def test_a_named_trial_keeps_the_space_that_it_was_drawn_from(export):
    finished, _ = export({"space": {"scaling": "standard", "hidden_units": [3]}}, trial=3)
    assert (finished.info["trial"], finished.info["params"]) == (3, finished.trials[3].params)
    assert finished.info["config"]["hidden_units"] == ((8, "relu"),)
    with pytest.raises(InputError, match="has no trial 99"):
        export(trial=99)


@pytest.mark.parametrize("factor", [None, 1e6, 1.1])
def test_diverged_retraining_falls_back_to_the_checkpoint(export, searched, monkeypatch, factor):
    retrain, labels = KerasTrainer.retrain, table(200, seed=1)["price"].to_numpy()

    def diverge(*arguments, **options):
        if factor is None:
            return Retrained(None, {}, "retraining diverged in epoch 1")
        result = retrain(*arguments, **options | {"on_all_rows": False})
        predictions = labels + factor * (result.snapshot.predictions - labels)
        metrics = {"rmse": factor * result.snapshot.metrics["rmse"]}
        return replace(result, snapshot=replace(result.snapshot, metrics=metrics, predictions=predictions))

    monkeypatch.setattr(KerasTrainer, "retrain", diverge)
    finished, notices = export()
    assert "its checkpoint from the search is exported" in notices
    assert finished.info["retrained_on"] is None
    assert finished.info["fallback"].startswith(
        "retraining gave a clearly worse" if factor else "retraining diverged"
    )
    scores = Model(finished.settings.output).evaluate(searched[0] / "validation.csv")
    assert scores["rmse"] == pytest.approx(finished.best.value, rel=1e-4)


def test_retraining_that_is_worse_by_a_row_or_two_is_kept(export, monkeypatch):
    retrain, labels = KerasTrainer.retrain, table(200, seed=1)["price"].to_numpy()

    def miss_one_row(*arguments, **options):
        result = retrain(*arguments, **options | {"on_all_rows": False})
        predictions = result.snapshot.predictions.copy()
        predictions[0] = labels[0] + 7 * result.snapshot.metrics["rmse"]
        rmse = float(np.sqrt(np.mean((predictions - labels) ** 2)))
        assert rmse > 1.1 * result.snapshot.metrics["rmse"]
        return replace(
            result, snapshot=replace(result.snapshot, metrics={"rmse": rmse}, predictions=predictions)
        )

    monkeypatch.setattr(KerasTrainer, "retrain", miss_one_row)
    finished, notices = export()
    assert (finished.info["retrained_on"], "worse" in notices) == ("all", False)
