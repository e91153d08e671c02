"""The samplers that evolve a population: they find known optima, in every kind of space."""

import math

import numpy as np
import pytest

from hpsearch.base.errors import InputError
from hpsearch.config.dimensions import Choice, Range
from hpsearch.search.checking import check_study
from hpsearch.storage.front import best_first
from tests.study.drawing import UNIT, minimise
from tests.study.searching import settings_for


def tilted_valley(params):
    x, y, z = params.values()
    return [1000 * (x - y) ** 2 + (x + y - 0.5) ** 2 + (z - 0.9) ** 2]


@pytest.mark.parametrize(("workers", "reached"), [(1, 1e-6), (8, 1e-2)])
def test_cmaes_learns_a_narrow_tilted_valley(workers, reached):
    trials = minimise("cmaes", dict.fromkeys("xyz", UNIT), tilted_valley, 600, workers=workers)
    assert min(trial.costs[0] for trial in trials) < reached


@pytest.mark.parametrize("defined_by_run", [False, True])
@pytest.mark.parametrize("name", ["cmaes", "nsga2"])
def test_they_search_choices_and_conditions_and_leave_what_fails(name, defined_by_run):
    space = {
        "rate": {"min": 1e-5, "max": 1.0, "log": True},
        "kind": {"deep": {"layers": {"min": 1, "max": 9}}, "flat": {}, "wide": {"width": [8, 16, 32]}},
    }

    def costs_of(params):
        distance = abs(math.log10(params["rate"]) + 4) + abs(params.get("kind.deep.layers", 0) - 7) / 3
        return None if params["rate"] > 1e-2 else [distance]

    trials = minimise(name, space, costs_of, 200, defined_by_run=defined_by_run)
    assert min(trial.costs[0] for trial in trials if trial.costs) < (0.02 if name == "cmaes" else 0.1)
    assert sum(not trial.costs for trial in trials[100:]) < 15  # Chance would have 40.
    assert sum(trial.params["kind"] == "deep" for trial in trials[100:]) > 55


def test_nsga2_finds_much_more_of_a_front_than_chance():
    def zdt1(params):
        first, *rest = params.values()
        distance = 1 + 9 * np.mean(rest)
        return [first, distance * (1 - math.sqrt(first / distance))]

    def gap(name):
        found = np.array(
            [t.costs for t in minimise(name, dict.fromkeys("abcde", UNIT), zdt1, 400, objectives=2)]
        )
        front = [(x, 1 - math.sqrt(x)) for x in np.linspace(0, 1, 21)]
        return np.mean([np.linalg.norm(found - point, axis=1).min() for point in front])

    assert gap("nsga2") < min(0.1, gap("random") / 5)


def test_fronts_are_ranked_in_turn_and_the_crowded_come_last():
    costs = [(3, 3), (1.1, 1.9), (0, 4), (1, 2), (4, 0), (5, 5), (0.9, 2.1)]
    assert best_first(costs) == [2, 4, 1, 6, 3, 0, 5]


@pytest.mark.parametrize(
    "dimension", [Range(1, 9), Range(1, 50, log=True), Range(0.0, 1.0, step=0.3), Choice((2, 4, 8))], ids=str
)
def test_a_value_lies_at_its_own_quantile(dimension):
    values = [dimension.nth(index) for index in range(dimension.size)]
    assert [dimension.at_quantile(dimension.quantile_of(value)) for value in values] == values


def test_cmaes_refuses_several_objectives(tmp_path):
    with pytest.raises(InputError, match=r"study\.sampler: cmaes has one objective"):
        check_study(settings_for(tmp_path, objective=["rmse", "mae"], sampler="cmaes"))
