"""`--timeout`, from the command to the exported model. Nothing but the time limit can end these searches."""

import json
import subprocess
import sys

import optuna
import pytest
from optuna.trial import TrialState

import hpsearch
from tests.small_tables import space_file, table

ENDLESS = 100_000


def run(folder, *options, status=0):
    space = space_file(folder) | {"study": {"workers": 1}, "export": {"formats": "keras"}}
    space["space"]["learning_rate"] = {"min": 0.01, "max": 0.03}
    (folder / "space.yaml").write_text(json.dumps(space))
    command = [sys.executable, "-m", "hpsearch", "run", folder / "space.yaml", "--json", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def stored_trials(folder):
    return optuna.load_study(study_name="space", storage=f"sqlite:///{folder}/out/study.db").trials


def assert_exported_a_good_model(folder, result):
    model = hpsearch.load(folder / "out")
    assert model.info["trial"] == result["best"]["trial"]
    assert model.evaluate(table(seed=1))["r2"] > 0.8


@pytest.mark.slow
def test_the_timeout_ends_a_search_and_the_best_trial_is_exported(tmp_path):
    result = json.loads(run(tmp_path, "--timeout=40s", f"--trials={ENDLESS}").stdout)
    trials = stored_trials(tmp_path)
    assert result["trials"] > 1 and all(trial.state.is_finished() for trial in trials)
    # Only the trial that the limit cut may be without a result.
    assert TrialState.FAIL not in [trial.state for trial in trials[:-1]]
    assert result["best"]["value"] == min(t.value for t in trials if t.state == TrialState.COMPLETE)
    assert_exported_a_good_model(tmp_path, result)


@pytest.mark.slow
def test_a_trial_longer_than_the_timeout_is_cut_and_its_best_epoch_is_exported(tmp_path):
    endless = f"--set=training={{epochs: {ENDLESS}, early_stopping_epochs: 0}}"
    result = json.loads(run(tmp_path, "--timeout=40s", "--set=space.batch_size=4", endless).stdout)
    [trial] = stored_trials(tmp_path)
    assert trial.state == TrialState.COMPLETE and "time" in trial.user_attrs["reason"]
    assert trial.last_step < ENDLESS
    assert result["best"]["value"] == min(trial.intermediate_values.values())
    assert_exported_a_good_model(tmp_path, result)


def test_a_timeout_too_short_for_any_trial_fails_and_spends_no_budget(tmp_path):
    done = run(tmp_path, "--timeout=1s", "--trials=1", status=1)
    assert "nothing to export" in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "out/best").exists()
    assert json.loads(run(tmp_path, "--trials=1", "--no-export").stdout)["outcomes"] == {"completed": 1}
