"""Several objectives, and constraints."""

import math

import optuna
import pytest

from hpsearch.base.errors import InputError
from hpsearch.base.trial import Outcome, TrialResult
from hpsearch.storage.front import pareto_front
from tests.study.searching import RATES, outcomes, run, settings_for

SPACE = RATES | {"hidden_units": {"layers": 1, "units": {"min": 1, "max": 1000, "log": True}}}


def wider_is_better():
    def train(trial):
        units, rate = trial.params["units_0"], trial.params["learning_rate"]
        for epoch in range(1, 6):
            value = 10 / units + abs(math.log10(rate) + 2) + 1 / epoch
            metrics = {"rmse": value, "parameters": units}
            if not trial.report(epoch, metrics):
                return TrialResult(Outcome.PRUNED, value, epoch, metrics)
        return TrialResult(Outcome.COMPLETED, value, epoch, metrics)

    return train


def test_the_front_is_optunas_and_only_dominated_trials_are_pruned(tmp_path):
    options = {"trials": 40, "sampler": "tpe", "pruner": {"name": "median", "n_startup_trials": 2}}
    settings = settings_for(tmp_path, SPACE, ["parameters", "rmse"], **options)
    trials = run(settings, wider_is_better)[1]

    front = pareto_front(trials, settings.objectives)
    study = optuna.load_study(study_name=settings.study.name, storage=settings.storage_url)
    assert study.metric_names == ["rmse", "parameters"]
    assert len(front) > 2
    assert {trial.number for trial in front} == {trial.number for trial in study.best_trials}
    assert outcomes(trials)["pruned"] > 0
    for pruned in (trial for trial in trials if trial.outcome == Outcome.PRUNED):
        final = pruned.value - 1 / pruned.best_epoch + 1 / 5
        assert any(t.value < final and t.params["units_0"] <= pruned.params["units_0"] for t in front)

    with pytest.raises(InputError, match="objective changed from rmse, parameters to rmse"):
        run(settings_for(tmp_path, SPACE, "rmse"))


def test_a_trial_that_breaks_a_constraint_is_never_best(tmp_path):
    settings = settings_for(tmp_path, SPACE, trials=20, constraints={"parameters": {"max": 30}})
    trials = run(settings, wider_is_better)[1]
    assert set(outcomes(trials)) == {"completed", "ruled_out"}
    for trial in trials:
        assert (trial.value is None) == (trial.outcome == Outcome.RULED_OUT) == (trial.params["units_0"] > 30)


def error_against_r2():
    def train(trial):
        place = math.log10(trial.params["learning_rate"])
        for epoch in range(1, 6):
            metrics = {"rmse": abs(place + 3) + 1 / epoch, "r2": -abs(place + 1) - 1 / epoch}
            if not trial.report(epoch, metrics):
                return TrialResult(Outcome.PRUNED, metrics["rmse"], epoch, metrics)
        return TrialResult(Outcome.COMPLETED, metrics["rmse"], epoch, metrics)

    return train


@pytest.mark.parametrize("sampler", ["tpe", "nsga2"])
def test_any_metrics_make_a_front_each_in_its_direction_and_are_not_pruned_unasked(tmp_path, sampler):
    settings = settings_for(tmp_path, RATES, ["rmse", "r2"], trials=25, sampler=sampler, pruner=None)
    trials = run(settings, error_against_r2)[1]
    study = optuna.load_study(study_name=settings.study.name, storage=settings.storage_url)
    front = {trial.number for trial in pareto_front(trials, settings.objectives)}
    assert outcomes(trials) == {"completed": 25}
    assert [each.name for each in study.directions] == ["MINIMIZE", "MAXIMIZE"]
    assert front == {trial.number for trial in study.best_trials}
    assert {t.number for t in trials if 1e-3 < t.params["learning_rate"] < 1e-1} <= front != {*range(25)}


def test_a_named_pruner_judges_the_first_of_several_metrics(tmp_path):
    settings = settings_for(tmp_path, RATES, ["rmse", "r2"], trials=10, pruner="asha")
    assert outcomes(run(settings, error_against_r2)[1]).keys() == {"completed", "pruned"}
