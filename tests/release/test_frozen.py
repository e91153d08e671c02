"""The studies and `best/` folders that the release wrote, used as their owner would after an upgrade.

It uses the command, `hpsearch.load`, Optuna and SQL, so that refactoring need not touch it.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import optuna
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hpsearch
from tests.cli.in_process import succeeding

HERE = Path(__file__).parent
NAMES = ["regression", "classes", "ensemble", "user_model"]
TRIAL_TABLES = [
    "trials",
    "trial_params",
    "trial_values",
    "trial_intermediate_values",
    "trial_user_attributes",
    "trial_system_attributes",
]


def quick_for(*quick):
    return pytest.mark.parametrize(
        "name", [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in NAMES]
    )


@pytest.fixture(autouse=True)
def released(name, tmp_path, monkeypatch):
    """A copy of the release's output folder, beside its inputs in the working directory."""
    shutil.copytree(HERE / "inputs", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(HERE / "frozen" / name, tmp_path / "runs" / name)


def command(verb, name, *options):
    return json.loads(succeeding(verb, f"{name}.yaml", *options, "--json")[0])


def study_in(output):
    return optuna.load_study(study_name=None, storage=f"sqlite:///{output}/study.db")


def trial_rows(output):
    with closing(sqlite3.connect(output / "study.db")) as connection:
        return {
            (table, *row) for table in TRIAL_TABLES for row in connection.execute(f"SELECT * FROM {table}")
        }


def assert_predicts_as_released(predictions, released):
    expected = pl.read_csv(released / "predictions.csv")
    assert_frame_equal(predictions, expected, check_dtypes=False, rel_tol=1e-5, abs_tol=1e-5)


def assert_learned(info):
    metric = info["objective"]["name"]
    assert info["test"][metric] < 0.8 * info["test_constant"][metric]


@pytest.mark.parametrize("name", NAMES)
def test_predictions_are_those_of_the_release(released):
    succeeding("predict", released / "best", "new.csv", "-o", "predicted.csv")
    assert_predicts_as_released(pl.read_csv("predicted.csv"), released)
    predictions = hpsearch.load(released).predict(pl.read_csv("new.csv", try_parse_dates=True))
    assert_predicts_as_released(predictions, released)


@pytest.mark.parametrize("name", NAMES)
def test_the_trials_are_listed_as_they_were_stored(name, released):
    listed = command("trials", name)
    assert [(each["number"], each["params"], each["outcome"]) for each in listed] == [
        (trial.number, trial.params, trial.user_attrs["outcome"]) for trial in study_in(released).trials
    ]


@quick_for("classes")
def test_another_trial_is_exported_and_trains_as_it_did(name, released):
    before, old = trial_rows(released), hpsearch.load(released).info
    complete = study_in(released).get_trials(states=[optuna.trial.TrialState.COMPLETE])
    second = sorted(complete, key=lambda trial: trial.value)[1]

    done = command("export", name, f"--trial={second.number}", "--set=export.retrain_on=train")
    model = hpsearch.load(done["model"])
    assert (model.info["trial"], model.info["params"]) == (second.number, second.params)
    assert set(old) - {"ensemble"} <= set(model.info)
    assert_learned(model.info)
    history = json.loads((model.path / "history.json").read_text("utf-8"))
    assert history[f"val_{old['objective']['name']}"][-1] == pytest.approx(second.value, rel=1e-3)
    assert trial_rows(released) == before


@quick_for("user_model")
def test_a_search_resumes_and_leaves_earlier_trials_as_they_were(name, released):
    before, earlier = trial_rows(released), study_in(released).trials

    done = command("run", name, f"--trials={len(earlier) + 1}")
    *kept, added = study_in(released).trials
    methods = study_in(released).user_attrs["settings"]["study"]
    assert "auto" not in (methods["sampler"]["name"], methods["pruner"]["name"])
    assert kept == earlier and before < trial_rows(released)
    assert added.user_attrs["outcome"] in ("completed", "early_stopped", "pruned")
    assert added.params not in [trial.params for trial in earlier]
    assert done["best"]["trial"] == study_in(released).best_trial.number
    assert ("ensemble" in done["info"]) == (name == "ensemble")
    assert_learned(hpsearch.load(released).info)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("stream", ["false", "true"])
def test_the_same_data_has_the_same_fingerprint(name, released, stream):
    stored = study_in(released).user_attrs["fingerprint"]
    command(
        "worker",
        name,
        "--output=fresh",
        "--trials=1",
        "--set=training.epochs=1",
        f"--set=data.stream={stream}",
    )
    assert study_in("fresh").user_attrs["fingerprint"] == stored


@quick_for("regression", "user_model")
def test_one_worker_and_one_seed_give_the_search_of_the_release(name, released, monkeypatch):
    """Sampled values are exact but for the last digits. Trained ones differ between processors."""
    monkeypatch.setattr(
        "hpsearch.study.identity.EDITION", 1
    )  # A study that began with the release's defaults.
    command("worker", name, "--output=fresh")
    then, now = study_in(released), study_in("fresh")
    assert now.user_attrs["fingerprint"] == then.user_attrs["fingerprint"]
    for old, new in zip(then.trials, now.trials, strict=True):
        assert new.params == {
            key: pytest.approx(value, rel=1e-9) if isinstance(value, float) else value
            for key, value in old.params.items()
        }
        assert (new.state, new.distributions) == (old.state, old.distributions)
        for key in ("outcome", "seed", "best_epoch"):
            assert new.user_attrs.get(key) == old.user_attrs.get(key)
        assert new.value == pytest.approx(old.value, rel=1e-3)
        assert new.intermediate_values == pytest.approx(old.intermediate_values, rel=1e-3)
