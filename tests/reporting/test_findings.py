"""The report's conclusions, on trials whose truth is known."""

import math

import numpy as np
import pytest

from hpsearch.base.listener import TrialRecord
from hpsearch.base.trial import Outcome
from hpsearch.models.export import diagnosis
from hpsearch.models.settings.space import Space
from hpsearch.reporting.report.bounds import check_bounds, next_space
from hpsearch.reporting.report.findings import assess_progress
from hpsearch.tabular.data.examples import Examples
from hpsearch.tabular.tasks.classification import Multiclass


def trials_of(values, params=None):
    return [
        TrialRecord(
            i, params[i] if params else {"x": i}, 0, Outcome.DIVERGED if v is None else Outcome.COMPLETED, v
        )
        for i, v in enumerate(values)
    ]


@pytest.mark.parametrize(
    ("objective", "values", "verdict"),
    [
        ("rmse", [3, 2, 1], "too_few"),
        ("rmse", [2] * 11 + [1.9], "improving"),
        ("rmse", [2] * 7 + [1.9] * 5, "slowing"),
        ("rmse", [2] * 11 + [1.999], "flat"),
        ("rmse", [None] * 11 + [2], "improving"),
        ("rmse", [0] * 12, "flat"),
        ("accuracy", [0.99] * 11 + [0.991], "improving"),
        ("accuracy", [0.99] + [0.5] * 11, "flat"),
    ],
)
def test_whether_more_trials_would_help(objective, values, verdict):
    assert assess_progress(trials_of(values), objective).verdict == verdict


@pytest.mark.parametrize(("before", "best", "gain"), [(0.9, 0.975, 0.75), (90, 97.5, 0.75), (400, 500, 0.25)])
def test_a_score_gains_towards_one_or_a_hundred(before, best, gain):
    assert assess_progress(trials_of([before] * 11 + [best]), "accuracy").gain == pytest.approx(gain)


def test_no_trial_helps_once_every_configuration_is_tried():
    assert assess_progress(trials_of([3, 2, 1]), "rmse", size=3).verdict == "exhausted"


LOG = {"min": 1e-4, "max": 1e-2, "log": True}


@pytest.mark.parametrize(
    ("written", "name", "best", "proposed"),
    [
        ({"learning_rate": LOG}, "learning_rate", 9e-3, {"learning_rate": LOG | {"max": 0.1}}),
        ({"learning_rate": LOG}, "learning_rate", 1e-4, {"learning_rate": LOG | {"min": 1e-5}}),
        ({"learning_rate": LOG}, "learning_rate", 1e-3, {}),
        ({"dropout": {"min": 0, "max": 0.5}}, "dropout", 0.01, {}),
        ({"dropout": {"min": 0, "max": 0.8}}, "dropout", 0.8, {"dropout": {"min": 0, "max": 0.88}}),
        ({"heads": {"min": 1, "max": 4}}, "heads", 1, {}),
        (
            {"batch_size": {"min": 32, "max": 128, "step": 32}},
            "batch_size",
            128,
            {"batch_size": {"min": 32, "max": 192, "step": 32}},
        ),
        (
            {"hidden_units": {"layers": 1, "units": {"min": 16, "max": 64, "log": True}}},
            "units_0",
            64,
            {
                "hidden_units": {
                    "layers": 1,
                    "units": {"min": 16, "max": 128, "log": True},
                    "activation": "relu",
                }
            },
        ),
        (
            {"optimizer": {"SGD": {"momentum": {"min": 0.5, "max": 0.9}}}},
            "optimizer.SGD.momentum",
            0.5,
            {"optimizer": {"SGD": {"momentum": {"min": 0.3, "max": 0.9}}}},
        ),
    ],
)
def test_the_range_to_try_next_is_wider_and_legal(written, name, best, proposed):
    space = Space.model_validate(written)
    bounds = check_bounds(trials_of(range(8), [{name: best}] * 8), space.dimensions(), space)
    assert next_space(space, bounds) == proposed


def test_one_trial_at_a_bound_is_not_pressure():
    space = Space.model_validate({"learning_rate": LOG})
    trials = trials_of(range(8), [{"learning_rate": 1e-2}] + [{"learning_rate": 1e-3}] * 7)
    assert [bound.side for bound in check_bounds(trials, space.dimensions(), space)] == [None]


def test_shuffling_harms_only_the_columns_that_the_model_uses(monkeypatch):
    monkeypatch.setattr(diagnosis, "_USUAL_SECONDS", math.inf)
    monkeypatch.setattr(diagnosis, "_MOST_SECONDS", math.inf)
    used, unused = np.random.default_rng(0).normal(size=(2, 3000))
    examples = Examples({"unused": unused, "used": used}, used)
    found = diagnosis.permutation_importance(lambda inputs: inputs["used"], examples, "r2")
    assert (found["rows"], found["intact"]) == (2048, 1)
    assert found["harm"] == {"unused": 0, "used": pytest.approx(2, abs=0.15)}


def test_a_table_too_wide_for_the_time_is_not_weighed(monkeypatch):
    monkeypatch.setattr(diagnosis, "_MOST_SECONDS", -1)
    examples = Examples({f"x{i}": np.zeros(99) for i in range(100)}, np.zeros(99))
    assert diagnosis.permutation_importance(lambda inputs: inputs["x0"], examples, "mae") is None


def test_a_class_that_the_model_lacks_gets_its_own_row_of_the_confusion_matrix():
    task = Multiclass(column="label", classes=("a", "b"))
    errors = task.describe_errors(np.array([0, 0, 1, -1]), np.eye(2)[[0, 1, 1, 0]])
    assert (errors["wrong"], errors["confusion"]) == (2, [[1, 1, 0], [0, 1, 0], [1, 0, 0]])
