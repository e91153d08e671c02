"""The quasi-random sequences, against SciPy's."""

import numpy as np
import pytest
from scipy.stats import qmc

from hpsearch.search.samplers.qmc import halton, sobol
from tests.study.drawing import UNIT, minimise

PAIRS = pytest.mark.parametrize(("ours", "theirs"), [(sobol, qmc.Sobol), (halton, qmc.Halton)])


@PAIRS
@pytest.mark.parametrize("axes", [1, 5, 64])
@pytest.mark.parametrize("scramble", [False, True])
def test_the_points_are_scipys_so_a_study_that_it_began_stays_even(ours, theirs, axes, scramble):
    point_at = ours(axes, np.random.default_rng(3) if scramble else None)
    numbers = [*range(20), *range(20, 4096, 97)]
    expected = theirs(axes, scramble=scramble, seed=3).random(4096)[numbers]
    np.testing.assert_allclose([point_at(number) for number in numbers], expected, atol=1e-12)


@PAIRS
def test_it_is_as_even_as_scipys_and_far_more_than_chance(ours, theirs):
    points = np.array([*map(ours(6, np.random.default_rng(0)), range(256))])
    assert qmc.discrepancy(points) < 1.5 * qmc.discrepancy(theirs(6, seed=1).random(256))
    assert qmc.discrepancy(points) < qmc.discrepancy(np.random.default_rng(0).random((256, 6))) / 4


@pytest.mark.parametrize("defined_by_run", [False, True])
def test_parameters_past_the_last_axis_are_drawn_at_random(defined_by_run):
    space = {f"x{index}": UNIT for index in range(66)}
    trials = minimise("qmc", space, lambda _: [0.0], 16, defined_by_run=defined_by_run)
    assert sorted(int(16 * trial.params["x63"]) for trial in trials) == [*range(16)]
    assert len({trial.params[name] for trial in trials for name in ("x64", "x65")}) == 32
