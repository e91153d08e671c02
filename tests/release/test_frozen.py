"""The studies and `best/` folders that the releases wrote, used as their owner would after an upgrade.

They must open whole and resume. Which values a new study draws is free to change.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing, nullcontext
from pathlib import Path

import optuna
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hpsearch
from hpsearch.base.listener import Listener
from hpsearch.config.loading import load_settings
from hpsearch.job.steps import run_search
from tests.cli.in_process import hpsearch as hpsearch_command
from tests.cli.in_process import succeeding
from tests.export.exports import jobs_in_process

HERE = Path(__file__).parent
FIRST_RELEASE = ["regression", "classes", "ensemble", "user_model"]
FAMILIES = ["families_intervals", "families_threshold"]
MODELS = [*FIRST_RELEASE, *FAMILIES, "builtin", "paused"]
OWN_CODE = ["function", "command", "paused_command"]
TRIAL_TABLES = [
    "trials",
    "trial_params",
    "trial_values",
    "trial_intermediate_values",
    "trial_user_attributes",
    "trial_system_attributes",
]


def quick_for(*quick, of=FIRST_RELEASE):
    return pytest.mark.parametrize(
        "name", [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in of]
    )


@pytest.fixture(autouse=True)
def released(name, tmp_path, monkeypatch):
    """A copy of the release's output folder, beside its inputs in the working directory."""
    shutil.copytree(HERE / "inputs", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(HERE / "frozen" / name, tmp_path / "runs" / name)


def command(verb, name, *options):
    return json.loads(succeeding(verb, f"{name}.yaml", *options, "--json")[0])


def in_a_process(*arguments):
    done = subprocess.run([sys.executable, "-m", "hpsearch", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Steps(Listener):
    def __init__(self):
        self.steps = defaultdict(list)

    def epoch_ended(self, trial, report):
        self.steps[trial.number].append(report.epoch)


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


@quick_for(*FIRST_RELEASE, *FAMILIES, of=MODELS)
def test_predictions_are_those_of_the_release(released):
    succeeding("predict", released / "best", "new.csv", "-o", "predicted.csv")
    assert_predicts_as_released(pl.read_csv("predicted.csv"), released)
    predictions = hpsearch.load(released).predict(pl.read_csv("new.csv", try_parse_dates=True))
    assert_predicts_as_released(predictions, released)


@pytest.mark.parametrize("name", [*MODELS, *OWN_CODE])
def test_the_trials_are_listed_as_they_were_stored(name, released):
    listed = command("trials", name)
    assert [(each["number"], each["params"], each["outcome"]) for each in listed] == [
        (trial.number, trial.params, trial.user_attrs["outcome"]) for trial in study_in(released).trials
    ]


@quick_for("regression")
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
    # The releases left dropout and batch normalization idle, so a trial that has them now trains otherwise.
    tolerance = 0.05 if second.params.get("dropout") else 1e-3
    assert history[f"val_{old['objective']['name']}"][-1] == pytest.approx(second.value, rel=tolerance)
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


@pytest.mark.parametrize("name", FIRST_RELEASE)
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


@quick_for("families_threshold", of=FAMILIES)
def test_an_average_of_three_families_is_made_again_from_what_was_kept(name, released):
    def families(info):
        return {each["config"]["family"]["name"] for each in info["ensemble"]["members"]}

    before, old = trial_rows(released), hpsearch.load(released).info
    new = command("export", name)["info"]
    assert before == trial_rows(released)
    assert families(old) == {"mlp", "trees", "kernel"}
    assert families(new) == families(old)
    assert new["outputs"] == old["outputs"]
    assert name.removeprefix("families_") in new
    assert new["validation"] == pytest.approx(old["validation"], rel=1e-3)


@pytest.mark.parametrize("name", ["function", "command"])
def test_a_search_of_own_code_resumes_with_its_winner_and_its_files(name, released):
    def files():
        own = (
            path for path in (released / "best").glob("*.json") if path.name in ("state.json", "weights.json")
        )
        return [json.loads(path.read_text()) for path in own]

    before, earlier, old = trial_rows(released), study_in(released).trials, files()
    done = json.loads(in_a_process("run", f"{name}.yaml", "--json"))
    assert (trial_rows(released), files()) == (before, old)
    assert done["info"]["trial"] == study_in(released).best_trial.number

    done = json.loads(in_a_process("run", f"{name}.yaml", f"--trials={len(earlier) + 3}", "--json"))
    study = study_in(released)
    assert study.trials[: len(earlier)] == earlier and len(study.trials) == done["trials"] == len(earlier) + 3
    assert done["best"]["trial"] == done["info"]["trial"] == study.best_trial.number
    assert [each["rate"] for each in files()] == [study.best_params["rate"]]


@pytest.mark.parametrize("name", ["paused", "paused_command"])
def test_a_paused_trial_goes_on_from_its_checkpoint(name, released):
    before, waiting = trial_rows(released), study_in(released).trials[1]
    assert waiting.user_attrs["outcome"] == "paused"
    listener = Steps()
    with jobs_in_process() if name == "paused" else nullcontext():
        run_search(load_settings([Path(f"{name}.yaml")], ["study.trials=6"])[0], [listener], export=False)
    [resumed] = [each for each in study_in(released).trials if each.user_attrs.get("resumed_from") == 1]
    assert (resumed.params, resumed.user_attrs["outcome"]) == (waiting.params, "completed")
    assert listener.steps[resumed.number][0] == waiting.last_step + 1
    assert waiting.intermediate_values.items() < resumed.intermediate_values.items()
    assert before < trial_rows(released)


@pytest.mark.parametrize("name", ["builtin"])
def test_a_kernel_network_that_was_searched_by_default_is_exported_only_by_name(name, released):
    def families(info):
        return {each["config"]["family"]["name"] for each in info["ensemble"]["members"]}

    assert families(hpsearch.load(released).info) == {"mlp", "trees", "kernel"}
    with pytest.raises(hpsearch.InputError, match="holds its training rows"), jobs_in_process():
        hpsearch.open_study(released, {"data": {"train": "sales.csv"}}).export(1)
    assert hpsearch_command("export", f"{name}.yaml", "--trial=1")[0] == 2

    before = trial_rows(released)
    out, err = succeeding("run", f"{name}.yaml", "--json")
    info = json.loads(out)["info"]
    assert "Trial 1 is left out" in err
    assert (families(info), info["holds_training_rows"]) == ({"mlp", "trees"}, False)
    assert (trial_rows(released), (released / "earlier").exists()) == (before, False)

    command("worker", name, "--trials=4")
    assert study_in(released).trials[-1].params["family"] == "mlp"
    info = command("export", name, "--trial=1", "--set=space.family=[mlp,trees,kernel]")["info"]
    assert (info["trial"], info["holds_training_rows"]) == (1, True)
