"""Every way to divide a batch gives the weights of `single`."""

import os
from functools import partial, partialmethod
from unittest import mock

import keras
import numpy as np
import pytest

from hpsearch.base.trial import Outcome
from hpsearch.launchers.local import local_pool
from hpsearch.models.built_in.mlp.fitting import MlpFitting
from hpsearch.models.built_in.mlp.network import build_network
from hpsearch.models.built_in.trainer import MlpTrainer
from hpsearch.networks.replicas import replicas_for
from hpsearch.tabular.metrics import score
from hpsearch.trials.context import TrialContext
from tests.data.streams import shrink
from tests.small_tables import RICH_SPACES, only_trial, prepared, table
from tests.workers.groups import pool_of_two

pytestmark = pytest.mark.slow

ROWS = table(121).with_columns(weight=np.random.default_rng(0).uniform(0.2, 3, 121))
TRAINING_ROWS = 97
CASES = {
    "a last batch of one row": ({"batch_size": 32, "l2": 0.01, "gradient_clip": 0.5}, {}),
    # With SGD: the gradient of a bias before batch normalization is rounding noise, which Adam magnifies.
    "dropout and batch statistics": (
        RICH_SPACES["heads and bins"] | {"optimizer": "SGD", "batch_size": 33},
        {},
    ),
    "fewer rows than replicas": ({"batch_size": 1, "optimizer": "SGD", "learning_rate": 0.002}, {}),
    "accumulation": ({"batch_size": 32, "dropout": 0.2, "l2": 0.01}, {"gradient_accumulation": 3}),
}


def setting_up(folder, space, training, task="regression"):
    layer = {"data": {"weight": "weight"}, "space": space, "training": training}
    settings, config, dataset = prepared(folder, layer, task=task, frame=ROWS)
    assert len(dataset.fitted_rows()) == TRAINING_ROWS
    return settings, config, dataset


def retraining(folder, space, training, task="regression"):
    settings, _, dataset = setting_up(folder, space, training, task)
    return partial(MlpTrainer(settings, dataset).retrain, only_trial(settings, 3), 2, on_all_rows=False)


def assert_same(ours, single):
    for got, expected in zip(ours.snapshot.weights[0], single.snapshot.weights[0], strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-5, equal_nan=False)
    np.testing.assert_allclose(
        ours.snapshot.predictions, single.snapshot.predictions, rtol=1e-5, atol=1e-6, equal_nan=False
    )
    assert len(single.history["loss"]) == 2
    assert ours.history["loss"] == pytest.approx(single.history["loss"], rel=1e-5)


@pytest.fixture(scope="module", params=["mirror", "multi"])
def two_replicas(request, tmp_path_factory):
    """The strategy, its pool, and the folder that reaches its workers."""
    folder = tmp_path_factory.mktemp(request.param)
    devices = {"CUDA_VISIBLE_DEVICES": "", "HPSEARCH_CPU_DEVICES": "2" if request.param == "mirror" else ""}
    starting = local_pool(1) if request.param == "mirror" else pool_of_two(folder)
    with mock.patch.dict(os.environ, devices), starting as pool:
        strategy = request.param
        assert pool.map([lambda: replicas_for(strategy).count]) == [2]
        yield strategy, pool, folder / "chief"


@pytest.mark.parametrize("case", CASES)
def test_two_replicas_give_the_weights_of_one(two_replicas, tmp_path, case):
    (strategy, pool, folder), (space, training) = two_replicas, CASES[case]
    task = "multiclass" if "dropout" in case else "regression"
    job = retraining(folder / case, space, training | {"distribute_strategy": strategy}, task)
    assert_same(pool.map([job])[0], retraining(tmp_path, space, {}, task)())


@pytest.mark.parametrize("two_replicas", ["multi"], indirect=True)
def test_a_sharded_table_gives_the_weights_of_a_whole_one(two_replicas, tmp_path, monkeypatch):
    def retraining_streamed(folder, training):
        layer = {"data": {"stream": True}, "space": space, "training": training}
        settings, _, dataset = prepared(folder, layer, frame=ROWS)
        assert dataset.chunk_rows < TRAINING_ROWS
        return partial(MlpTrainer(settings, dataset).retrain, only_trial(settings, 3), 2, on_all_rows=False)

    (strategy, pool, folder), (space, _) = two_replicas, CASES["dropout and batch statistics"]
    shrink(monkeypatch)
    job = retraining_streamed(folder / "sharded", {"distribute_strategy": strategy})
    assert_same(pool.map([job])[0], retraining_streamed(tmp_path, {})())
    held = {path.name for path in (folder.parent / "other" / "sharded" / "arrays").glob("*.npy*")}
    assert held == {"numbers-quantile.npy.1-of-2", "categories.npy.1-of-2", "labels.npy", "folds.npy"}


def test_all_ranks_obey_the_chief(two_replicas):
    strategy, pool, folder = two_replicas
    settings, _, dataset = setting_up(folder / "obey", {}, {"distribute_strategy": strategy})
    trial = only_trial(settings, 0, folder / "obey" / "checkpoint")

    def train(stop_at):
        from hpsearch.networks import driver

        driver.CHECKPOINT_SECONDS, is_chief, epochs = 0, replicas_for(strategy).is_chief, []

        def report(epoch):
            epochs.append(epoch.epoch)
            return is_chief and epoch.epoch != stop_at

        result = MlpTrainer(settings, dataset)(TrialContext(trial, report))
        return result.outcome, epochs

    assert pool.map([partial(train, 3), partial(train, None)]) == [
        (Outcome.PRUNED, [1, 2, 3]),
        (Outcome.COMPLETED, [3, 4]),
    ]


@pytest.mark.parametrize("parts", [3, 1000])
def test_accumulation_gives_the_weights_of_whole_batches(tmp_path, parts):
    space = CASES["accumulation"][0] | {"heads": 2}
    ours = retraining(tmp_path, space, {"gradient_accumulation": parts})()
    assert_same(ours, retraining(tmp_path, space, {})())


def fitting_in(precision, folder, **space):
    # With SGD, since Adam would hide a gradient that is still scaled.
    space = RICH_SPACES["periodic"] | {"optimizer": "SGD", "batch_size": 33} | space
    settings, config, dataset = setting_up(folder / precision, space, {"precision": precision})
    return MlpFitting(config, dataset, 0, settings), config, dataset


def flat_weights(fitting):
    return np.concatenate([each.ravel() for each in fitting.weights()[0]])


def train_two_epochs(fitting):
    """How far each weight moved, and the last score."""
    start = flat_weights(fitting)
    *_, last = [fitting.run_epoch(epoch) for epoch in (1, 2)]
    return flat_weights(fitting) - start, last.metrics["rmse"]


def test_a_step_that_overflows_float16_is_skipped_and_halves_the_scale(tmp_path):
    fitting, _, _ = fitting_in("mixed_float16", tmp_path, batch_size=TRAINING_ROWS)
    start = flat_weights(fitting)
    fitting.run_epoch(1)
    np.testing.assert_array_equal(flat_weights(fitting), start)
    assert fitting._loop._optimizer.dynamic_scale.numpy() == 2**14


@pytest.mark.parametrize(
    ("precision", "dtype", "scales_loss", "rounding"),
    [("mixed_float16", "float16", True, 2**-8), ("mixed_bfloat16", "bfloat16", False, 2**-5)],
)
def test_mixed_precision_gives_the_weights_of_float32_but_for_rounding(
    tmp_path, monkeypatch, precision, dtype, scales_loss, rounding
):
    """`rounding` is four times the type's epsilon."""
    scaling = keras.optimizers.LossScaleOptimizer  # At its usual first scale, the first steps are skipped.
    monkeypatch.setattr(scaling, "__init__", partialmethod(scaling.__init__, initial_scale=128.0))
    fitting, config, dataset = fitting_in(precision, tmp_path)
    moved, rmse = train_two_epochs(fitting)
    expected, expected_rmse = train_two_epochs(fitting_in("float32", tmp_path)[0])
    assert fitting.network.get_layer("hidden_0").compute_dtype == dtype
    assert isinstance(fitting._loop._optimizer, scaling) == scales_loss
    assert np.linalg.norm(moved - expected) < rounding * np.linalg.norm(expected)
    assert rmse == pytest.approx(expected_rmse, rel=rounding)

    network, rows = build_network(config, dataset, 0), dataset.validation_rows()
    network.set_weights(fitting.weights()[0])
    assert {layer.compute_dtype for layer in network.layers} == {"float32"}
    outputs = network(
        {"numbers": dataset.numbers("standard")[rows], "categories": dataset.categories()[rows]}
    )
    predictions = dataset.encoding.label.predictions(outputs).numpy()
    exact = score(["rmse"], dataset.labels()[rows], predictions, dataset.weights()[rows])["rmse"]
    assert exact == pytest.approx(rmse, rel=rounding)
