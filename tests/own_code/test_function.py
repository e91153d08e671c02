"""An Optuna objective as the trial."""

import json
import os
from pathlib import Path

import numpy as np
import optuna
import pytest

import hpsearch
from hpsearch.base.trial import Decision, Trial
from hpsearch.trials.context import TrialContext
from hpsearch.trials.function.trial import FunctionTrial
from tests.cli.in_process import hpsearch as command_line
from tests.own_code.searches import LOSS, searched


def test_a_closure_defines_its_space_and_its_winners_folder_is_the_export(tmp_path):
    centre = np.float32(0.5)

    def objective(trial):
        x, scale = trial.suggest_float("x", -1, 1), trial.suggest_categorical("scale", [None, (1, 2)])
        depth = trial.suggest_int("depth", 1, 9, step=2) if scale else 0
        trial.set_user_attr("seen", [scale, np.int64(depth)])
        print("trial", trial.number)
        os.system("echo from a child")
        Path(os.environ["HPSEARCH_TRIAL_DIR"], "model.txt").write_text(repr(x))
        return (x - centre) ** 2

    result = hpsearch.run({"function": objective}, trials=12, workers=2, output=tmp_path)
    best, trials = result.study.best_trial, result.study.trials
    assert len(trials) == 12 and result.model is None
    assert best.value == pytest.approx(min((each.params["x"] - 0.5) ** 2 for each in trials), abs=1e-6)
    for each in trials:
        depth = each.params.get("depth", 0)
        assert each.user_attrs["seen"] == [[1, 2] if depth else None, depth] and depth in (0, 1, 3, 5, 7, 9)
    assert (tmp_path / "best/model.txt").read_text() == repr(best.params["x"])
    assert (tmp_path / "best/output.log").read_text() == f"trial {best.number}\nfrom a child\n"
    assert json.loads((tmp_path / "best/info.json").read_text())["params"] == best.params
    assert "scale" in (tmp_path / "report.html").read_text()


def test_each_way_that_an_objective_ends(tmp_path):
    def objective(trial):
        way = trial.params["way"]
        if way == "prunes":
            raise optuna.TrialPruned
        if way == "breaks":
            trial.set_constraint("memory", 2)
        if way == "raises":
            return {}["missing"]
        return {"fine": {"loss": 3, "size": 7}, "nan": float("nan"), "breaks": 0, "two": (1, 2)}.get(way)

    ways = ["fine", "prunes", "breaks", "raises", "nan", "two", "nothing"]
    study = {"sampler": "grid", "trials": 7, "max_consecutive_failures": 7}
    summary = searched(tmp_path, function=objective, objective=LOSS, space={"way": ways}, study=study)
    ended = {trial.params["way"]: trial for trial in summary.trials}
    assert [str(ended[way].outcome) for way in ways] == [
        *("completed", "pruned", "ruled_out", "failed", "diverged", "failed", "failed")
    ]
    assert (summary.best.value, summary.best.metrics["size"]) == (3, 7)
    assert "test_function.py:" in ended["raises"].reason and "KeyError: 'missing'" in ended["raises"].reason
    assert "returned 2 values" in ended["two"].reason and "memory is 2" in ended["breaks"].reason


def test_the_space_replaces_a_range_and_start_with_comes_first(tmp_path):
    def objective(trial):
        for step in range(9):
            trial.report(value := trial.suggest_float("x", 100, 200) + trial.suggest_int("n", 0, 3), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    study = {"trials": 20, "pruner": "asha", "start_with": [{"x": 0.99, "n": 3}]}
    objectives = {"name": "gain", "direction": "maximize"}
    space = {"x": {"min": 0.0, "max": 1.0}}
    summary = searched(tmp_path, function=objective, objective=objectives, space=space, study=study)
    assert summary.trials[0].params == {"x": 0.99, "n": 3} and summary.best.value >= 3.99
    assert max(trial.params["x"] for trial in summary.trials) <= 1
    assert sum(trial.outcome == "pruned" for trial in summary.trials) >= 10


def test_several_objectives_each_have_a_direction(tmp_path):
    def objective(trial):
        return (x := trial.suggest_float("x", 0, 1)), x * trial.suggest_float("y", 0, 1)

    objectives = [LOSS, {"name": "gain", "direction": "maximize"}]
    result = hpsearch.run({"function": objective, "objective": objectives}, trials=12, output=tmp_path)
    assert [direction.name for direction in result.study.directions] == ["MINIMIZE", "MAXIMIZE"]
    for trial in result.study.trials:
        assert trial.values == [trial.params["x"], trial.params["x"] * trial.params["y"]]


@pytest.mark.parametrize(
    ("code", "name", "message"),
    [
        ("", "absent.py:objective", "cannot be read"),
        ("def objective(trial): ...", "tune.py:objectiv", 'Did you mean "objective"'),
        ("def objective(trial, rows): ...", "tune.py:objective", "one argument, the trial"),
        ("def load(): 1 / 0\nload()", "tune.py:objective", "tune.py:2 > tune.py:1: ZeroDivisionError"),
        ("import optuna\noptuna.create_study().optimize(print)", "tune.py:objective", "__main__"),
    ],
)
def test_a_wrong_function_is_refused_before_a_study_exists(tmp_path, code, name, message):
    (tmp_path / "tune.py").write_text(code)
    (tmp_path / "space.yaml").write_text(f"function: {name}")
    status, _, error = command_line("run", tmp_path / "space.yaml", "--output", tmp_path / "out")
    assert status == 2 and "space.yaml:1: function" in error and message in " ".join(error.split())
    assert not (tmp_path / "out").exists()


def with_keras(trial, x, y):
    import keras
    from optuna_integration import KerasPruningCallback

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(x, y, epochs=5, verbose=0, callbacks=[KerasPruningCallback(trial, "loss")])


def with_xgboost(trial, x, y):
    xgboost = pytest.importorskip("xgboost")
    from optuna_integration import XGBoostPruningCallback

    rows, pruning = xgboost.DMatrix(x, y), XGBoostPruningCallback(trial, "rows-rmse")
    xgboost.train({}, rows, 5, evals=[(rows, "rows")], callbacks=[pruning])


def with_lightgbm(trial, x, y):
    import lightgbm
    from optuna_integration import LightGBMPruningCallback

    rows, pruning = lightgbm.Dataset(x, y), LightGBMPruningCallback(trial, "l2")
    lightgbm.train({"verbose": -1}, rows, 5, valid_sets=[rows.create_valid(x, y)], callbacks=[pruning])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("train", [with_keras, with_xgboost, with_lightgbm])
def test_optunas_pruning_callbacks_stop_when_the_search_says(train):
    steps = []

    def decide(report):
        steps.append(report.epoch)
        return Decision.STOP if len(steps) == 3 else Decision.CONTINUE

    trial = FunctionTrial(TrialContext(Trial(0, {}, 0, config={}, objective="rmse"), decide), ["rmse"])
    x = np.random.default_rng(0).normal(size=(60, 2))
    with pytest.raises(optuna.TrialPruned):
        train(trial, x, x.sum(axis=1))
    assert steps == [0, 1, 2]
