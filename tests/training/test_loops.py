"""A loop that an earlier trial traced must give what a trial's own would."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from hpsearch.config.rules import Flag
from hpsearch.models.built_in.mlp import fitting, loops
from hpsearch.models.built_in.mlp.fitting import MlpFitting
from hpsearch.models.built_in.mlp.loops import Loops, loops_for
from hpsearch.models.settings.catalog import OPTIMIZER
from hpsearch.models.settings.config import Part
from tests.small_tables import RICH_SPACES, prepared

EVERYTHING = RICH_SPACES["heads and bins"] | {"heads": 1, "l2": 0.01, "optimizer": "Adagrad"}


def with_widths(config, *widths, **changes):
    return replace(config, hidden_units=tuple((width, "relu") for width in widths), **changes)


def trained(config, dataset, settings, seed, loops=None):
    run = MlpFitting(config, dataset, seed, settings, loops=loops)
    return run, [run.run_epoch(epoch) for epoch in (1, 2)][-1]


@pytest.mark.parametrize(
    ("task", "layer", "xla"),
    [
        ("regression", {"space": {"optimizer": "RMSprop", "gradient_clip": 0.1}}, False),
        ("multiclass", {"space": EVERYTHING, "data": {"folds": 2}}, False),
        ("binary", {"space": RICH_SPACES["periodic"]}, True),
        ("regression", {"training": {"precision": "mixed_float16"}}, False),
    ],
    ids=["plain", "everything", "xla", "float16"],
)
def test_a_lent_loop_gives_the_weights_of_one_traced_for_the_trial(tmp_path, monkeypatch, task, layer, xla):
    monkeypatch.setattr(fitting, "repays_xla", lambda *_: xla)
    settings, config, dataset = prepared(tmp_path, layer, task=task)
    shared = Loops(dataset, settings.training)
    earlier, _ = trained(with_widths(config, 9, 4, learning_rate=1e12), dataset, settings, 1, shared)
    programs = earlier._loop._epochs.copy(), earlier._loop._validations.copy()

    config = with_widths(config, 1, 11, learning_rate=0.003, schedule=Part("step", {}), epochs=3)
    lent, result = trained(config, dataset, settings, 2, shared)
    assert (lent._loop._epochs, lent._loop._validations) == programs

    _, same = trained(config, dataset, settings, 2)
    np.testing.assert_array_equal(result.predictions, same.predictions)

    monkeypatch.setattr(loops, "_LARGEST_KEPT", 0)  # So every shape is built into the graph.
    own, expected = trained(config, dataset, settings, 2)
    tolerance = 1e-2 if "training" in layer else 1e-4
    assert result.metrics == pytest.approx(expected.metrics, rel=tolerance)
    for ours, theirs in zip(lent.weights()[-1], own.weights()[-1], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.parametrize("precision", ["float32", "mixed_float16"])
def test_optimizers_share_validation_and_still_train_as_alone(tmp_path, precision):
    layer = {"space": EVERYTHING | {"dropout": 0.3}, "training": {"precision": precision}}
    settings, config, dataset = prepared(tmp_path, layer)
    shared, validations = Loops(dataset, settings.training), []
    for seed, name in enumerate(["Adam", "RMSprop", "Adam"]):
        own = with_widths(config, 9 - seed, 4 + seed, optimizer=Part(name, {}), dropout=0.1 * (1 + seed))
        lent, result = trained(own, dataset, settings, seed, shared)
        np.testing.assert_array_equal(
            result.predictions, trained(own, dataset, settings, seed)[1].predictions
        )
        validations += lent._loop._validations.values()
    assert len(validations) == 3 and len(set(validations)) == 1


def test_a_process_keeps_its_loops_until_the_data_or_the_training_changes(tmp_path):
    settings, _, dataset = prepared(tmp_path)
    first = loops_for(dataset, settings.training)
    assert loops_for(*pickle.loads(pickle.dumps((dataset, settings.training)))) is first
    divided = settings.training.model_copy(update={"gradient_accumulation": 2})
    second = loops_for(dataset, divided)
    assert first is not second is not loops_for(replace(dataset, folder=tmp_path / "other"), divided)


def every_setting_of(optimizer, value):
    """The flags off, and then each one on."""
    rules = OPTIMIZER.options[optimizer]
    flags = [name for name, rule in rules.items() if isinstance(rule, Flag)]
    numbers = {name: value for name in rules if name not in (*flags, "initial_accumulator_value")}
    numbers |= {"learning_rate_power": -value} if "learning_rate_power" in numbers else {}
    return [Part(optimizer, numbers | on) for on in ({}, *({flag: True} for flag in flags))]


@pytest.mark.parametrize("optimizer", OPTIMIZER.options)
def test_rates_penalties_and_optimizer_settings_change_without_tracing(tmp_path, monkeypatch, optimizer):
    settings, config, dataset = prepared(tmp_path)
    shared = Loops(dataset, settings.training)
    for first, second in zip(
        every_setting_of(optimizer, 0.6), every_setting_of(optimizer, 0.01), strict=True
    ):
        earlier = replace(config, optimizer=first, dropout=0.5, l1=0.1, l2=0.2, weight_decay=0.9)
        later = replace(config, optimizer=second, dropout=0.2, l1=0.003, l2=0.01, weight_decay=0.1)
        traced, _ = trained(earlier, dataset, settings, 1, shared)
        lent, _ = trained(later, dataset, settings, 2, shared)
        assert lent._loop is traced._loop

        with monkeypatch.context() as patch:
            patch.setattr(loops, "_LARGEST_KEPT", 0)  # So Keras builds each number into the graph.
            own, _ = trained(later, dataset, settings, 2)
        for ours, theirs in zip(lent.weights()[0], own.weights()[0], strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_only_what_stays_out_of_the_graph_may_differ(tmp_path):
    settings, config, dataset = prepared(tmp_path, {"space": {"residual": True}})
    shared = Loops(dataset, settings.training)
    configs = [
        with_widths(config, 8, 8),
        with_widths(config, 8, 6),  # Its shortcut is a layer.
        with_widths(config, 8, 8, dropout=0.1),
        with_widths(config, 8, 8, optimizer=Part("Adam", {"beta_1": 0.5})),
        with_widths(config, 8, 8, optimizer=Part("Adam", {"beta_1": 0})),
        with_widths(config, 8, 8, l1=0.1),
        with_widths(config, 8, 8, l2=0.1),
        with_widths(config, 8, 8, heads=2),
        with_widths(config, 6, 6, heads=2),
        replace(config, hidden_units=((8, "tanh"),) * 2),
    ]
    given = [MlpFitting(each, dataset, 0, settings, loops=shared)._loop for each in configs * 2]
    assert len(set(given)) == len(configs)


def test_the_loops_used_longest_ago_are_let_go(tmp_path, monkeypatch):
    monkeypatch.setattr(loops, "_MOST_KEPT", 2)
    settings, config, dataset = prepared(tmp_path)
    shared = Loops(dataset, settings.training)
    given = [
        MlpFitting(replace(config, gradient_clip=norm), dataset, 0, settings, loops=shared)._loop
        for norm in (0.1, 0.2, 0.1, 0.3, 0.1, 0.2)
    ]
    assert given[0] is given[2] is given[4]
    assert given[1] is not given[5]
