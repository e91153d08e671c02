"""Which settings mattered, on functions whose shares of the variance are known."""

import math
from dataclasses import replace

import numpy as np
import pytest

from hpsearch.base.listener import TrialRecord
from hpsearch.base.trial import Outcome
from hpsearch.config.free_space import FreeSpace
from hpsearch.config.study import SAMPLERS
from hpsearch.reporting.report.findings import effects
from hpsearch.storage.observation import Observation
from tests.study.drawing import UNIT

CUBE = dict.fromkeys("abc", UNIT)


def searched(space, function, count=50, sampler="random", seed=0):
    """None stands for divergence."""
    method = SAMPLERS.method(sampler)(
        SAMPLERS.parse(sampler), FreeSpace.model_validate(space), seed, 1, False
    )
    trials = []
    for number in range(count):
        value = function(params := dict(method.ask(number)))
        outcome, costs = (Outcome.DIVERGED, ()) if value is None else (Outcome.COMPLETED, [value])
        method.tell(Observation(number, number, params, outcome, costs))
        trials.append(TrialRecord(number, params, 0, outcome, value))
    return trials


def judged(space, trials, objective="rmse", curves=None):
    """The shares, and the names of the clear ones."""
    found = effects(trials, objective, FreeSpace.model_validate(space).dimensions(), curves)
    return {each.name: each.share for each in found}, [each.name for each in found if each.is_clear]


@pytest.mark.parametrize(("sampler", "tolerance"), [("auto", 0.1), ("random", 0.03)])
def test_the_shares_hold_also_when_the_sampler_crowds_its_trials(sampler, tolerance):
    space = {
        "lr": {"min": 1e-5, "max": 0.1, "log": True},
        "dropout": {"min": 0.0, "max": 0.6},
        "width": {"min": 32, "max": 512, "log": True},
        "opt": ["adam", "sgd"],
    }

    def loss(p):
        rest = abs(p["dropout"] - 0.2) + 20 / p["width"] + 0.2 * (p["opt"] == "sgd")
        return 0.2 * (math.log10(p["lr"]) + 2.5) ** 2 + rest

    runs = [judged(space, searched(space, loss, sampler=sampler, seed=seed)) for seed in range(8)]
    # One crowded search in about thirty puts another setting first, as when it tried no low rate.
    assert [clear[0] for _, clear in runs].count("lr") >= (7 if sampler == "auto" else 8)
    means = {name: np.mean([shares[name] for shares, _ in runs]) for name in space}
    assert means == pytest.approx({"lr": 0.70, "width": 0.16, "dropout": 0.08, "opt": 0.06}, abs=tolerance)


def test_two_settings_that_matter_only_together():
    shares, clear = judged(CUBE, searched(CUBE, lambda p: (p["a"] - 0.5) * (p["b"] - 0.5)), "accuracy")
    assert shares == pytest.approx({"a": 0.5, "b": 0.5, "c": 0}, abs=0.04)
    assert sorted(clear) == ["a", "b"]


def test_noise_seldom_makes_a_setting_stand_out():
    random = np.random.default_rng(0)
    searches = (searched(CUBE, lambda _: random.normal(), 30, seed=seed) for seed in range(20))
    assert sum(bool(judged(CUBE, trials)[1]) for trials in searches) <= 1


def test_a_conditional_setting_counts_only_where_it_is_active():
    # The total effects are 1/12 for a, 1/24 for u, and 1/48 for the kind.
    space = {"a": UNIT, "kind": {"x": {"u": UNIT}, "y": {}}}
    shares, _ = judged(space, searched(space, lambda p: p["a"] + p.get("kind.x.u", 0.5)))
    assert shares == pytest.approx({"a": 4 / 7, "kind.x.u": 2 / 7, "kind": 1 / 7}, abs=0.03)


def test_a_setting_matters_if_it_only_diverges():
    space = {"rate": UNIT, "idle": UNIT, "kind": ["a", "b"]}
    trials = searched(space, lambda p: None if p["kind"] == "b" else abs(p["rate"] - 0.5))
    assert judged(space, trials)[1] == ["kind", "rate"]


def test_wild_values_do_not_hide_their_cause():
    trials = searched(CUBE, lambda p: p["b"] + 10 ** (100 * (p["a"] - 0.7)))
    shares, clear = judged(CUBE, trials)
    assert shares["a"] > 0.9
    assert clear == ["a"]


def test_a_pruned_trial_counts_as_it_would_have_ended():
    trials = searched(CUBE, lambda p: 2 * p["a"] + p["b"])
    curves = {trial.number: {1: trial.value + 5, 2: math.nan, 9: trial.value} for trial in trials}
    for trial in (trial for trial in trials if trial.params["b"] > 0.5):
        trials[trial.number] = replace(trial, outcome=Outcome.PRUNED, value=trial.value + 5)
        del curves[trial.number][9]
    assert judged(CUBE, trials, curves=curves)[0] == pytest.approx({"a": 0.8, "b": 0.2, "c": 0}, abs=0.03)


def test_thousands_of_trials_of_which_many_lie_outside_the_space():
    trials = searched(CUBE | {"kind": ["kept", "gone"]}, lambda p: 2 * p["a"] + p["b"], 3000)
    shares, _ = judged(CUBE | {"a": {"min": 0.0, "max": 0.25}, "kind": ["kept", "new"]}, trials)
    assert shares == pytest.approx({"a": 0.2, "b": 0.8, "c": 0}, abs=0.03)


@pytest.mark.parametrize("value", [1.0, None])
def test_results_that_are_all_alike_have_no_cause(value):
    assert judged(CUBE, searched(CUBE, lambda _: value, 12)) == (dict.fromkeys("abc", 0), [])
