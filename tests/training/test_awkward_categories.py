"""Loosely typed names, pairs of codes and free text."""

import numpy as np
import polars as pl
import pytest
import tensorflow as tf

import hpsearch
from hpsearch.config.loading import load_settings
from hpsearch.job.steps import run_search
from hpsearch.models.built_in.categories import index_inputs
from hpsearch.models.built_in.families import FAMILIES
from hpsearch.models.built_in.pairs import LEAST_ROWS, Pairs
from hpsearch.models.table_reading import read_table
from hpsearch.networks.batches import mapped_rows
from hpsearch.search.checking import starts_of
from hpsearch.tabular.data import features
from tests.export.exports import exported, jobs_in_process
from tests.small_tables import prepared, set_up

PAY = {"Nurse": 0, "Engineer": 3, "Driver": -2, "Teacher": 1}
CODES = {"data": {"features": {"numeric": ["size"], "one_hot": [], "embedding": ["user", "item", "other"]}}}


def staff(folder, rows=400):
    """Only the title tells the pay, though the serial numbers are in its order."""
    random = np.random.default_rng(0)
    roles = random.choice(list(PAY), rows)
    people, places = (["".join(random.choice(list("aeioklmnst"), 6)) for _ in roles] for _ in range(2))
    titles = [
        f"{role.upper() if at % 2 else role} {place}"
        for at, (role, place) in enumerate(zip(roles, places, strict=True))
    ]
    pay = np.array([PAY[role] for role in roles]) + random.normal(0, 0.3, rows)
    frame = pl.DataFrame({"title": titles, "person": people, "age": random.normal(size=rows), "pay": pay})
    frame = frame.sort("pay").with_columns(ticket=np.array([f"ticket{at:04}" for at in range(rows)]))
    frame.write_csv(folder / "staff.csv")
    return {"data": {"train": str(folder / "staff.csv"), "label": "pay"}, "output": str(folder / "out")}


def purchases(rows=1200):
    """The price follows from the user and the item together, and from neither alone."""
    random = np.random.default_rng(0)
    user, other = random.integers(40, size=(2, rows))
    item = (user + random.integers(4, size=rows)) % 40
    price = random.normal(size=(40, 40))[user, item] + random.normal(0, 0.1, rows)
    codes = {"user": user, "item": item, "other": other}
    codes = {name: [f"{name} {each}" for each in values] for name, values in codes.items()}
    return pl.DataFrame(codes | {"size": random.normal(size=rows), "age": 1, "price": price})


def kinds(folder, *layers):
    trainable = set_up(load_settings(list(layers))[0], folder / "arrays")
    return {each.column: each.kind for each in trainable.table.features}, trainable


def test_names_are_read_in_pieces_only_where_those_tell_the_label(tmp_path):
    found, trainable = kinds(tmp_path, staff(tmp_path))
    assert found == {"age": "numeric", "title": "short_text"}
    space = trainable.settings.space
    assert [each["family"] for each in starts_of(space)] == [each["family"] for each in space.starts()]
    assert starts_of(space)[1]["family"] == "sparse"
    title = trainable.table.features[1]
    written = pl.read_csv(tmp_path / "staff.csv")["title"]
    assert "nurse" in title.vocabulary
    assert not {each.split()[1] for each in written} & set(title.vocabulary)


def test_pieces_are_not_inferred_where_a_format_cannot_hold_them(tmp_path):
    found, trainable = kinds(tmp_path, staff(tmp_path), {"export": {"formats": "onnx"}})
    assert found == {"age": "numeric"}
    assert "sparse" not in trainable.settings.space.family.values


def test_a_study_that_began_without_pieces_goes_on_without(tmp_path, monkeypatch):
    layers = [staff(tmp_path), {"space": {"hidden_units": [4], "epochs": 1}, "study": {"trials": 1}}]
    with monkeypatch.context() as before, jobs_in_process():
        before.setattr(features, "pieces_tell", lambda *_: False)
        run_search(load_settings(layers)[0], [], export=False)
    assert kinds(tmp_path, *layers)[0] == {"age": "numeric"}


def test_fine_tuning_reads_names_as_the_earlier_model_did(tmp_path):
    settings = load_settings([staff(tmp_path)])[0]
    for layer, expected in ({}, ["age", "title"]), ({"export": {"formats": "onnx"}}, ["age"]):
        earlier = kinds(tmp_path, staff(tmp_path), layer)[1].dataset.encoding
        assert [each.column for each in read_table(settings, True, earlier).features] == expected


@pytest.mark.parametrize("name", ["sparse", "trees"])
def test_misspelt_titles_are_learned(tmp_path, name):
    layer = {"space": {"family": name, "max_teraflops": 1e-3}, "data": {"validation": 0.25}}
    trainable = kinds(tmp_path, staff(tmp_path), layer)[1]
    dataset = trainable.dataset
    family = FAMILIES[name](trainable.settings.space.configure({}), dataset, 0)
    units = family.fit(dataset.splits())[1]
    assert np.corrcoef(units[:, 0], dataset.labels()[dataset.validation_rows()])[0, 1] > 0.95


def test_only_telling_pairs_and_common_combinations_are_kept(tmp_path):
    dataset = prepared(tmp_path, CODES, frame=purchases())[2]
    columns, indices, labels = index_inputs(dataset), dataset.categories(), dataset.labels()[:, None]
    pairs = Pairs.that_tell(columns, indices, labels)
    assert [{columns[place].feature.column for place in pair} for pair in pairs.places] == [{"user", "item"}]
    found = pairs.indices(indices)[:, 0]
    assert (found > 0).mean() > 0.8 and np.unique(found[found > 0], return_counts=True)[1].min() >= LEAST_ROWS
    assert Pairs.that_tell(columns, indices, np.random.default_rng(0).normal(size=labels.shape)) is None


@pytest.mark.parametrize("name", ["sparse", "trees"])
def test_a_pair_of_codes_is_learned_and_its_layers_agree(tmp_path, name):
    layer = {"space": {"family": name, "max_teraflops": 1e-3}}
    _, config, dataset = prepared(tmp_path, CODES, layer, frame=purchases())
    family, rows = FAMILIES[name](config, dataset, 0), dataset.validation_rows()
    [weights], units = family.fit(dataset.splits())
    assert np.corrcoef(units[:, 0], dataset.labels()[rows])[0, 1] > 0.85
    inputs = {key: each[rows] for key, each in mapped_rows(dataset, "robust")[0].items()}
    expected = family.label.output_layer(tf.constant(units, tf.float32))
    np.testing.assert_allclose(family.network(weights, "network")(inputs), expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sparse", "trees"])
def test_pairs_convert_to_every_format(tmp_path, name):
    formats = ["keras", "litert", "onnx"]
    layer = {"space": {"family": name, "max_teraflops": 1e-3}, "export": {"formats": formats}}
    folder = exported(tmp_path, CODES, layer, frame=purchases())
    assert "pairs/" in (folder / "weights.txt").read_text()
    assert hpsearch.load(folder).info["formats"] == formats
