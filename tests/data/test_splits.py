from datetime import date, timedelta

import numpy as np
import pytest

from hpsearch.base.errors import InputError
from hpsearch.tabular.data.dataset import ALWAYS_TRAINED
from hpsearch.tabular.data.splitting import TEST, TRAIN, VALIDATION, split_at_random, split_by_group
from tests.data.tables import feature, load, with_label, write


def test_a_random_split_is_seeded_and_stratified(tmp_path):
    columns = with_label(y=["a"] * 150 + ["b"] * 40 + ["c"] * 10)
    table = load(tmp_path, columns, test=0.1)
    assert table.row_counts == {"train": 140, "validation": 40, "test": 20}
    assert np.bincount(table.labels[table.roles == VALIDATION]).tolist() == [30, 8, 2]
    assert np.bincount(table.test.labels).tolist() == [15, 4, 1]
    assert (load(tmp_path, columns, test=0.1).roles == table.roles).all()
    assert (load(tmp_path, columns, test=0.1, seed=1).roles != table.roles).any()
    assert ((load(tmp_path, columns, test=0.1, validation=0.4).roles == TEST) == (table.roles == TEST)).all()


def test_rare_classes_are_trained_on_first_and_validated_on_next():
    strata = np.repeat([0, 1, 2, 3], [100, 1, 2, 3])
    roles = split_at_random(strata, {VALIDATION: 0.1, TEST: 0.1}, seed=0)
    assert [sorted(roles[strata == each]) for each in (1, 2, 3)] == [
        [TRAIN],
        [TRAIN, VALIDATION],
        [TRAIN, VALIDATION, TEST],
    ]


def test_a_class_with_one_row_is_pointed_out(tmp_path):
    assert (
        'too rare to split, with one row each: "c"' in load(tmp_path, with_label(y=[*"ab" * 9, "c"])).notes[0]
    )


def test_by_time(tmp_path):
    days = np.random.default_rng(0).permutation(np.repeat(np.arange(20), 5))
    cells = [date(2024, 1, 1) + timedelta(days=int(day)) for day in days]
    table = load(tmp_path, with_label(on=[*cells, None]), split={"time": "on"}, test=0.1)
    assert [set(days[table.roles == role]) for role in (VALIDATION, TEST)] == [{14, 15, 16, 17}, {18, 19}]
    assert "1 row with no time" in table.notes[0]
    with pytest.raises(InputError, match="at least 2 distinct times"):
        load(tmp_path, with_label(on=[7] * 20), split={"time": "on"})
    with pytest.raises(InputError, match='"soon" in "on" is not a date'):
        load(tmp_path, with_label(on=["soon", "later"] * 10), split={"time": "on"})


def test_by_group(tmp_path):
    patients = np.arange(200) % 20
    table = load(tmp_path, with_label(patient=patients), split={"group": "patient"}, test=0.1)
    assert all(len(set(table.roles[patients == patient])) == 1 for patient in range(20))
    assert table.row_counts == {"train": 140, "validation": 40, "test": 20}
    assert table.left_out["patient"].reason == "the group"


def test_a_dominant_group_is_trained_on():
    groups = np.repeat(np.arange(4), [90, 4, 3, 3])
    assert all(split_by_group(groups, {VALIDATION: 0.2}, seed)[0] == TRAIN for seed in range(8))


def test_stratified_folds(tmp_path):
    table = load(tmp_path, with_label(y=["a"] * 80 + ["b"] * 20 + ["c"]), folds=5)
    dataset = table.encode(tmp_path, ["robust"])
    assert dataset.fold_count == 5
    assert all(
        np.bincount(dataset.labels()[dataset.folds() == fold]).tolist() == [16, 4] for fold in range(5)
    )
    assert dataset.folds()[-1] == ALWAYS_TRAINED


def test_grouped_folds(tmp_path):
    patients = np.arange(120) % 12
    table = load(tmp_path, with_label(patient=patients), split={"group": "patient"}, folds=3, test=0.25)
    pooled = patients[table.roles != TEST]
    assert all(len(set(table.folds[pooled == patient])) == 1 for patient in set(pooled))
    assert np.bincount(table.folds).tolist() == [30, 30, 30]
    with pytest.raises(InputError, match="20 folds need at least 20 groups"):
        load(tmp_path, with_label(patient=patients), split={"group": "patient"}, folds=20)


def test_held_out_rows_leave_no_trace_in_the_encoding(tmp_path):
    columns = with_label(mass=[1.5, 2.5] * 10, town=["a", "b"] * 10)
    far = write(tmp_path, with_label(y=[900.5] * 20, mass=[500, None] * 10, town=["new"] * 20), "far.csv")
    near = write(tmp_path, columns, "near.csv")

    def encoding(**settings):
        return load(tmp_path, columns, **settings).encode(tmp_path, ["robust", "quantile"]).encoding

    assert encoding(validation=far) == encoding(validation=near) == encoding(validation=near, test=far)
    assert "new" in feature(encoding(validation=far, folds=2), "town").vocabulary


def test_a_test_class_that_no_other_row_has(tmp_path):
    table = load(
        tmp_path, with_label(y=["a", "b"] * 10), test=write(tmp_path, with_label(y=["b", "z"]), "t.csv")
    )
    assert (table.label.classes, table.test.labels.tolist()) == (("a", "b"), [1, -1])
