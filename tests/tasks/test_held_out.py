"""Thresholds, calibration and intervals, fitted on made-up predictions whose truth is known."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from hpsearch.tabular.metrics import score
from hpsearch.tabular.tasks.amounts import Amount
from hpsearch.tabular.tasks.base import HeldOut, OutputOptions
from hpsearch.tabular.tasks.classification import Binary, Multiclass
from hpsearch.tabular.tasks.regression import Regression
from hpsearch.tabular.tasks.thresholds import MAXIMISED, choose_threshold

SOLD = Binary(column="sold", classes=("no", "yes"))


def held_out(labels, predictions, **more):
    return HeldOut(np.arange(len(labels)), labels, predictions.astype(np.float32), **more)


def rare(rows, seed=0):
    """Labels, and their true logits."""
    random = np.random.default_rng(seed)
    logits = random.normal(-3, 2, rows)
    return (random.random(rows) < expit(logits)).astype(np.int32), logits


def both(logits):
    return np.stack([expit(-logits), expit(logits)], axis=1).astype(np.float32)


def at_cut(name, labels, shares, weights, cut):
    return score([name], labels, np.stack([shares < cut, shares >= cut], axis=1), weights)[name]


@pytest.mark.parametrize("goal", [*MAXIMISED, {"recall": 0.9}, {"precision": 0.6}], ids=str)
def test_no_other_threshold_is_better(goal):
    labels, logits = rare(300)
    shares, weights = expit(logits).round(2).astype(np.float32), np.random.default_rng(1).uniform(0, 3, 300)
    chosen, problem = choose_threshold(goal, labels == 1, shares, weights)

    def value(cut):
        if isinstance(goal, str):
            return at_cut(goal, labels, shares, weights, cut)
        [(name, least)] = goal.items()
        gain = cut if name == "recall" else at_cut("recall", labels, shares, weights, cut)
        return gain if at_cut(name, labels, shares, weights, cut) >= least else -1

    assert problem is None
    assert value(shares[shares >= chosen].min()) == pytest.approx(max(map(value, np.unique(shares))))


def test_a_precision_out_of_reach_is_a_warning():
    rows = held_out(np.array([0, 1, 0, 0]), both(np.array([3.0, 2, 1, 0])))
    _, facts = SOLD.settled(OutputOptions({"precision": 0.9}, calibrate=False), rows)
    assert "has the highest, 0.5." in facts["warnings"][0]
    assert facts["threshold"]["held_out"] == {"precision": 0.5, "recall": 1}


def test_good_probabilities_are_left_alone():
    labels, logits = rare(2000)
    assert SOLD.settled(OutputOptions(), held_out(labels, both(logits))) == (SOLD, {})


def test_the_temperature_of_overconfident_probabilities_is_found():
    random = np.random.default_rng(0)
    logits = random.normal(size=(4000, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    rows = held_out(labels, softmax(2 * logits, axis=1))
    task, facts = Multiclass(column="y", classes=tuple("abc")).settled(OutputOptions(), rows)
    assert facts["calibration"]["temperature"] == pytest.approx(2, rel=0.08)
    assert np.abs(task.calibrated(rows.predictions) - softmax(logits, axis=1)).max() < 0.03
    assert task.settled(OutputOptions(calibrate=False), rows)[1] == {}


@pytest.mark.parametrize(
    "task", [SOLD, Multiclass(column="y", classes=("a", "b"))], ids=["binary", "multiclass"]
)
def test_class_weights_leave_the_probabilities_and_stay_in_the_choices(task):
    labels, logits = rare(5000)
    rows = held_out(labels, both(logits + np.log(9)), class_weights=np.array([1, 9], np.float32))
    task, _ = task.settled(OutputOptions(), rows)
    calibrated = np.asarray(task.calibrated(rows.predictions))
    assert np.abs(calibrated[:, 1] - expit(logits)).mean() < 0.01
    np.testing.assert_array_equal(task.chosen(calibrated), rows.predictions.argmax(axis=1))


def noisy(rows, seed):
    """The noise grows with the first feature, and has a long tail upwards."""
    random = np.random.default_rng(seed)
    features, predictions = random.random((rows, 3), np.float32), random.uniform(0, 9, rows)
    errors = (0.2 + 2 * features[:, 0]) * (random.exponential(1, rows) - 0.7)
    return held_out(np.maximum(predictions + errors, 0).astype(np.float32), predictions, features=features)


@pytest.mark.parametrize("kind", [Regression, Amount])
def test_intervals_cover_new_rows_wherever_they_lie(kind):
    task, _ = kind(column="y").settled(OutputOptions(intervals=0.9), noisy(2000, seed=0))
    new = noisy(20_000, seed=1)
    served = {name: np.asarray(each) for name, each in task.serve(new.predictions, new.features).items()}
    covered = (served["lower"] <= new.labels) & (new.labels <= served["upper"])
    quiet, loud = new.features[:, 0] < 0.2, new.features[:, 0] > 0.8
    widths = served["upper"] - served["lower"]
    assert covered.mean() == pytest.approx(0.9, abs=0.02)
    assert [covered[quiet].mean(), covered[loud].mean()] == pytest.approx([0.9, 0.9], abs=0.06)
    assert widths[loud].mean() > 2.5 * widths[quiet].mean()
    assert (served["lower"].min() >= 0) == (kind is Amount)


def test_intervals_follow_the_weights():
    rows, weights = noisy(2000, seed=0), np.tile(np.float32([1, 0]), 1000)
    labels = np.where(weights > 0, rows.labels, 100)
    rows = held_out(labels, rows.predictions, weights=weights, features=rows.features)
    task, _ = Regression(column="y").settled(OutputOptions(intervals=0.8), rows)
    served = {name: np.asarray(each) for name, each in task.serve(rows.predictions, rows.features).items()}
    assert task.evaluated([], labels, served, weights)["coverage"] == pytest.approx(0.8, abs=0.03)
    assert np.median(served["upper"] - served["lower"]) < 4


@pytest.mark.parametrize("error", [0, 1])
def test_intervals_need_neither_errors_nor_features_that_vary(error):
    rows = held_out(np.full(20, 5.0 + error), np.full(20, 5.0), features=np.zeros((20, 1), np.float32))
    task, _ = Regression(column="y").settled(OutputOptions(intervals=0.9), rows)
    assert np.asarray(task.serve(rows.predictions, rows.features)["upper"]) == pytest.approx(5 + error, 1e-2)
