"""What the built-in network has: checkpoints, folds, ensembles, latency and `train`."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

import hpsearch
from hpsearch.base.errors import InputError
from hpsearch.base.trial import Decision, Outcome
from hpsearch.launchers import shipping
from hpsearch.models.keras_tuner.objectives import Rehearsed
from hpsearch.models.keras_tuner.turns import EndFit, in_turns
from hpsearch.models.train import train_fixed
from hpsearch.trials.context import TrialContext
from hpsearch.trials.needs import Needs
from tests.cli.in_process import succeeding
from tests.export.exports import jobs_in_process
from tests.small_tables import only_trial, set_up, space_file, table
from tests.user_models.running import IMPORTS, run, settings_with

PLAIN = """
def model(hp):
    hidden = layers.Dense(hp.Choice("units", [6, 4, 8]), "tanh")
    model = keras.Sequential([hidden, layers.Dropout(0.1), layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(hp.Choice("rate", [0.05, 0.02])), "binary_crossentropy")
    return model
"""
OWN_FIT = f"""{PLAIN}
class model(keras_tuner.HyperModel):
    build = staticmethod(model)

    def fit(self, hp, model, *args, **kwargs):
        return model.fit(*args, shuffle=False, batch_size=hp.Choice("batch_size", [64, 128]), **kwargs)
"""
VALUES = {"units": 4, "rate": 0.05, "batch_size": 128}


@pytest.mark.parametrize(("code", "folds"), [(PLAIN, None), (OWN_FIT, 2)], ids=["compiled loop", "own fit"])
def test_a_trial_goes_on_from_its_checkpoint_to_the_same_end(tmp_path, code, folds):
    layer = {"data": {"folds": folds}, "training": {"epochs": 4}}
    trainable = set_up(settings_with(tmp_path, code, layer, task="binary"), tmp_path)
    trial, trainer = replace(only_trial(trainable.settings, 3), params=VALUES), trainable.trainer()()

    def attempt(checkpoint, pause_at=None):
        values = {}

        def decide(report):
            values[report.epoch] = report.value
            return Decision.PAUSE if report.epoch == pause_at else Decision.CONTINUE

        return trainer(TrialContext(replace(trial, checkpoint=tmp_path / checkpoint), decide)), values

    (_, whole), (paused, before), (ended, after) = attempt("a"), attempt("b", pause_at=2), attempt("b")
    assert (paused.outcome, list(before), list(after)) == (Outcome.PAUSED, [1, 2], [3, 4])
    assert before | after == pytest.approx(whole, rel=1e-5)
    snapshot = ended.snapshot
    assert len(snapshot.weights) == (folds or 1)
    assert trainable.score(snapshot.predictions, ["log_loss"]) == {"log_loss": pytest.approx(ended.value)}


def test_loops_take_turns_and_end_together():
    told, ended = [], []

    def loop(values):
        def run(tell):
            try:
                for value in values:
                    tell(1 / value)
            finally:
                ended.append(values)

        return run

    def stop(_):
        raise EndFit

    in_turns([loop([1]), loop([2, 4])], told.append)
    assert told == [[1, 0.5], [1, 0.25]]
    with pytest.raises(ZeroDivisionError):
        in_turns([loop([1, 1, 1]), loop([1, 0])], told.append)
    with pytest.raises(EndFit):
        in_turns([loop([1, 1]), loop([1, 1])], stop)
    assert len(ended) == 6


def test_an_ensemble_is_served_from_raw_columns(tmp_path):
    table(seed=1).write_csv(tmp_path / "held.csv")
    layer = {
        "data": {"validation": str(tmp_path / "held.csv")},
        "study": {"trials": 3, "pruner": "none"},
        "training": {"epochs": 12},
        "export": {"ensemble": 2, "retrain_on": "train", "calibrate": False},
    }
    info = run(settings_with(tmp_path, PLAIN.replace("0.05, 0.02", "0.3, 0.2"), layer, task="binary"))[0].info
    assert [set(each["config"]) for each in info["ensemble"]["members"]] == [{*VALUES, "epochs"}] * 2
    served = hpsearch.load(tmp_path / "out").evaluate(tmp_path / "held.csv")["log_loss"]
    assert served == pytest.approx(info["ensemble"]["value"], rel=1e-4)
    assert served < info["ensemble"]["best_single"]["value"]


def test_a_limit_on_latency_rules_a_model_out(tmp_path):
    layer = {"study": {"constraints": {"latency": {"max": 1e-9}}}}
    [trial] = run(settings_with(tmp_path, PLAIN, layer, task="binary"), export=False)[0].trials
    assert trial.outcome == Outcome.RULED_OUT and 0 < trial.metrics["latency"] < 100


def test_train_takes_the_models_own_parameters(tmp_path):
    (tmp_path / "mine.py").write_text(IMPORTS + PLAIN)
    space = space_file(tmp_path, "binary") | {
        "space": None,
        "model": "mine.py:model",
        "export": {"formats": "keras"},
    }
    (tmp_path / "space.yaml").write_text(json.dumps(space))
    (tmp_path / "params.json").write_text(
        json.dumps({"units": 8, "batch_size": 16, "epochs": 2, "metrics": "auc"})
    )
    out, err = succeeding("train", tmp_path / "space.yaml", "--params", tmp_path / "params.json", "--json")
    info = json.loads(out)["info"]
    assert info["config"] == {"units": 8, "rate": 0.05, "batch_size": 16, "epochs": 2}
    assert "No value is given for rate" in err and info["validation"]["auc"] > 0.8
    with pytest.raises(InputError, match=r'draws no "unit"\. Did you mean "units"'), jobs_in_process():
        train_fixed(settings_with(tmp_path, PLAIN, task="binary"), [], {"unit": 8})


def test_on_ray_the_files_travel_with_the_job(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/travelling_sizes.py").write_text("SIZES = [6, 4]")
    code = "from travelling_sizes import SIZES" + PLAIN.replace("[6, 4, 8]", "SIZES")
    settings = settings_with(tmp_path / "code", code, {"ray": {"address": "local"}}, task="binary")
    with monkeypatch.context() as patches:  # Or this process would import the files from where they are.
        patches.setattr("hpsearch.models.keras_tuner.trainable._rehearse", lambda *_: Rehearsed(False))
        trainable = set_up(settings, tmp_path / "job")
    packed = shipping.pack(trainable.trainer(), tmp_path / "job", Needs())
    monkeypatch.setenv(shipping.FOLDER_VARIABLE, str((tmp_path / "job").rename(tmp_path / "node")))
    shutil.rmtree(tmp_path / "code")
    trial = replace(only_trial(trainable.settings, 3), params=VALUES)
    assert np.isfinite(pickle.loads(packed)()(TrialContext.alone(trial)).value)
