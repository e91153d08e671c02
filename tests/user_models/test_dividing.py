"""Two replicas give the answer of one."""

import json
import os
from contextlib import ExitStack
from functools import partial
from unittest import mock

import numpy as np
import pytest

import hpsearch
from hpsearch.base.errors import SettingError
from hpsearch.config.loading import load_settings
from hpsearch.launchers.local import local_pool
from hpsearch.networks.replicas import replicas_for
from tests.cli.in_process import succeeding
from tests.cli.test_multi import commands
from tests.small_tables import only_trial, set_up
from tests.study.searching import trials_of
from tests.user_models import divided_models as models
from tests.user_models.running import settings_with
from tests.user_models.test_examples import EXAMPLES


@pytest.fixture(scope="module")
def two_devices():
    with ExitStack() as stack:
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="", HPSEARCH_CPU_DEVICES="2"):
            pool = stack.enter_context(local_pool(1))
            assert pool.map([lambda: replicas_for("mirror").count]) == [2]
        yield lambda job: pool.map([job])[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "train", [models.two_outputs, models.masked_sequences, models.own_train_step, models.own_loop]
)
def test_whatever_the_loss_or_the_loop(two_devices, train):
    assert two_devices(partial(models.difference, train, "mirror")) < 1e-5


@pytest.mark.slow
def test_a_gradient_penalty_is_refused_and_not_got_wrong(two_devices):
    with pytest.raises(SettingError, match="gradient of a gradient"):
        two_devices(
            partial(models.difference, partial(models.own_train_step, penalises_slope=True), "mirror")
        )


@pytest.mark.slow
def test_the_compiled_loop(two_devices, tmp_path):
    code = """
    def model(hp):
        model = keras.Sequential([layers.Dense(4, "tanh"), layers.Dropout(0.2), layers.Dense(1, "sigmoid")])
        model.compile("sgd", "binary_crossentropy")
        return model
    """

    def weights(strategy):
        layer = {"training": {"distribute_strategy": strategy}}
        trainable = set_up(settings_with(tmp_path, code, layer, task="binary"), tmp_path / strategy)
        trial = only_trial(trainable.settings, 3)
        return trainable.trainer()().retrain(trial, 2, on_all_rows=True).snapshot.weights[0]

    for single, divided in zip(weights("single"), two_devices(partial(weights, "mirror")), strict=True):
        np.testing.assert_allclose(divided, single, atol=1e-5)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_example_with_two_outputs_on_two_hosts(tmp_path):
    for name in ("two_outputs.py", "two_outputs.yaml"):
        (tmp_path / name.replace("two_outputs.yaml", "space.yaml")).write_text(
            (EXAMPLES / name).read_text().replace("trials: 4", "trials: 1").replace("epochs: 10", "epochs: 4")
        )
    with commands(tmp_path, "worker", "worker") as (chief, other):
        progress, _ = chief.communicate()[1], other.communicate(timeout=60)
    assert (chief.returncode, other.returncode) == (0, 0), progress
    assert "chief of 2 hosts" in progress
    [divided] = trials_of(load_settings([tmp_path / "space.yaml", {"output": str(tmp_path / "host0")}])[0])
    alone = ["--set=training.distribute_strategy=single", "--output", tmp_path / "alone", "--json"]
    single = json.loads(succeeding("worker", tmp_path / "space.yaml", *alone)[0])["best"]
    assert (divided.params, divided.value) == (single["params"], pytest.approx(single["value"], rel=1e-3))
    test = hpsearch.load(tmp_path / "host0").info["test"]
    assert test["frequency_mae"] < 0.4 and test["shape_accuracy"] > 0.8  # A constant scores 0.75 and 0.5.
