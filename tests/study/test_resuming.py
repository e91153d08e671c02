import shutil

import optuna
import pytest

from hpsearch.base.errors import InputError
from hpsearch.search.checking import check_study
from hpsearch.search.opening import open_study
from hpsearch.storage.reading import read_study
from tests.study.searching import FINGERPRINT, RATES, SPACE, run, settings_for, trials_of


def test_a_finished_study_adds_nothing_until_the_budget_is_raised(tmp_path):
    counts = [run(settings_for(tmp_path, trials=budget))[0].trials_run for budget in (4, 4, 2, 6)]
    assert counts == [4, 0, 0, 2]


@pytest.mark.parametrize(
    ("objective", "changed", "named"),
    [
        ("rmse", {"data": "a" * 16}, "comparable: data changed."),
        ("rmse", {"label": "z"}, "label changed from y to z"),
        ("rmse", {"split": "a" * 16, "weight": "w"}, "split changed; weight changed from nothing to w"),
        ("r2", {}, "objective changed from rmse to r2"),
    ],
)
def test_a_change_of_question_is_refused_with_the_way_forward(tmp_path, objective, changed, named):
    _, before = run(settings_for(tmp_path, trials=1))
    with pytest.raises(InputError) as refusal:
        open_study(settings_for(tmp_path, objective=objective), FINGERPRINT | changed)
    assert named in str(refusal.value)
    assert "study.name=NEW" in str(refusal.value)
    with read_study(settings_for(tmp_path)) as study:
        assert (study.trials(), study.total) == (before, 1)


def test_reordered_and_added_choices_leave_one_list_for_optuna(tmp_path):
    for choices, expected in (([32, 64], 2), ([64, 32], 2), ([64, 16, 32], 3), ([16, 128], 4)):
        _, trials = run(settings_for(tmp_path, {"batch_size": choices}, sampler="tpe"))
        assert len({trial.params["batch_size"] for trial in trials}) == len(trials) == expected
    plain = optuna.load_study(study_name="study", storage=f"sqlite:///{tmp_path}/study.db")
    assert [trial.params for trial in plain.trials] == [trial.params for trial in trials]
    assert {trial.distributions["batch_size"].choices for trial in plain.trials} == {(32, 64, 16, 128)}
    assert optuna.importance.get_param_importances(plain).keys() == {"batch_size"}


def test_a_narrowed_space_draws_inside_its_bounds(tmp_path):
    run(settings_for(tmp_path, trials=20))
    narrower = SPACE | {"learning_rate": {"min": 0.01, "max": 0.5}, "optimizer": ["Adam", "RMSprop"]}
    sampler = {"name": "tpe", "n_startup_trials": 1}
    _, trials = run(settings_for(tmp_path, narrower, sampler=sampler, trials=25))
    assert all(
        0.01 <= each.params["learning_rate"] <= 0.5 and each.params["optimizer"] != "SGD"
        for each in trials[20:]
    )


def test_an_old_trial_keeps_the_fixed_values_that_it_had(tmp_path):
    run(settings_for(tmp_path, {"batch_size": 32, "dropout": [0, 0.5], "hidden_units": [[8, "elu"]]}))
    opened_up = {"batch_size": [32, 64], "dropout": [0, 0.5], "hidden_units": {"values": [[[8, "elu"]]]}}
    assert [trial.params["batch_size"] for trial in run(settings_for(tmp_path, opened_up))[1][2:]] == [64, 64]

    moved = settings_for(tmp_path, {"batch_size": 16, "dropout": [0, 0.5]}, trials=99)
    assert run(moved)[0].trials_run == 2
    with read_study(moved) as study:
        assert [study.config(number).batch_size for number in range(6)] == [32, 32, 64, 64, 16, 16]
        assert study.config(0).hidden_units == ((8, "elu"),)
        with pytest.raises(InputError, match=r"no trial 6\. Its trials are 0 to 5"):
            study.config(6)


def test_start_with_runs_first_and_only_once(tmp_path):
    entries = [
        {"hidden_units": [8, 16], "learning_rate": 1, "optimizer": "adam", "batch_size": 128},
        {"optimizer.SGD.momentum": 0.3},
    ]
    run(settings_for(tmp_path, start_with=entries, trials=1))
    run(settings_for(tmp_path, start_with=entries, trials=3))
    _, trials = run(settings_for(tmp_path, start_with=[{"learning_rate": 0.25}, *entries], trials=5))
    assert trials[0].params == {
        "layers": 2,
        "units_0": 8,
        "units_1": 16,
        "optimizer": "Adam",
        "learning_rate": 1,
    }
    assert trials[1].params.items() >= {"optimizer": "SGD", "optimizer.SGD.momentum": 0.3}.items()
    assert trials[3].params["learning_rate"] == 0.25
    assert len({trial.params["learning_rate"] for trial in trials}) == 5


def test_start_with_implies_the_depth_that_its_widths_need(tmp_path):
    _, trials = run(settings_for(tmp_path, start_with=[{"units_2": units} for units in range(5, 11)]))
    assert [trial.params.get("units_2") for trial in trials] == [*range(5, 11)]


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ({"learning_rte": 0.1}, 'Did you mean "learning_rate"'),
        ({"learning_rate": 5}, "5 is outside the space"),
        ({"learning_rate": "fast"}, "outside the space"),
        ({"optimizer.SGD.momentum": 0.35}, "outside the space"),
        ({"batch_size": 64}, "which gives 128"),
        ({"layers": 1, "units_2": 8}, "does not apply"),
        ({"hidden_units": [[8, "elu"]]}, "outside the space"),
        ({"hidden_units": [0]}, "hidden_units"),
    ],
    ids=str,
)
def test_start_with_refuses_what_the_space_cannot_hold(tmp_path, entry, problem):
    with pytest.raises(InputError, match=rf"study\.start_with.*{problem}"):
        check_study(settings_for(tmp_path, start_with=[entry]))


@pytest.mark.parametrize("source", ["same database", "sibling folder", "folder", "url"])
def test_a_warm_start_tries_the_best_of_the_old_study_first(tmp_path, source):
    old = tmp_path / "old"
    _, trials = run(settings_for(old, RATES, name="old", trials=8))
    best = [trial.params["learning_rate"] for trial in sorted(trials, key=lambda trial: trial.value)[:5]]
    written = {"folder": str(old), "url": {"storage": f"sqlite:///{old}/study.db", "name": "old"}}.get(
        source, "old"
    )
    output = old if source == "same database" else tmp_path / "new"
    space = {"learning_rate": {"min": 1e-5, "max": 1.0, "log": True}, "batch_size": [64, 128]}
    new = {"name": "new", "warm_start_from": written}

    run(settings_for(output, space, **new, trials=2), fingerprint={"data": "other"})
    if output != old:
        shutil.rmtree(old)
    _, trials = run(settings_for(output, space, **new, trials=6), fingerprint={"data": "other"})
    assert [trial.params for trial in trials[:5]] == [
        {"learning_rate": rate, "batch_size": 128} for rate in best
    ]


def test_a_warm_start_from_nowhere_is_refused_before_the_study_exists(tmp_path):
    run(settings_for(tmp_path, name="taxi", trials=1))
    settings = settings_for(tmp_path, name="new", warm_start_from="taxy")
    with pytest.raises(InputError, match=r'study\.warm_start_from: .*Did you mean "taxi"'):
        open_study(settings, FINGERPRINT)
    assert trials_of(settings) == []


def test_a_worker_that_joins_reads_the_study_before_it_takes_the_lock(tmp_path):
    run(settings_for(tmp_path, trials=3))
    with open_study(settings_for(tmp_path), FINGERPRINT) as study, study.working():
        assert study.history.spent == 3
