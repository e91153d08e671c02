"""What every task promises."""

import keras
import numpy as np
import pytest

from hpsearch.base.objective import as_cost
from hpsearch.models.export.runtimes import as_numpy
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.metrics import METRICS, score
from hpsearch.tabular.tasks.registry import TASKS
from tests.data.tables import load, with_label

LABELS = {
    "regression": np.linspace(5, 90, 60).round(1),
    "binary": ["no", "yes", "no"] * 20,
    "multiclass": ["low", "médium", "top"] * 20,
    "amount": np.geomspace(1, 900, 60).round(1),
    "count": [0, 0, 1, 4, 0, 2] * 10,
}


@pytest.fixture(params=TASKS)
def name(request):
    return request.param


@pytest.fixture
def table(name, tmp_path):
    return load(tmp_path, with_label(y=LABELS[name]), task=name)


def outputs_of(task, *shape):
    units = np.random.default_rng(0).normal(size=(*shape, len(task.unit_names))).astype(np.float32)
    return task.output_layer(keras.ops.convert_to_tensor(units))


def test_it_is_the_task_that_was_named_and_is_stored_whole(name, table):
    assert type(table.label) is TASKS[name] and table.label.task == name
    stored = Encoding(features=(), scalings={}, label=table.label).model_dump_json()
    assert Encoding.model_validate_json(stored).label == table.label
    assert table.label.after(table.label) == table.label


def test_a_row_without_a_label_is_left_out(name, tmp_path):
    table = load(tmp_path, with_label(y=[None, *LABELS[name]]), task=name)
    assert len(table.labels) == len(table.label.strata(table.labels)) == len(LABELS[name])


def test_its_objective_is_among_its_metrics(name):
    assert TASKS[name].objective in TASKS[name].metrics
    assert set(TASKS[name].metrics) <= METRICS.keys()


def test_every_loss_has_one_value_a_row(table):
    task, labels = table.label, table.labels
    for name in task.losses:
        compute, unit = task.loss(name, {}, 0)
        losses = np.asarray(compute(keras.ops.convert_to_tensor(labels), outputs_of(task, len(labels))))
        assert losses.shape == (len(labels),) and np.isfinite(losses).all() and unit > 0


def test_its_slopes_are_those_of_its_default_loss(table):
    task, labels = table.label, table.labels
    compute = task.loss(task.losses[0], {}, 0)[0]
    units = np.random.default_rng(0).normal(size=(len(labels), len(task.unit_names))).astype(np.float32)
    step = np.eye(units.shape[1], dtype=np.float32)[0] / 20
    up, down = (np.asarray(compute(labels, task.output_layer(units + each))) for each in (step, -step))
    gradients, curvatures = task.slopes(labels, units)
    factor = (up - down) @ gradients[:, 0] / np.square(gradients[:, 0]).sum()
    assert factor > 0
    np.testing.assert_allclose((up - down) / factor, gradients[:, 0], rtol=0.01, atol=0.01)
    above, below = (task.slopes(labels, units + each)[0][:, 0] for each in (step, -step))
    np.testing.assert_allclose((above - below) * 10, curvatures[:, 0], rtol=0.01)


def test_heads_are_averaged(table):
    outputs = outputs_of(table.label, 5, 3)
    each = [table.label.predictions(outputs[:, head]) for head in range(3)]
    together = np.asarray(table.label.predictions(outputs))
    assert (np.min(each, axis=0) <= together).all() and (together <= np.max(each, axis=0)).all()
    if not table.label.is_chosen_by_objective:  # Those average logarithms.
        np.testing.assert_allclose(together, np.mean(each, axis=0), rtol=1e-5)


def test_what_it_serves_is_scored_and_written(table):
    task, labels = table.label, table.labels
    predictions = task.predictions(outputs_of(task, len(labels)))
    served = {name: as_numpy(np.asarray(each)) for name, each in task.serve(predictions).items()}
    np.testing.assert_array_equal(scored := task.scored(served), predictions)
    assert task.is_consistent(served)
    assert np.isfinite(list(score(task.metrics, labels, scored).values())).all()
    assert task.describe_errors(labels, scored)["rows"] == len(labels)
    assert list(task.output_columns(None)) == list(task.output_columns(served))
    for columns in task.output_columns(served), task.loss_columns(labels, scored, task.objective):
        assert {len(values) for values in columns.values()} == {len(labels)}


def test_its_default_loss_is_its_objective(table):
    task, labels = table.label, table.labels
    outputs = outputs_of(task, len(labels)) + 3
    losses = task.loss(task.losses[0], {}, 0)[0](keras.ops.convert_to_tensor(labels), outputs)
    value = score([task.objective], labels, np.asarray(task.predictions(outputs)))[task.objective]
    assert np.mean(losses) == pytest.approx(value**2 if task.objective.startswith("r") else value, 1e-4)


@pytest.mark.parametrize("name", ["amount", "count"])
def test_an_amount_is_never_negative_or_infinite(table):
    predictions = np.asarray(table.label.predictions(np.array([[-1e9], [-3], [1e9]], np.float32)))
    assert (predictions >= 0).all() and np.isfinite(predictions).all()


def test_its_constant_beats_noise(table):
    task, labels = table.label, table.labels
    noise = np.asarray(task.predictions(outputs_of(task, len(labels))))
    constant = np.broadcast_to(task.constant(task.objective, labels, np.ones(len(labels))), noise.shape)
    costs = [
        as_cost(task.objective, score([task.objective], labels, each)[task.objective])
        for each in (constant, noise)
    ]
    assert costs[0] < costs[1]
