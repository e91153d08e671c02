"""Adding, stopping and discarding trials from outside a search."""

import pytest

import hpsearch
from hpsearch.base.errors import InputError
from hpsearch.base.listener import Listener
from hpsearch.base.trial import EpochReport, Outcome, StopReason, TrialResult
from hpsearch.reporting.report.page import search_facts
from hpsearch.search.additions import checked_params
from hpsearch.storage import steering
from hpsearch.storage.reading import read_study
from tests.study.fakes import FakeTrainer
from tests.study.searching import RATES, Recorder, opened, outcomes, run, settings_for, trials_of

PBT = {"name": "pbt", "population": 4, "interval": 2}


def steer(settings, action, *arguments, **options):
    with read_study(settings) as study:
        return action(study, *arguments, **options)


def discard(settings, *numbers, again=False):
    return steer(settings, steering.discard_trials, numbers, again=again)


def finish(study, value=1.0, outcome=Outcome.COMPLETED):
    attempt = study.ask()
    study.tell(attempt, TrialResult(outcome, value if outcome.is_complete else None))
    return attempt.trial


class AtStart(Listener):
    def __init__(self, number, action):
        self.number, self.action = number, action

    def trial_started(self, trial):
        if trial.number == self.number:
            self.action()


@pytest.fixture(autouse=True)
def quick_sync(monkeypatch):
    monkeypatch.setattr("hpsearch.search.loop.SYNC_SECONDS", 0.02)


def test_an_added_trial_runs_next_within_the_budget(tmp_path):
    settings = settings_for(tmp_path, trials=4)
    values = {"learning_rate": 0.01, "optimizer.SGD.momentum": 0.5}

    def add():
        steer(settings, lambda study: steering.enqueue(study, checked_params(study, values)))

    _, trials = run(settings, listeners=[AtStart(1, add)])
    assert outcomes(trials) == {"completed": 4}
    assert trials[2].params.items() >= (values | {"optimizer": "SGD"}).items()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"learning_rat": 0.1}, 'Did you mean "learning_rate"'),
        ({"learning_rate": 2}, "2 is outside the space"),
        ({"learning_rate": 0.9}, 'breaks the rule "learning_rate < 0.5"'),
        ({"optimizer": "Adam", "optimizer.SGD.momentum": 0.5}, "does not apply"),
        ({}, "at least one value"),
    ],
)
def test_what_the_space_cannot_hold_is_not_added(tmp_path, values, message):
    with opened(settings := settings_for(tmp_path, require="learning_rate < 0.5")):
        pass
    with pytest.raises(InputError, match=message):
        steer(settings, checked_params, values)


def test_a_stopped_trial_keeps_its_best_value_and_is_not_retried(tmp_path, url):
    settings = settings_for(tmp_path, trials=2, storage=url)
    with opened(settings) as study:
        attempt = study.ask()
        for epoch, value in enumerate([3.0, 2.0, 2.5], 1):
            study.report(attempt, EpochReport(epoch, value))
        study.sync()
        assert steer(settings, steering.stop_trials, [0]) == [0]
        assert not study.tell(attempt, TrialResult(Outcome.LOST))
        assert steer(settings, steering.stop_trials, [0]) == []
    _, (stopped, other) = run(settings)
    assert (stopped.outcome, stopped.value, stopped.best_epoch) == ("stopped", 2.0, 2)
    assert other.retry_of is None


def test_the_worker_ends_a_stopped_trial_and_says_so(tmp_path):
    settings, heard = settings_for(tmp_path, trials=3, sampler="tpe"), Recorder()
    stop = AtStart(2, lambda: steer(settings, steering.stop_trials, [2]))
    _, trials = run(
        settings, FakeTrainer(faults={2: "wait"}, gate=tmp_path / "gate"), listeners=[stop, heard]
    )
    (tmp_path / "gate").touch()
    assert [each.outcome for each in trials] == ["completed", "completed", "stopped"]
    assert heard.ended[-1][1].outcome == "stopped"
    assert not heard.notices


def test_a_queued_trial_that_is_stopped_never_runs_and_spends_nothing(tmp_path):
    with opened(settings := settings_for(tmp_path, trials=2)):
        number = steer(settings, steering.enqueue, {"learning_rate": 0.01})
    assert steer(settings, steering.stop_trials, [number]) == [number]
    assert outcomes(run(settings)[1]) == {"discarded": 1, "completed": 2}


def test_a_stopped_search_finishes_its_trial_and_a_later_one_goes_on(tmp_path):
    settings = settings_for(tmp_path, trials=5)
    end = AtStart(1, lambda: steer(settings, steering.end_search))
    summary, trials = run(settings, FakeTrainer(faults={1: "slow"}), listeners=[end])
    assert (summary.reason, outcomes(trials)) == (StopReason.TOLD_TO_END, {"completed": 2})
    summary, trials = run(settings)
    assert (summary.reason, outcomes(trials)) == (StopReason.BUDGET_SPENT, {"completed": 5})


def test_no_trial_starts_between_a_stop_and_the_next_sync(tmp_path):
    settings = settings_for(tmp_path)
    with opened(settings) as study:
        steer(settings, steering.end_search)
        assert study.ask() is None


def test_a_stopped_search_waits_for_its_peers_but_not_for_a_later_run(tmp_path):
    settings = settings_for(tmp_path)
    with opened(settings) as first, opened(settings) as peer:
        attempt = peer.ask()
        steer(settings, steering.end_search)
        with opened(settings) as later:
            later.ask()
            first.sync()
            assert first.is_told_to_end
            assert first.has_peers_running()
            peer.tell(attempt, TrialResult(Outcome.COMPLETED, 1.0))
            first.sync()
            later.sync()
            assert not first.has_peers_running()
            assert not later.is_told_to_end


def test_a_stopped_search_of_paused_trials_still_has_a_winner(tmp_path):
    settings = settings_for(tmp_path, RATES, epochs=8, trials=4, pruner=PBT)
    end = AtStart(1, lambda: steer(settings, steering.end_search))
    summary, trials = run(settings, FakeTrainer(epochs=8, pause=0.05), listeners=[end])
    assert summary.reason == StopReason.TOLD_TO_END
    assert any(each.can_win for each in trials)


def test_a_discarded_trial_leaves_a_running_workers_ranking_sampler_pruner_and_budget(tmp_path, url):
    settings = settings_for(tmp_path, trials=3, storage=url, pruner={"name": "median", "n_startup_trials": 1})
    with opened(settings) as study:
        lucky = study.ask()
        study.report(lucky, EpochReport(3, 0.0))
        study.tell(lucky, TrialResult(Outcome.COMPLETED, 0.0))
        finish(study, 5.0)
        running = study.ask()
        study.report(running, EpochReport(1, 6.0))
        assert study.ask() is None

        discard(settings, 0)
        study.sync()
        assert study.history.best.number == 1
        assert [each.number for each in study.planner.sampler.elite] == [1]
        study.report(running, EpochReport(3, 6.0))
        assert running.stop is None
        assert study.ask().trial.params != lucky.trial.params
        assert study.ask() is None
        assert [each.number for each in search_facts(study, settings.space)["trials"]] == [1]
        assert study.optuna.best_trial.number == 1
        assert (study.trials()[0].outcome, study.trials()[0].value) == ("discarded", 0.0)


def test_a_discard_in_the_last_moment_is_made_up_for(tmp_path, monkeypatch):
    monkeypatch.setattr("hpsearch.search.loop.SYNC_SECONDS", 600)
    settings = settings_for(tmp_path, trials=3)
    _, trials = run(settings, listeners=[AtStart(2, lambda: discard(settings, 0))])
    assert outcomes(trials) == {"discarded": 1, "completed": 3}


def test_a_worker_that_has_not_heard_of_a_discard_does_not_retry_the_trial(tmp_path):
    settings = settings_for(tmp_path)
    with opened(settings) as study:
        lost = finish(study, outcome=Outcome.LOST)
        discard(settings, 0)
        assert study.ask() is None
        study.sync()
        assert study.ask().trial.params != lost.params


def test_again_runs_the_same_values_and_seed_once_in_a_fresh_folder(tmp_path):
    settings, heard = settings_for(tmp_path, trials=3), Recorder()
    run(settings, listeners=[heard])
    assert discard(settings, 1, again=True) == discard(settings, 1, again=True) == {1: 3}
    _, trials = run(settings, listeners=[heard])
    assert outcomes(trials) == {"completed": 3, "discarded": 1}
    assert (trials[3].params, trials[3].seed) == (trials[1].params, trials[1].seed)
    assert heard.started[3].checkpoint.parent != heard.started[1].checkpoint.parent


@pytest.mark.parametrize(("pruner", "at"), [(PBT, 3), (PBT, 7), ({"name": "asha", "pause": True}, 3)])
def test_all_parts_of_a_paused_trial_are_discarded_together(tmp_path, pruner, at):
    settings = settings_for(tmp_path, RATES, epochs=8, trials=4, pruner=pruner)
    _, trials = run(
        settings, FakeTrainer(epochs=8), listeners=[AtStart(at, lambda: discard(settings, at - 2))]
    )
    gone = {each.number for each in trials if each.outcome == "discarded"}
    assert at - 2 in gone
    assert all((each.resumed_from in gone) == (each.number in gone) for each in trials if each.resumed_from)
    assert sum(each.resumed_from is None and each.number not in gone for each in trials) == 4
    assert steer(settings, lambda study: study.done()) == 4


def test_a_value_that_the_space_has_lost_is_not_run_anew_as_another(tmp_path):
    run(settings_for(tmp_path, {"batch_size": [8, 16]}, trials=1))
    with opened(settings := settings_for(tmp_path, {"batch_size": [32, 64]})):
        pass
    with pytest.raises(InputError, match="its batch_size is outside the space"):
        discard(settings, 0, again=True)


def test_one_unknown_number_changes_nothing(tmp_path):
    run(settings := settings_for(tmp_path, trials=2))
    with pytest.raises(InputError, match="has no trial 9"):
        discard(settings, 0, 9)
    assert outcomes(trials_of(settings)) == {"completed": 2}


def test_python_steers_a_function_that_draws_its_own_parameters(tmp_path):
    (tmp_path / "f.py").write_text(
        "def objective(trial):\n    print('drew', x := trial.suggest_float('width', 0, 1))\n    return x\n"
    )
    space = {
        "function": f"{tmp_path}/f.py:objective",
        "objective": {"name": "loss", "direction": "minimize"},
        "study": {"workers": 1},
        "output": tmp_path / "out",
    }
    first = hpsearch.run(space, trials=2, verbose=False)
    study = hpsearch.open_study(tmp_path / "out")
    with pytest.raises(InputError, match='Did you mean "width"'):
        study.add(widht=0.5)
    with pytest.raises(InputError, match="outside the space"):
        study.add(width=3)
    assert study.add(width=1.0) == 2
    assert study.discard(first.best.number, again=True) == [3]
    assert study.show(3).is_queued
    second = hpsearch.run(space, trials=3, verbose=False)
    assert (second.best.number, second.best.params) == (3, first.best.params)
    assert list(study.logs(2)) == ["drew 1.0\n"]
    assert (study.show().record.number, study.show().command, study.running()) == (3, None, [])
