"""Objectives that come from the model: what it logs, and what its fit returns."""

from unittest import mock

import pytest

from hpsearch.base.errors import InputError
from hpsearch.models.keras_tuner.trainable import KerasTunerModel
from tests.user_models.running import run, settings_with


def with_fit(*lines):
    """Its fit trains nothing, so a trial takes milliseconds."""
    body = "\n        ".join(lines)
    return f"""
def load():
    return {{"train": (np.ones((10, 2)), np.linspace(0, 1, 10))}}

class model(keras_tuner.HyperModel):
    def build(self, hp):
        return keras.Sequential([layers.Dense(1)])

    def fit(self, hp, model, x, y, validation_data, callbacks):
        n = hp.Int("n", 1, 3)
        {body}
"""


def search(folder, code, **layer):
    finished, recorder = run(settings_with(folder, code, {"study": {"trials": 3}}, layer), export=False)
    return finished, " ".join(recorder.notices)


def own(name, direction):
    return {"name": name, "direction": direction}


@pytest.mark.parametrize(
    "returned", ["(n - 2) ** 2 + 1", "[tf.constant((n - 2) ** 2), np.float32((n - 2) ** 2 + 2)]"]
)
def test_with_no_objective_the_number_that_fit_returns_is_minimised(tmp_path, returned):
    finished, _ = search(tmp_path, with_fit(f"return {returned}"))
    assert finished.settings.objective == "value"
    assert {trial.params["n"]: trial.value for trial in finished.trials} == {1: 2, 2: 1, 3: 2}


def test_a_returned_mapping_gives_the_objectives_and_is_recorded(tmp_path):
    code = with_fit("return {'gain': n, 'cost': 2 * n, 'size': 7, 'note': 'text'}")
    finished, _ = search(tmp_path, code, objective=[own("gain", "maximize"), own("cost", "minimize")])
    assert finished.best.metrics == {"gain": 3, "cost": 6, "size": 7, "parameters": 3}


def test_a_logged_metric_is_reported_and_stops_the_training(tmp_path):
    code = with_fit(
        "for epoch, gain in enumerate([1, 5 * n, 2, 1, 99]):",
        "    callbacks[0].on_epoch_end(epoch, {'gain': gain, 'val_other': -gain})",
    )
    training = {"epochs": 5, "early_stopping_epochs": 2}
    best = search(tmp_path, code, objective=own("gain", "maximize"), training=training)[0].best
    assert (best.outcome, best.best_epoch, best.value, best.metrics["val_other"]) == (
        "early_stopped",
        2,
        15,
        -15,
    )


def test_what_fit_returns_takes_the_place_of_what_it_logged(tmp_path):
    code = with_fit("callbacks[0].on_epoch_end(0, {'mine': 100})", "return -n")
    assert search(tmp_path, code, objective=own("mine", "minimize"))[0].best.value == -3


def test_a_study_that_ignored_the_returned_value_keeps_its_meaning(tmp_path):
    code = with_fit("return -n")
    with mock.patch.object(KerasTunerModel, "_choose_objective"):
        search(tmp_path, code, study={"trials": 1})
    finished, notices = search(tmp_path, code)
    assert (finished.settings.objective, len(finished.trials)) == ("rmse", 3)
    assert all(trial.value > 0 for trial in finished.trials)
    assert "fit returns a value, which is not used" in notices
    with pytest.raises(InputError, match="what the model scores itself changed"):
        search(tmp_path, code, objective=own("rmse", "minimize"))
