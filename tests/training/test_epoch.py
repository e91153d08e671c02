"""The epoch loop against `model.fit`."""

import keras
import numpy as np
import pytest

from hpsearch.models.built_in.mlp.dropout import QuickDropout
from hpsearch.models.built_in.mlp.loops import build_loss
from hpsearch.models.built_in.mlp.network import build_network, elastic_layers
from hpsearch.models.built_in.mlp.optimizers import build_optimizer, optimizer_settings
from hpsearch.models.settings.catalog import OPTIMIZER
from hpsearch.networks.batches import Resident, plan_batches
from hpsearch.networks.epoch import EpochLoop
from tests.small_tables import prepared

ROWS = np.random.default_rng(0).permutation(97)  # three full batches, and a last one of one row
CASES = [
    *(("regression", {"optimizer": name}) for name in OPTIMIZER.options),
    ("regression", {"optimizer": {"SGD": {"momentum": 0.9, "nesterov": True}}, "loss": "mae"}),
    ("regression", {"optimizer": {"Adam": {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 0.01}}}),
    ("regression", {"optimizer": {"AdamW": {"amsgrad": True, "beta_2": 0.5, "weight_decay": 0.5}}}),
    ("regression", {"optimizer": {"RMSprop": {"momentum": 0.8, "rho": 0.5, "epsilon": 0.01}}}),
    ("regression", {"optimizer": {"RMSprop": {"centered": True}}}),
    ("regression", {"optimizer": {"RMSprop": {"centered": True, "momentum": 0.5}}}),
    ("regression", {"loss": "Huber", "l2": 0.01, "weight_decay": 0.1}),
    ("regression", {"optimizer": "SGD", "loss": "mape", "gradient_clip": 0.01}),
    ("regression", {"optimizer": "SGD", "dropout": 0.4}),
    ("regression", {"optimizer": "SGD", "normalization": "batch", "learning_rate": 0.1}),
    ("regression", {"optimizer": "SGD", "normalization": "batch", "learning_rate": 0.1, "dropout": 0.4}),
    ("binary", {"optimizer": "SGD", "label_smoothing": 0.1}),
    ("multiclass", {"optimizer": "SGD"}),
]


def keras_loss(config, label):
    if label.classes:
        smoothing = {"label_smoothing": config.label_smoothing} if config.label_smoothing else {}
        return getattr(keras.losses, config.loss.name)(from_logits=True, **smoothing)
    return getattr(keras.losses, config.loss.name)(*[label.spread] * (config.loss.name == "Huber"))


@pytest.mark.parametrize(("task", "space"), CASES, ids=str)
def test_same_weights_as_fit(tmp_path, task, space):
    # `fit` gives the optimizer an embedding's gradient row by row, without adding up repeated categories.
    # Only plain SGD is blind to that, so only the class tasks here have an embedding column.
    columns = {"features": {"embedding": [] if task == "regression" else ["shop"]}}
    _, config, dataset = prepared(tmp_path, {"space": space, "data": columns}, task=task)
    label, labels = dataset.encoding.label, dataset.labels()
    weights = np.random.default_rng(1).uniform(0.5, 2, len(labels)).astype(np.float32)
    # A short last batch is filled up with other rows, which batch statistics and the quick masks see.
    rows, dropout = (ROWS[:96], QuickDropout) if "normalization" in space else (ROWS, keras.layers.Dropout)
    model, loss = build_network(config, dataset, seed=0, dropout=dropout), build_loss(config, label)
    start = model.get_weights()

    data = Resident.of(dataset, config.scaling)
    predict, elastic = label.predictions, elastic_layers(model, config)
    loop = EpochLoop(model, build_optimizer(config), loss, predict, data, elastic=elastic)
    batches = plan_batches(rows, config.batch_size, weights)
    for _ in range(2):
        loop.train(batches, np.full(len(batches.rows), config.learning_rate, np.float32))

    stock = getattr(keras.optimizers, config.optimizer.name)(**optimizer_settings(config))
    model.compile(stock, keras_loss(config, label), loss_weights=1 / loss.unit)
    inputs = {"numbers": dataset.numbers(config.scaling)[rows], "categories": dataset.categories()[rows]}
    model.fit(inputs, labels[rows, None], 32, epochs=2, sample_weight=weights[rows], shuffle=False, verbose=0)

    for ours, theirs, before in zip(loop.weights(), model.get_weights(), start, strict=True):
        moved = np.abs(theirs - before).max()
        assert moved > 0
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=moved / 1000 + 1e-7)


@pytest.mark.parametrize("count", [1, 31, 32, 33, 100])
def test_every_row_counts_once(count):
    batches = plan_batches(np.arange(count)[::-1], 32)
    assert batches.rows[batches.shares > 0].tolist() == list(range(count))[::-1]
    np.testing.assert_allclose(batches.shares.sum(axis=1), 1, rtol=1e-6)


def test_tensors_borrow_the_mapped_rows(tmp_path):
    _, config, dataset = prepared(tmp_path)
    data = Resident.of(dataset, config.scaling)
    np.load(dataset.folder / "labels.npy", mmap_mode="r+")[0] = 123
    assert data.labels.numpy()[0] == 123 or "GPU" in data.labels.device
