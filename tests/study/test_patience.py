"""`study.patience`."""

import pytest

from hpsearch.base.trial import Outcome, TrialResult
from tests.study.searching import RATES, run, settings_for


def scoring(*results):
    """Trial n gets the nth (rmse, r2), and diverges for None. The last is repeated."""

    def train(trial):
        if (result := results[min(trial.number, len(results) - 1)]) is None:
            return TrialResult(Outcome.DIVERGED)
        return TrialResult(Outcome.COMPLETED, result[0], 1, dict(zip(("rmse", "r2"), result, strict=True)))

    return lambda: train


@pytest.mark.parametrize(
    ("objective", "results", "count"),
    [
        ("rmse", [(5, 0), (6, 0), None, (4, 0), (4, 1), (9, 2), (9, 2)], 7),
        (["rmse", "r2"], [(5, 0), (6, 0), None, (4, 0), (4, 1), (9, 2), (9, 2)], 9),
        ("rmse", [None], 3),
    ],
)
def test_it_ends_the_search_and_stays_ended(tmp_path, objective, results, count):
    settings = settings_for(tmp_path, RATES, objective, trials=None, patience=3)
    summary, trials = run(settings, scoring(*results))
    assert (summary.reason, len(trials)) == ("patience", count)
    assert run(settings)[1] == trials


def test_more_patience_or_a_requested_trial_goes_on(tmp_path):
    def count(**study):
        return len(run(settings_for(tmp_path, RATES, **{"trials": 9} | study), scoring((1, 0)))[1])

    assert count(patience=2) == 3
    assert count(patience=2, start_with=[{"learning_rate": 0.5}]) == 4
    assert count(patience=5) == 6
    assert count(patience=50) == 9
