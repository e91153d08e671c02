"""What boosted trees must get right beside the contract of every family."""

import keras
import numpy as np
import pytest

from hpsearch.models.built_in.boosting import Booster, Labelled, cuts_of
from hpsearch.models.built_in.forest import Forest
from hpsearch.tabular.tasks.regression import Regression


def units_of(forest, features):
    inputs = keras.Input(features.shape[1:])
    return np.asarray(keras.Model(inputs, forest.layers(inputs))(features))


def booster_on(features, labels, **parameters):
    trained = Labelled(Regression(column="y"), labels, np.ones(len(labels), np.float32))
    return Booster(list(features.T), np.zeros((len(features), 1), np.float32), trained, parameters)


@pytest.mark.parametrize(("rows", "margin"), [(50_000, 9e-6), (1_000_000, 9e-7)])
def test_no_cut_lies_where_rounding_could_move_a_row_across_it(rows, margin):
    values = np.sort(np.concatenate([np.zeros(rows), np.random.default_rng(0).normal(size=rows)], dtype="f4"))
    cuts = cuts_of(values)[:-1]
    assert 128 < len(cuts) < 255 and (np.diff(cuts) > 0).all()
    above = values.searchsorted(cuts)
    assert np.diff(above).max() < 1.05 * rows
    assert min((values[above] - cuts).min(), (cuts - values[above - 1]).min()) > margin


def test_the_layers_give_what_lightgbm_does_for_trees_of_uneven_depth():
    features = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)
    labels = np.exp(features[:2000, 0]) * (features[:2000, 1] > 0) + 7
    booster = booster_on(features, labels, num_leaves=40, min_data_in_leaf=3)
    rounds, early = booster.grow(5), booster.held_out_units
    later = booster.grow(5)
    for count, expected in ((rounds, early), (later, booster.held_out_units)):
        np.testing.assert_allclose(units_of(booster.forest(count), features[2000:]), expected, atol=1e-5)


@pytest.mark.parametrize("column", [np.zeros(30), np.arange(30)])
def test_rows_that_cannot_be_split_get_their_mean(column):
    features = column[:, None].astype(np.float32)
    booster = booster_on(features, np.tile(np.float32([1, 3]), 10), min_data_in_leaf=15)
    forest = booster.forest(booster.grow(3))
    np.testing.assert_allclose(units_of(forest, features), 2, atol=1e-3)
    np.testing.assert_allclose(booster.held_out_units, 2, atol=1e-3)


def test_the_oblivious_trees_that_a_release_kept_give_the_same_units():
    random = np.random.default_rng(0)
    columns, thresholds = random.integers(5, size=(7, 3)), random.normal(size=(7, 3)).astype(np.float32)
    leaves, features = (random.normal(size=shape).astype(np.float32) for shape in ((7, 8, 2), (50, 5)))
    expected = leaves[np.arange(7), (features[:, columns] > thresholds) @ [4, 2, 1]].sum(axis=1)
    forest = Forest.of_stored(columns, thresholds, leaves)
    np.testing.assert_allclose(units_of(forest, features), expected, atol=1e-5)
