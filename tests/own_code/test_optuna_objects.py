"""A user's own Optuna sampler, pruner and callbacks, and what `trial.study` can read."""

import optuna
import pytest
from optuna.pruners import MedianPruner, PatientPruner, SuccessiveHalvingPruner, ThresholdPruner
from optuna.samplers import BaseSampler, GridSampler, NSGAIISampler, RandomSampler, TPESampler
from optuna.study import MaxTrialsCallback
from optuna.trial import TrialState

import hpsearch
from hpsearch.base.errors import InputError, RunError
from hpsearch.base.trial import Decision, Outcome, TrialResult
from hpsearch.config.dimensions import Range
from hpsearch.search.loop import search
from hpsearch.search.opening import open_study
from hpsearch.search.optuna_objects import OptunaObjects
from tests.own_code.searches import settings_of
from tests.study.searching import ThreadExecutor

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
X = {"x": {"min": 0.0, "max": 1.0}}


def run(folder, curve, direction="minimize", space=X, study=None, **objects):
    """In this process. `curve` gives a trial's values from its x, which it draws if none is declared."""

    def train(context):
        values = curve(context.params["x"] if space else context.suggest("x", Range(0.0, 1.0)))
        for step, value in enumerate(values):
            if context.report(step, {"score": value}) == Decision.STOP:
                return TrialResult(Outcome.PRUNED)
        return TrialResult(Outcome.COMPLETED, values[-1])

    objective = {"name": "score", "direction": direction}
    settings = settings_of(folder, command="unused", objective=objective, space=space, study=study)
    with open_study(settings, {}, code=None if space else "code") as shared:
        host = shared.host(OptunaObjects(**objects))
        reason = search(shared, ThreadExecutor(), lambda: train, listeners=[host], wait_for_others=True)
        return reason, shared.trials()


def under_optuna(curve, direction, count, **methods):
    def objective(trial):
        values = curve(trial.suggest_float("x", 0, 1))
        for step, value in enumerate(values):
            trial.report(value, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return values[-1]

    study = optuna.create_study(direction=direction, **methods)
    study.optimize(objective, count)
    return [(each.params["x"], len(each.intermediate_values)) for each in study.trials]


@pytest.mark.parametrize(("direction", "space"), [("minimize", X), ("maximize", {})])
@pytest.mark.parametrize(
    "methods",
    [
        lambda: (RandomSampler(1), ThresholdPruner(lower=0.2, upper=0.9)),
        lambda: (RandomSampler(2), PatientPruner(None, patience=1)),
        lambda: (RandomSampler(3), SuccessiveHalvingPruner(min_resource=1)),
        lambda: (TPESampler(seed=4, n_startup_trials=4), MedianPruner(n_startup_trials=2)),
        lambda: (NSGAIISampler(seed=5, population_size=4, mutation_prob=1), ThresholdPruner(upper=0.9)),
    ],
)
def test_they_draw_and_prune_as_under_optuna(tmp_path, methods, direction, space):
    def curve(x):
        return [x + (x - 0.5) * step / 9 for step in range(5)]

    sampler, pruner = methods()
    expected = under_optuna(curve, direction, 12, sampler=sampler, pruner=pruner)
    sampler, pruner = methods()
    _, trials = run(tmp_path, curve, direction, space, {"trials": 12}, sampler=sampler, pruner=pruner)
    assert [(each.params["x"], each.epochs + 1) for each in trials] == expected
    assert type(pruner).__name__ in next(each.reason for each in trials if each.outcome == Outcome.PRUNED)


class BesideTheBest(BaseSampler):
    def __init__(self, first=0.5):
        self.first, self.ended = first, []

    def infer_relative_search_space(self, study, trial):
        return {}

    def sample_relative(self, study, trial, search_space):
        return {}

    def sample_independent(self, study, trial, name, distribution):
        return study.best_params[name] + 0.125 if trial.number else self.first

    def after_trial(self, study, trial, state, values):
        self.ended.append((trial.number, state, values))


def test_a_custom_sampler_sees_the_real_direction(tmp_path):
    _, trials = run(tmp_path, lambda x: [x], "maximize", sampler=(sampler := BesideTheBest()))
    assert [each.params["x"] for each in trials] == [0.5, 0.625, 0.75]
    assert sampler.ended[-1] == (2, TrialState.COMPLETE, [0.75])


def test_a_pruner_hears_of_nan(tmp_path):
    _, trials = run(tmp_path, lambda x: [x, float("nan"), x], pruner=ThresholdPruner(upper=9))
    assert {(each.outcome, each.epochs) for each in trials} == {("pruned", 1)}


def test_a_value_outside_the_space_is_refused(tmp_path):
    with pytest.raises(InputError, match="BesideTheBest gave 'high' for x"):
        run(tmp_path, lambda x: [x], sampler=BesideTheBest("high"))


def test_it_obeys_rules_and_goes_on_after_a_choice_is_removed(tmp_path):
    run(tmp_path, lambda x: [x], space={"x": [1, 2, 3]}, sampler=TPESampler(seed=0))
    space, study = {"x": [2, 3, 4, 5, 6]}, {"trials": 9, "require": "x != 5"}
    reason, trials = run(
        tmp_path, lambda x: [x], "minimize", space, study, sampler=TPESampler(n_startup_trials=0)
    )
    assert (reason, sorted(each.params["x"] for each in trials)) == ("space", [1, 2, 3, 4, 6])


@pytest.mark.parametrize(
    "objects", [{"callbacks": [MaxTrialsCallback(2)]}, {"sampler": GridSampler({"x": [0.25, 0.5]})}]
)
def test_study_stop_ends_the_search(tmp_path, objects):
    reason, trials = run(tmp_path, lambda x: [x], study={"trials": 9}, **objects)
    assert (reason, len(trials)) == ("stop", 2)


def test_no_trial_leaves_a_grid_while_its_last_points_are_running(tmp_path):
    objective = {"name": "score", "direction": "minimize"}
    with open_study(settings_of(tmp_path, command="unused", objective=objective, space=X), {}) as shared:
        shared.host(OptunaObjects(GridSampler({"x": [0.25, 0.5]})))
        *running, third = [shared.ask() for _ in range(3)]
    assert ({each.trial.params["x"] for each in running}, third) == ({0.25, 0.5}, None)


def test_a_callback_cannot_write(tmp_path):
    with pytest.raises(RunError, match="To add a trial"):
        run(tmp_path, lambda x: [x], callbacks=[lambda study, _: study.enqueue_trial({"x": 0})])


@pytest.mark.parametrize("objects", [{"sampler": "tpe"}, {"pruner": MedianPruner}, {"callbacks": print}])
def test_other_objects_are_refused(tmp_path, objects):
    with pytest.raises(InputError, match=f"{next(iter(objects))}: expected"):
        hpsearch.run({"function": "tune.py:objective"}, output=tmp_path / "out", **objects)
    assert not (tmp_path / "out").exists()


READS_ITS_STUDY = """
from optuna.trial import TrialState

def objective(trial):
    x, study = trial.suggest_float("x", 0, 1), trial.study
    assert study.trials[-1].params == {"x": x} and study.trials[-1].state == TrialState.RUNNING
    assert len(study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])) == trial.number
    try:
        trial.set_user_attr("best", [study.best_trial.number, study.best_value, study.best_params])
        study.stop()
    except (ValueError, AttributeError) as error:
        trial.set_user_attr("error", str(error))
    return x
"""


def test_run_takes_them_and_a_function_reads_its_study(tmp_path):
    def enough(study, trial):
        seen.append((trial.number, trial.value, study.best_value))
        if trial.value > 0.7:
            study.stop()

    (tmp_path / "tune.py").write_text(READS_ITS_STUDY)
    space = {"function": f"{tmp_path}/tune.py:objective", "objective": {"name": "x", "direction": "maximize"}}
    seen, objects = [], {"sampler": BesideTheBest(), "callbacks": [enough]}
    result = hpsearch.run(space, output=tmp_path / "out", workers=1, verbose=False, **objects)
    assert seen == [(0, 0.5, 0.5), (1, 0.625, 0.625), (2, 0.75, 0.75)]
    assert (result.ended_by, result.best.number) == ("stop", 2)
    first, _, last = (each.user_attrs for each in result.study.trials)
    assert "No trials are completed" in first["error"] and "trial.study has no stop" in last["error"]
    assert last["best"] == [1, 0.625, {"x": 0.625}]
