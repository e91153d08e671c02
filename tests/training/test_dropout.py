import numpy as np
import pytest
import tensorflow as tf

from hpsearch.models.built_in.mlp.dropout import QuickDropout
from hpsearch.models.built_in.mlp.xla import repays_xla
from tests.small_tables import prepared


def dropped(rate, shape, steps=1):
    layer = QuickDropout(rate, seed=0)
    return np.array([layer(tf.ones(shape), training=True) for _ in range(steps)])


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 0.9])
def test_it_drops_its_share_and_keeps_the_mean(rate):
    values = dropped(rate, (400, 300))
    assert np.unique(values) == pytest.approx([0, 1 / (1 - rate)])
    assert (values == 0).mean() == pytest.approx(rate, abs=0.004)


def test_rows_units_and_steps_are_independent():
    masks = dropped(0.3, (6, 5), steps=1500).reshape(1500, -1) == 0
    assert np.abs(masks.mean(axis=0) - 0.3).max() < 0.05
    with_next_step = np.hstack([masks[:-1], masks[1:]])
    assert np.abs(np.corrcoef(with_next_step.T) - np.eye(60)).max() < 0.12


def test_it_does_nothing_outside_training():
    np.testing.assert_array_equal(QuickDropout(0.5)(tf.ones((3, 4))), np.ones((3, 4)))


def test_bins_move_to_xla_sooner_than_plain_numbers_and_sines_later(tmp_path):
    def first_step(embedding):
        _, config, dataset = prepared(tmp_path, {"space": {"numeric_embedding": embedding}})
        steps = (int(1.1**power) for power in range(200))
        return next((each for each in steps if repays_xla(each, config, dataset.encoding, 1024)), np.inf)

    assert first_step("piecewise_linear") < first_step("none") < first_step("periodic")
