"""Parameters that a trial declares as it runs, with arithmetic in place of Keras."""

import statistics
from unittest.mock import patch

import pytest

from hpsearch.base.errors import InputError
from hpsearch.base.trial import EpochReport, Outcome, StopReason, TrialResult
from hpsearch.config.dimensions import Ask, Choice, Range
from hpsearch.config.loading import load_settings
from hpsearch.launchers.local import local_pool
from hpsearch.models.keras_tuner.trainable import complete
from hpsearch.reporting.tracking.session import Tracking
from hpsearch.reporting.tracking.tensorboard_logs import TensorboardTracker
from hpsearch.storage.database import Database
from hpsearch.storage.reading import read_study
from hpsearch.tabular.tasks.regression import Regression
from tests.study.searching import Recorder, opened, run

KIND = Ask("kind", Choice(("deep", "flat")))


def settings_for(folder, space=None, code="", **study):
    folder.mkdir(exist_ok=True)
    (folder / "model.py").write_text(f"raise SystemExit('the study ran this file') {code}")
    tree = {
        "data": {"train": "rows.csv", "label": "y"},
        "model": f"{folder}/model.py:build",
        "space": space,
        "study": {"pruner": "none", "trials": 12} | study,
        "output": str(folder),
    }
    return complete(load_settings([tree])[0], Regression(column="y"))


def trainer_of(objective):
    def train(trial):
        value = objective(lambda ask: trial.suggest(ask.name, ask.dimension))
        trial.report(1, {"rmse": value})
        return TrialResult(Outcome.COMPLETED, value, 1)

    return lambda: train


def bowl(ask):
    distance = abs(ask(Ask("x", Range(0.0, 10.0))) - 7)
    return distance + (abs(ask(Ask("depth", Range(1, 9))) - 3) / 4 if ask(KIND) == "deep" else 3)


def four_points(ask):
    return ask(Ask("depth", Range(1, 3))) if ask(KIND) == "deep" else 0


def test_only_active_parameters_are_stored_and_listeners_see_them(tmp_path):
    settings, recorder = settings_for(tmp_path), Recorder()
    recorder.trial_ended = lambda trial, _: recorder.ended.append(trial.params)
    run(settings, trainer_of(bowl), listeners=[recorder])
    with read_study(settings) as study:
        trials = study.optuna.trials
    assert {(trial.params["kind"], *sorted(trial.params)) for trial in trials} == {
        ("deep", "depth", "kind", "x"),
        ("flat", "kind", "x"),
    }
    assert all(trial.value == bowl(lambda ask, t=trial: t.params[ask.name]) for trial in trials)
    assert recorder.ended == [trial.params for trial in trials]


def test_a_tracker_is_told_of_them(tmp_path):
    settings, notices = settings_for(tmp_path, trials=1), []
    tracking = Tracking(
        [TensorboardTracker(tmp_path / "logs")], settings, None, notices.append, has_late_params=True
    )
    run(settings, trainer_of(bowl), listeners=[tracking])
    tracking.close("finished")
    [events] = (tmp_path / "logs").rglob("events.*")
    assert (b"kind" in events.read_bytes(), notices) == (True, [])


def test_one_seed_gives_one_study_however_often_it_is_resumed(tmp_path):
    def drawn(name, *budgets, seed=0):
        sampler = {"name": "tpe", "n_startup_trials": 3}
        for budget in budgets:
            settings = settings_for(tmp_path / name, trials=budget, seed=seed, sampler=sampler)
            _, trials = run(settings, trainer_of(bowl))
        return [trial.params for trial in trials]

    assert drawn("whole", 8) == drawn("parts", 2, 5, 8) != drawn("other", 8, seed=1)


def test_tpe_learns_from_them(tmp_path):
    values = [trial.value for trial in run(settings_for(tmp_path, trials=40), trainer_of(bowl))[1]]
    # At random, the median is above 4.
    assert statistics.median(values[-15:]) < 2


def test_a_name_may_have_other_values_in_another_scope(tmp_path):
    def scoped(ask):
        is_deep = ask(KIND) == "deep"
        size = ask(Ask("size", Range(1.0, 2.0) if is_deep else Range(10.0, 20.0)))
        return size + len(ask(Ask("end", Choice(("a", "bb") if is_deep else ("bb", "ccc")))))

    settings = settings_for(tmp_path, sampler={"name": "tpe", "n_startup_trials": 4})
    _, trials = run(settings, trainer_of(scoped))
    assert {(each.params["kind"], each.params["size"] >= 10) for each in trials} == {
        ("deep", False),
        ("flat", True),
    }


def test_a_small_space_is_tried_once_over_by_two_processes(tmp_path):
    settings = settings_for(tmp_path, {"batch_size": [16, 64]}, trials=30)
    with local_pool(2) as executor:
        summary, trials = run(settings, trainer_of(four_points), executor)
    assert summary.reason == StopReason.SPACE_EXHAUSTED
    assert len({frozenset(trial.params.items()) for trial in trials}) == len(trials) == 8


def test_an_edit_of_the_file_reopens_the_space(tmp_path):
    assert len(run(settings_for(tmp_path), trainer_of(four_points))[1]) == 4
    wider = trainer_of(lambda ask: ask(Ask("depth", Range(4, 5))))
    _, trials = run(settings_for(tmp_path, code="# edited"), wider)
    assert {trial.params["depth"] for trial in trials[4:]} == {4, 5}


@pytest.mark.parametrize("outcome", [Outcome.INTERRUPTED, Outcome.LOST])
def test_a_retry_gets_the_values_of_the_attempts_before_it(tmp_path, outcome):
    settings, asks = settings_for(tmp_path, trials=1), [Ask(name, Range(0.0, 1.0)) for name in "xy"]
    with opened(settings) as study:
        drawn = []
        for asked in (asks, []):  # The second attempt ends before it asks for anything.
            attempt = study.ask()
            drawn += [study.suggest(attempt, ask) for ask in asked]
            study.tell(attempt, TrialResult(outcome))
    _, trials = run(settings, trainer_of(lambda ask: sum(map(ask, asks))))
    assert (trials[2].params, trials[2].seed) == (dict(zip("xy", drawn, strict=True)), trials[0].seed)


def test_a_queued_trial_gets_its_values(tmp_path):
    run(settings_for(tmp_path, trials=1), trainer_of(bowl))
    with opened(settings := settings_for(tmp_path, trials=2)) as study:
        study.optuna.enqueue_trial({"x": 7.0, "kind": "deep", "depth": 3})
    assert run(settings, trainer_of(bowl))[1][1].value == 0


def test_a_grid_tries_each_configuration_and_refuses_a_continuous_range(tmp_path):
    summary, trials = run(settings_for(tmp_path, sampler="grid", trials=None), trainer_of(four_points))
    assert (summary.reason, sorted(trial.value for trial in trials)) == ("space", [0, 1, 2, 3])
    with pytest.raises(InputError, match=r"study\.sampler: a grid needs .* for x"):
        run(settings_for(tmp_path / "endless", sampler="grid"), trainer_of(bowl))


def test_qmc_spreads_each_of_them_evenly_though_resumed(tmp_path):
    square = trainer_of(lambda ask: sum(ask(Ask(name, Range(0.0, 16.0))) for name in "xy"))
    run(settings_for(tmp_path, sampler="qmc", trials=5), square)
    _, trials = run(settings_for(tmp_path, sampler="qmc", trials=16), square)
    for name in "xy":
        assert sorted(int(trial.params[name]) for trial in trials) == [*range(16)]


def test_start_with_gives_them_and_says_what_did_not_fit(tmp_path):
    entries, recorder = [{"x": 7, "kind": "deep", "depth": 3}, {"x": 12, "dept": 2}], Recorder()
    run(settings_for(tmp_path, trials=1, start_with=entries), trainer_of(bowl))
    _, trials = run(
        settings_for(tmp_path, trials=3, start_with=entries), trainer_of(bowl), listeners=[recorder]
    )
    assert (trials[0].value, trials[1].params["x"]) == (0, 10) and 0 < trials[2].params["x"] < 10
    [notice] = recorder.notices
    assert "trial 1 could not take x, dept from study.start_with" in notice


def test_a_warm_start_gives_them(tmp_path):
    _, old = run(settings_for(tmp_path / "old", {"batch_size": [16, 64]}), trainer_of(bowl))
    new = settings_for(
        tmp_path / "new", {"batch_size": [16, 64]}, seed=1, warm_start_from=str(tmp_path / "old")
    )
    best = [trial.params for trial in sorted(old, key=lambda trial: trial.value)]
    assert [trial.params for trial in run(new, trainer_of(bowl))[1][:5]] == best[:5]


def test_parameters_that_no_other_trial_could_share_cost_no_transaction(tmp_path):
    with opened(settings_for(tmp_path)) as study:
        with patch.object(Database, "write", autospec=True, side_effect=Database.write) as write:
            attempt = study.ask()
            value = bowl(lambda ask: study.suggest(attempt, ask))
            study.tell(attempt, TrialResult(Outcome.COMPLETED, value))
        assert write.call_count == 2
        assert study.optuna.trials[0].params == attempt.trial.params != {}


def test_they_are_stored_before_a_checkpoint_can_be(tmp_path):
    with opened(settings_for(tmp_path)) as study:
        attempt = study.ask()
        study.report(attempt, EpochReport(1, bowl(lambda ask: study.suggest(attempt, ask))))
        assert study.optuna.trials[0].params == attempt.trial.params != {}


def test_two_commands_that_cannot_see_each_other_take_different_values(tmp_path):
    settings, ask = settings_for(tmp_path), Ask("depth", Range(1, 8))
    with opened(settings) as one, opened(settings) as other:
        attempts = [(study, study.ask()) for study in (one, other) * 4]
        assert sorted(study.suggest(attempt, ask) for study, attempt in attempts) == [*range(1, 9)]
