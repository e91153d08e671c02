"""An objective that fits only numbers, or only classes, says which of the two a label is."""

import math

import pytest

from hpsearch.config.loading import load_settings
from hpsearch.trials.base import JobContext, trainable_for
from tests.cli.in_process import hpsearch, succeeding
from tests.data.tables import with_label, write

RATINGS = [1.0, 2.0, 3.0, 4.0, 5.0] * 12
GRADES = [3, 5, 8] * 20


def space(folder, cells, text):
    write(folder, with_label(y=cells))
    return write(folder, f"data:\n  train: table.csv\n  label: y\n{text}\n", "space.yaml")


@pytest.mark.parametrize(
    ("cells", "text", "task"),
    [
        (RATINGS, "", "multiclass"),
        (RATINGS, "objective: rmse", "regression"),
        (RATINGS, "  stream: true\nobjective: r2", "regression"),
        (RATINGS, "objective: rmsle", "amount"),
        (RATINGS, "objective: val_loss", "multiclass"),
        ([0, 1] * 30, "objective: mae", "regression"),
        (["yes", "no"] * 30, "objective: rmse", "regression"),
        (GRADES, "", "regression"),
        (GRADES, "objective: accuracy", "multiclass"),
        ([*range(30)] * 4, "objective: log_loss", "multiclass"),
        ([0, 1] * 30, "objective: auc", "binary"),
    ],
)
def test_the_task(tmp_path, cells, text, task):
    out, _ = succeeding("check", space(tmp_path, cells, text))
    assert out.startswith(f"Task: {task},")
    assert "If that is wrong" not in out or text in ("", "objective: val_loss")


@pytest.mark.parametrize(
    ("cells", "text", "task"),
    [
        (RATINGS, "  task: multiclass\nobjective: rmse", "multiclass"),
        (GRADES, "  task: regression\nobjective: accuracy", "regression"),
        (["a", "b", "c"] * 20, "objective: rmse", "multiclass"),
        (["yes", "none"] * 30, "objective: rmse", "binary"),
        ([0.5, 1.5, 2.5] * 20, "objective: accuracy", "regression"),
        ([*range(100, 160)], "objective: accuracy", "regression"),
    ],
)
def test_a_declared_task_or_a_label_that_cannot_be_read_that_way_refuses_it(tmp_path, cells, text, task):
    assert f"does not fit a {task} label" in hpsearch("check", space(tmp_path, cells, text))[2]


@pytest.mark.parametrize(
    ("cells", "objective", "task"),
    [
        (RATINGS, "rmse", "regression"),
        (RATINGS, "rmsle", "regression"),
        (GRADES, "accuracy", "multiclass"),
        (RATINGS, "{name: mae, direction: minimize}", "multiclass"),
    ],
)
def test_with_a_model_of_ones_own(tmp_path, cells, objective, task):
    write(tmp_path, "def build(hp): ...\n", "model.py")
    settings, _ = load_settings([space(tmp_path, cells, f"model: model.py:build\nobjective: {objective}")])
    trainable = trainable_for(settings)
    trainable.plan(JobContext(tmp_path, math.inf, None, None, ()))
    assert trainable.table.task == task
