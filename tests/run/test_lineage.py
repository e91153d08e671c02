"""Population-based training of each kind of trial, in real workers, up to the export and the report."""

import json
import math
import shutil

import pytest

from hpsearch.base.errors import InputError
from hpsearch.config.loading import load_settings
from hpsearch.job.steps import export_study, run_search
from hpsearch.search.checking import check_study
from tests.export.exports import jobs_in_process
from tests.small_tables import space_file

RATE = {"min": 1e-4, "max": 1e-1, "log": True}
FUNCTION = """
import json, os, pathlib, optuna

def objective(trial):
    rate = trial.suggest_float("learning_rate", 1e-4, 1e-1, log=True)
    path = pathlib.Path(os.environ["HPSEARCH_TRIAL_DIR"], "rates")
    rates = path.read_text().split() if path.exists() else []
    for step in range(len(rates), 7):
        rates.append(str(rate))
        path.write_text(" ".join(rates))
        trial.report(value := -sum(map(float, rates)), step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return value
"""
COMMAND = """
touch "$2/rates"
step=$(wc -l < "$2/rates")
while [ $((step += 1)) -le 7 ]; do
  echo "$1" >> "$2/rates"
  awk "{ sum += \\$1 } END { print \\"step=${step}00 value=\\" (-sum) }" "$2/rates"
  [ $((step % 2)) = 1 ] || [ $step = 6 ] && continue
  sleep 60
done
"""


def settings_of(folder, *layers, **pruner):
    pruner = {"name": "pbt", "population": 2, "interval": 2, "resample_probability": 0} | pruner
    own = {"study": {"workers": 1, "sampler": "random", "pruner": pruner}, "output": folder / "out"}
    return load_settings([*layers, own])[0]


def searched(folder, *layers, **pruner):
    return run_search(settings_of(folder, *layers, **pruner), [], export=True)


def rates_of(lineage, first):
    rates = []
    for stage in lineage:
        rates += [stage["params"]["learning_rate"]] * (stage["last_epoch"] + 1 - first - len(rates))
    return rates


def test_a_function_goes_on_from_its_folder_and_is_replayed_where_that_is_missing(tmp_path):
    (tmp_path / "tune.py").write_text(FUNCTION)
    written = {"function": f"{tmp_path}/tune.py:objective", "training": {"epochs": 7}}
    lineage = searched(tmp_path, written, population=4, quantile=0.5).info["lineage"]
    trained = (tmp_path / "out/best/rates").read_text()
    assert list(map(float, trained.split())) == rates_of(lineage, 0) and len(lineage) > 1
    assert "The lineage of trial" in (tmp_path / "out/report.html").read_text("utf-8")

    for name in ("trials", "best"):
        shutil.rmtree(tmp_path / "out" / name)
    searched(tmp_path, written, population=4, quantile=0.5)
    assert (tmp_path / "out/best/rates").read_text() == trained


def test_a_command_that_reports_sparse_steps_goes_on_from_its_folder(tmp_path):
    (tmp_path / "train.sh").write_text(COMMAND)
    written = {
        "command": f"bash {tmp_path}/train.sh {{learning_rate}} {{trial_dir}}",
        "objective": {"name": "value", "direction": "minimize"},
        "space": {"learning_rate": RATE},
    }
    with pytest.raises(InputError, match=r"study\.pruner: .* Set training\.epochs"):
        searched(tmp_path, written)
    summary = searched(tmp_path, written, {"training": {"epochs": 600}}, interval=200)
    assert [trial.epochs for trial in summary.trials] == [200, 200, 400, 400, 700, 700]
    rates = list(map(float, (tmp_path / "out/best/rates").read_text().split()))
    assert len(rates) == 7 and math.isclose(summary.best.value, -sum(rates), rel_tol=1e-4)


def test_a_name_that_no_trial_draws_is_refused_after_the_first_generation(tmp_path):
    (tmp_path / "tune.py").write_text(FUNCTION)
    written = {"function": f"{tmp_path}/tune.py:objective", "training": {"epochs": 7}}
    with pytest.raises(InputError, match=r'no trial drew "learning_rat"\. Did you mean "learning_rate"'):
        searched(tmp_path, written, mutate="learning_rat")


def test_without_a_learning_rate_the_fractions_change_and_whole_numbers_stay(tmp_path):
    whole = 'trial.suggest_int("width", 1, 999)\n    rate = trial.suggest_float("lr"'
    (tmp_path / "tune.py").write_text(FUNCTION.replace('rate = trial.suggest_float("learning_rate"', whole))
    written = {"function": f"{tmp_path}/tune.py:objective", "training": {"epochs": 7}}
    with jobs_in_process():
        trials = searched(tmp_path, written).trials
    assert len({each.params["width"] for each in trials}) == 2 < len({each.params["lr"] for each in trials})


def test_a_space_with_no_fractions_must_name_what_changes(tmp_path):
    written = {"command": "echo {width}", "space": {"width": [8, 16]}, "training": {"epochs": 7}}
    with pytest.raises(InputError, match=r"mutate: name the parameters .* The searched ones are width"):
        check_study(settings_of(tmp_path, written))


@pytest.mark.slow
def test_the_exported_network_is_trained_through_its_lineage(tmp_path):
    written = {
        "space": {"hidden_units": [8], "learning_rate": RATE | {"max": 1e-3}, "batch_size": [16, 32]},
        "training": {"epochs": 8, "early_stopping_epochs": 0},
        "export": {"retrain_on": "train", "formats": "keras"},
    }
    mutate = ["learning_rate", "batch_size"]
    settings = settings_of(tmp_path, space_file(tmp_path), written, population=4, quantile=0.5, mutate=mutate)
    trials = run_search(settings, [], export=False).trials
    first = [trial.params for trial in trials[:4]]
    mutated = next(trial for trial in trials[-4:] if trial.params not in first)
    info = export_study(settings, [], trial=mutated.number).info
    history = json.loads((tmp_path / "out/best/history.json").read_text())
    assert len(info["lineage"]) > 1 and info["retrained_on"] == "train"
    assert history["epoch"] == [*range(1, mutated.best_epoch + 1)]
    assert history["val_rmse"][-1] == mutated.value
