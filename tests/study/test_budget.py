"""How the search fits itself to what limits it: trials, time or a cost."""

import math

import numpy as np
import pytest

from hpsearch.base.errors import InputError
from hpsearch.base.trial import EpochReport, Outcome, StopReason, TrialResult
from hpsearch.config.loading import load_settings
from hpsearch.search.opening import open_study
from tests.study.drawing import UNIT

STEPS = 20
SQUARE = {"x": UNIT, "y": UNIT}


def settings_for(output, space=SQUARE, **study):
    tree = {"command": "train {flags}", "objective": {"name": "loss", "direction": "minimize"}}
    return load_settings([tree | {"space": space, "study": study, "output": str(output)}])[0]


def bowl(params, step, centre=(0.3, 0.7)):
    return {"loss": math.dist((params["x"], params["y"]), centre) + 1 / step}


def searched(settings, metrics_of=bowl, steps=STEPS, most=math.inf, seconds_of=None):
    """The trials, and why the search ended. `seconds_of` gives how long a step takes."""
    with open_study(settings, {}) as study, study.working():
        now = [0]
        if seconds_of:
            study.database.clock = lambda: now[0]
            study.seconds_left = lambda: settings.study.timeout - now[0]
        while (most := most - 1) >= 0 and (attempt := study.ask()):
            for step in range(1, steps + 1):
                now[0] += seconds_of(attempt.trial.params) if seconds_of else 0
                metrics = metrics_of(attempt.trial.params, step)
                study.report(attempt, EpochReport(step, metrics["loss"], metrics))
                if attempt.stop:
                    break
            best = attempt.best
            result = (
                None if attempt.stop else TrialResult(Outcome.COMPLETED, best.value, best.epoch, best.metrics)
            )
            study.tell(attempt, result := attempt.result(result, settings.study))
            if result.setting_to_change:
                raise InputError(result.reason)
        return study.trials(), study.planner.stop_reason()


def best_of(trials):
    return min((each for each in trials if each.outcome == Outcome.COMPLETED), key=lambda each: each.value)


def test_a_number_of_trials_prunes_only_the_hopeless(tmp_path):
    trials, _ = searched(settings_for(tmp_path, trials=30))
    pruned = [each for each in trials if each.outcome == Outcome.PRUNED]
    assert 0 < len(pruned) < 15 and min(each.epochs for each in pruned) >= STEPS / 8
    assert min(each.number for each in pruned) >= 5


def test_a_budget_of_steps_screens_and_is_spent_without_being_passed(tmp_path):
    trials, reason = searched(settings_for(tmp_path, cost={"name": "steps", "budget": 200}))
    assert reason is StopReason.COST_SPENT
    assert 200 - STEPS < sum(each.epochs for each in trials) <= 200
    assert len(trials) > 25 and np.median([each.epochs for each in trials]) == 1
    assert best_of(trials).value < 1 / STEPS + 0.05


@pytest.mark.parametrize("limit", [{"cost": {"name": "steps", "budget": 200}}, {"trials": 24}])
def test_one_seed_gives_one_study_however_often_it_is_resumed(tmp_path, limit):
    def ended(folder, *parts):
        settings = settings_for(tmp_path / folder, SQUARE | {"kind": ["a", "b"]}, name=folder, **limit)
        for most in parts:
            searched(settings, most=most)
        return [(each.params, each.epochs) for each in searched(settings)[0]]

    assert ended("straight") == ended("in parts", 3, 10, 6)


@pytest.mark.parametrize("limit", [{"trials": 1, "cost": "steps"}, {"cost": {"name": "steps", "budget": 5}}])
def test_the_smallest_budget_still_gives_a_result(tmp_path, limit):
    assert best_of(searched(settings_for(tmp_path, **limit))[0]).epochs == STEPS


def test_a_trial_with_one_report_is_never_pruned(tmp_path):
    trials, _ = searched(settings_for(tmp_path, cost={"name": "steps", "budget": 500}), steps=1, most=9)
    assert [each.outcome for each in trials] == [Outcome.COMPLETED] * 9


def test_steps_that_are_all_alike_stop_no_trial_that_could_win(tmp_path):
    def warming_up(params, step):
        return {"loss": 9} if step < 4 else bowl(params, step)

    trials, _ = searched(settings_for(tmp_path, cost={"name": "steps", "budget": 300}), warming_up)
    assert best_of(trials).value < 1 / STEPS + 0.1


def test_a_curve_that_repeats_the_best_one_is_not_trained_to_the_end_again(tmp_path):
    def terraced(params, step):
        return {"loss": round(bowl(params, step)["loss"] - 1 / step, 1) + 1 / step}

    trials, _ = searched(settings_for(tmp_path, cost={"name": "steps", "budget": 300}), terraced)
    complete = [each.value for each in trials if each.outcome == Outcome.COMPLETED]
    assert complete.count(min(complete)) <= 5  # The budget would pay for 14.


def test_it_learns_that_a_quick_start_misleads(tmp_path):
    def crossing(params, step):
        return {"loss": 1 + params["x"] if step == 1 else bowl(params, step, (0.8, 0.5))["loss"] / 2}

    trials, _ = searched(settings_for(tmp_path, cost={"name": "steps", "budget": 500}), crossing)
    assert best_of(trials).params["x"] > 0.6


def test_a_metric_as_the_cost_steers_clear_of_what_is_dear_and_no_better(tmp_path):
    def dear_at_the_top(params, step):
        return bowl(params, step) | {"dollars": 100 ** params["size"]}

    settings = settings_for(tmp_path, SQUARE | {"size": UNIT}, cost={"name": "dollars", "budget": 1000})
    trials, reason = searched(settings, dear_at_the_top, steps=1)
    spent = [each.attributes["dollars"] for each in trials]
    assert reason is StopReason.COST_SPENT and 990 < sum(spent) < 1010
    assert np.median(spent[6:30]) < 5  # Chance would have 10.


def test_the_cost_is_its_last_value_and_not_that_of_the_best_step(tmp_path):
    settings = settings_for(tmp_path, trials=1, cost="tokens")
    [trial], _ = searched(settings, lambda params, step: {"loss": step, "tokens": 10 * step})
    assert (trial.best_epoch, trial.attributes["tokens"]) == (1, 10 * STEPS)


def test_a_cost_that_is_never_reported_is_refused_and_the_result_kept(tmp_path):
    settings = settings_for(tmp_path, trials=1, cost="dolars")
    with pytest.raises(InputError, match=r'did not report "dolars"\. Did you mean "dollars"'):
        searched(settings, lambda params, step: bowl(params, step) | {"dollars": 1})
    assert best_of(searched(settings)[0]).number == 0


def test_no_trial_starts_that_could_not_finish_in_time(tmp_path):
    trials, reason = searched(settings_for(tmp_path, timeout=110), steps=1, seconds_of=lambda _: 25)
    assert (len(trials), reason) == (4, StopReason.OUT_OF_TIME)


def test_trials_that_cannot_all_fit_into_the_timeout_are_screened(tmp_path):
    def shortest(timeout):
        settings = settings_for(tmp_path / str(timeout), trials=30, timeout=timeout)
        return min(each.epochs for each in searched(settings, seconds_of=lambda _: 1)[0])

    assert shortest(200) == 1 < shortest(2000)


def test_the_defaults_are_never_pruned(tmp_path):
    space = {"x": UNIT | {"default": 1.0}, "y": UNIT | {"default": 0.0}}
    first = [{"x": 0.3, "y": 0.7}]
    trials, _ = searched(
        settings_for(tmp_path, space, start_with=first, cost={"name": "steps", "budget": 500}), most=2
    )
    assert [(each.params["x"], each.epochs) for each in trials] == [(0.3, STEPS), (1.0, STEPS)]


@pytest.mark.parametrize(
    ("cost", "problem"),
    [
        (
            {"name": "steps", "budget": "2h"},
            'study.cost.budget: expected a number of steps, such as 5e6, got "2h"',
        ),
        (5000, "say what is counted"),
        ({"name": "seconds", "budget": 0}, "study.cost.budget: expected greater than 0"),
        ({"budget": 5}, "study.cost.name"),
    ],
)
def test_a_wrong_cost_is_refused(tmp_path, cost, problem):
    with pytest.raises(InputError, match=problem):
        settings_for(tmp_path, cost=cost)


def test_a_budget_lifts_the_default_number_of_trials(tmp_path):
    study = settings_for(tmp_path, cost={"name": "Seconds", "budget": "2h"}).study
    assert (study.cost.name, study.cost.budget, study.budget) == ("seconds", 7200, None)


def study_around(folder, centre, sign=1):
    searched(settings_for(folder, trials=16), lambda p, _: {"loss": sign * bowl(p, 1, centre)["loss"]}, 1)
    return str(folder)


def test_a_portfolio_covers_every_earlier_study(tmp_path):
    centres = (0.2, 0.2), (0.25, 0.2), (0.8, 0.8)
    earlier = [study_around(tmp_path / str(index), each) for index, each in enumerate(centres)]
    trials, _ = searched(settings_for(tmp_path / "new", trials=2, warm_start_from=earlier), steps=1)
    places = [(each.params["x"], each.params["y"]) for each in trials]
    assert all(min(math.dist(centre, place) for place in places) < 0.2 for centre in centres)


def test_earlier_studies_guide_a_resumed_search_as_far_as_they_agree(tmp_path):
    def distance(name, earlier, trials):
        source = {"storage": earlier, "trials": 1}
        settings = settings_for(tmp_path / name, trials=trials, warm_start_from=source)
        searched(settings, steps=1, most=1)
        found, _ = searched(settings, steps=1)
        return [each.value - 1 for each in found[2:]]

    related, opposite = study_around(tmp_path / "a", (0.3, 0.7)), study_around(tmp_path / "b", (0.3, 0.7), -1)
    assert np.median(distance("helped", related, 7)) < np.median(distance("misled", opposite, 7))
    assert min(distance("misled", opposite, 25)) < 0.08


def test_a_missing_study_among_several_is_named(tmp_path):
    earlier = [study_around(tmp_path / "a", (0.3, 0.7)), "nowhere"]
    with pytest.raises(InputError, match='warm_start_from: there is no study "nowhere"'):
        searched(settings_for(tmp_path / "new", warm_start_from=earlier))
