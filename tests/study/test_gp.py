"""The Gaussian process finds known optima in few trials, and `auto` leaves it the studies that suit it."""

import math
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy import optimize

from hpsearch.base.errors import RunError
from hpsearch.config.free_space import FreeSpace
from hpsearch.search.samplers import auto, gaussian_process
from hpsearch.search.samplers.cube import Axes
from hpsearch.search.samplers.gaussian_process import GaussianProcess, Guide, _inverse_root, _minimise
from hpsearch.search.samplers.tpe import Tpe
from tests.study.drawing import UNIT, minimise

CUBE = dict.fromkeys("xyz", UNIT)


def bowl(params):
    return [math.dist(params.values(), (0.2, 0.5, 0.9)) ** 2]


def lowest(trials):
    return min(trial.costs[0] for trial in trials if trial.costs)


@pytest.mark.parametrize("workers", [1, 8])
def test_it_comes_far_closer_than_chance(workers):
    found, by_chance = (
        np.median([lowest(minimise(name, CUBE, bowl, 40, workers=workers, seed=seed)) for seed in range(5)])
        for name in ("gp", "random")
    )
    assert found < by_chance / 5


def test_workers_spread_out():
    together = [list(trial.params.values()) for trial in minimise("gp", CUBE, bowl, 28, workers=8)[13:]]
    assert np.median([math.dist(*pair) for pair in combinations(together, 2)]) > 0.1


@pytest.mark.parametrize("defined_by_run", [False, True])
def test_it_searches_choices_and_conditions_and_leaves_what_fails(defined_by_run):
    space = {
        "rate": {"min": 1e-5, "max": 1.0, "log": True},
        "kind": {"deep": {"layers": {"min": 1, "max": 9}}, "flat": {}, "wide": {"width": [8, 16, 32]}},
    }

    def costs_of(params):
        distance = abs(math.log10(params["rate"]) + 4) + abs(params.get("kind.deep.layers", 0) - 7) / 3
        return None if params["rate"] > 1e-2 else [distance]

    studies = [
        minimise("gp", space, costs_of, 50, defined_by_run=defined_by_run, seed=seed) for seed in range(5)
    ]
    assert np.median([lowest(each) for each in studies]) < 0.1
    assert np.mean([sum(not trial.costs for trial in each[20:]) for each in studies]) < 6  # Chance has 12.


def test_results_that_are_all_alike_still_give_new_trials():
    trials = minimise("gp", CUBE, lambda _: [1.0], 12)
    assert len({tuple(trial.params.values()) for trial in trials}) == 12


def test_auto_hands_a_study_with_very_many_parameters_to_tpe(monkeypatch):
    by_tpe, propose = [], Tpe.propose
    monkeypatch.setattr(
        Tpe, "propose", lambda self, number, *rest: by_tpe.append(number) or propose(self, number, *rest)
    )
    assert minimise("auto", CUBE, bowl, 9) == minimise("gp", CUBE, bowl, 9)
    monkeypatch.setattr(auto, "MOST_PARAMETERS", 2)
    minimise("auto", CUBE, bowl, 9)
    assert by_tpe == [6, 7, 8]


def test_a_setting_that_several_choices_share_is_one_axis():
    shared, other = {"rate": UNIT, "depth": [1, 2]}, {"rate": UNIT, "depth": [1, 2, 3]}
    space = FreeSpace.model_validate({"kind": {"a": shared, "b": shared, "c": other}})
    assert list(Axes(space.dimensions()).dimensions) == [
        "kind",
        "kind.a.depth",
        "kind.a.rate",
        "kind.c.depth",
    ]


def test_a_long_study_keeps_its_best_trials_in_the_model():
    assert lowest(minimise("auto", CUBE, bowl, 130)[100:]) < 1e-3


def test_a_covariance_with_no_cholesky_factor_gets_more_noise_or_is_refused():
    kernel = np.array([[1, 1.001], [1.001, 1]])
    root = _inverse_root(kernel, 0)
    np.testing.assert_allclose(root.T @ root, np.linalg.inv(kernel + 0.01 * np.eye(2)))
    for hopeless in (-9 * kernel, math.nan * kernel):
        with pytest.raises(RunError, match="no stable fit"):
            _inverse_root(hopeless, 0)


@pytest.mark.parametrize("size", [1, 31, 32, 101])
def test_the_inverse_root_whitens_the_covariance(size):
    factors = np.random.default_rng(0).normal(size=(size, 5))
    root = _inverse_root(kernel := factors @ factors.T, 0.1)
    np.testing.assert_allclose(root @ (kernel + 0.100001 * np.eye(size)) @ root.T, np.eye(size), atol=1e-9)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_fit_is_as_good_as_scipys_inside_its_bounds_and_on_them(noise, monkeypatch):
    random = np.random.default_rng(0)
    points = np.column_stack([random.random((50, 3)), random.integers(3, size=50)])
    values = np.sin(5 * points[:, 0]) + (points[:, 3] == 1) + noise * random.normal(size=50)
    fits = []
    monkeypatch.setattr(gaussian_process, "_minimise", lambda *given: fits.append(given) or given[1])
    guide = Guide(lambda at: at[:, 1], 0.5, 1)
    GaussianProcess(points, values, np.arange(4) == 3, earliness=random.random(50), guides=[guide])
    [(loss, start, limit, _)] = fits
    limit = limit / 2
    assert optimize.check_grad(lambda at: loss(at)[0], lambda at: loss(at)[1], start) < 1e-3
    theirs = optimize.minimize(loss, start, jac=True, bounds=optimize.Bounds(start - limit, start + limit))
    assert loss(_minimise(loss, start, limit, 40))[0] == pytest.approx(theirs.fun, abs=0.05)


def test_the_best_trial_is_tried_again_with_other_choices():
    kinds = {"plain": 0, "fussy": 0.5, "poor": 1}
    space = {"x": UNIT, "y": UNIT, "kind": list(kinds)}
    trials = minimise("gp", space, lambda p: [math.dist((p["x"], p["y"]), (0.2, 0.8)) + kinds[p["kind"]]], 40)
    places = Counter((round(each.params["x"], 9), round(each.params["y"], 9)) for each in trials)
    assert sum(count > 1 for count in places.values()) >= 2
