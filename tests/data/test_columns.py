"""Kinds, vocabularies, labels and warnings."""

from datetime import date, datetime, timedelta

import numpy as np
import pytest

from hpsearch.base.errors import InputError
from tests.data.tables import feature, load, with_label

ROWS = range(400)
DAY, WEEK, YEAR = 675, 4725, 246539


def test_inferred_kinds(tmp_path):
    kept = {
        "count": ("numeric", [at * 7 % 50 for at in ROWS]),
        "sparse": ("numeric", [1 if at % 9 == 0 else None for at in ROWS]),
        "large": ("numeric", [10**9 + at * at for at in ROWS]),
        "country": ("one_hot", ["NA", "None", "FR", "DE"] * 100),
        "zone": ("one_hot", ["01234", "90210"] * 200),
        "tract": ("one_hot", [17031081202 + at % 4 for at in ROWS]),
        "store_id": ("one_hot", [at % 5 for at in ROWS]),
        "children": ("one_hot", ["0", "1", "2", "3+"] * 100),
        "version": ("one_hot", ["1.2.10", "1.3.11"] * 200),
        "grade": ("one_hot", ["T", "N", "Y", "F"] * 100),
        "city": ("embedding", [f"city {at % 40}" for at in ROWS]),
        "member": ("ordinal", ["Yes", "no", "NA", "YES"] * 100),
        "day": ("datetime", [20240101 + at % 28 for at in ROWS]),
        "created_at": ("datetime", [1_700_000_000 + at * 9999 for at in ROWS]),
        "review": ("text", [f"we liked it very much, all {at} of us" for at in ROWS]),
    }
    left_out = {
        "row": ("a row number", [at + 1 for at in ROWS]),
        "orderId": ("an identifier", [at * 7919 % 10007 for at in ROWS]),
        "hash": ("an identifier", [f"x{at:x}" for at in ROWS]),
        "one": ("constant", [1.5] * 400),
        "same": ("constant", ["a"] * 400),
        "void": ("empty", ["NA", None] * 200),
    }
    table = load(tmp_path, with_label(**{name: cells for name, (_, cells) in (kept | left_out).items()}))
    kinds = {each.column: each.kind for each in table.features if each.column != "x"}
    assert kinds == {name: kind for name, (kind, _) in kept.items()}
    for name, (reason, _) in left_out.items():
        assert table.left_out[name].reason == reason
        assert f'"{name}"' in table.notes[-1]
    assert set(feature(table, "country").vocabulary) == {"NA", "None", "FR", "DE"}
    assert set(feature(table, "zone").vocabulary) == {"01234", "90210"}


def test_declared_kinds_hold(tmp_path):
    columns = with_label(
        size=["10", "9", "2.0", ""] * 5, zone=["01", "02"] * 10, one=[1] * 20, other=range(20)
    )
    table = load(tmp_path, columns, features={"ordinal": "SIZE", "numeric": ["zone", "one"]})
    assert [(each.column, each.kind) for each in table.features] == [
        ("one", "numeric"),
        ("size", "ordinal"),
        ("zone", "numeric"),
    ]
    size = feature(table, "size")
    assert (size.vocabulary, size.aliases, size.flags_missing) == (("2", "9", "10"), {"2.0": "2"}, True)
    assert "x" in load(tmp_path, columns, features={"numeric": "one", "rest": "infer"}).columns


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "Mas"}, r'data.label: .*no column "Mas". Did you mean "mass"'),
        ({"drop": "mas"}, r'data.drop: .*Did you mean "mass"'),
        ({"features": {"one_hot": "mas"}}, r'data.features.one_hot: .*Did you mean "mass"'),
        ({"features": {"numeric": "y"}}, "also in data.label"),
        ({"features": {"numeric": "x", "ordinal": "x"}}, "also in data.features.numeric"),
        ({"drop": ["x", "mass"]}, "no column left"),
        ({"weight": "x"}, r'row 3: the weight "x" is -0.13'),
        ({"task": "binary"}, "binary needs two classes"),
        ({"class_weight": "balanced"}, "read as a number"),
    ],
)
def test_settings_that_do_not_fit_the_table(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, with_label(mass=range(5, 25)), **settings)


def test_numbers_with_a_unit_are_pointed_out(tmp_path):
    assert "remove their unit" in load(tmp_path, with_label(mass=[f"{at}.5 kg" for at in range(20)])).notes[0]


def test_rare_categories_are_pooled(tmp_path):
    table = load(tmp_path, with_label(town=["a"] * 100 + ["b"] * 294 + list("uvwxyz")))
    assert feature(table, "town").vocabulary == ("b", "a")
    assert table.encode(tmp_path, ["robust"]).categories()[[0, 100, -1], 0].tolist() == [2, 1, 0]


def test_a_date_gets_the_cycles_that_it_goes_through(tmp_path):
    table = load(
        tmp_path,
        with_label(
            days=[date(2020, 1, 1) + timedelta(days=at) for at in ROWS],
            hours=[datetime(2020, 1, 1) + timedelta(hours=at) for at in ROWS],
            clock=[f"{at % 24}:30" for at in ROWS],
        ),
    )
    periods = {name: feature(table, name).periods for name in ("days", "hours", "clock")}
    assert periods == {"days": (WEEK, YEAR), "hours": (DAY, WEEK), "clock": (DAY,)}


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        ([0.5, 1.5, 2.5], "regression", ()),
        ([3, 5, 9], "regression", ()),
        ([1, 0], "binary", ("0", "1")),
        (["1.0", "0.0", "NA"], "binary", ("0", "1")),
        (["Yes", "No", "yes", "Yes", "NA"], "binary", ("No", "Yes")),
        (list(range(11)), "multiclass", tuple(map(str, range(11)))),
        (["inf", "1", "-"], "binary", ("1", "inf")),
        (["b", "None", "a"], "multiclass", ("None", "a", "b")),
        (["01", "02", "1"], "multiclass", ("01", "1", "02")),
    ],
)
def test_tasks_and_classes(tmp_path, labels, task, classes):
    table = load(tmp_path, with_label(y=labels * 10))
    assert (table.task, table.label.classes) == (task, classes)
    assert not classes or set(table.labels) == set(range(len(classes)))


def test_rows_with_no_label_are_left_out_and_counted(tmp_path):
    table = load(tmp_path, with_label(y=[1.5, None, 2.5, "NA", 4.5] * 4))
    assert table.labels.tolist() == [1.5, 2.5, 4.5] * 4
    assert "Left out 8 rows with no label" in table.notes[0]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"] * 20, 'one class only, "a"'),
        ([None] * 20, "empty in every row"),
        (["a"] * 19 + ["b"], 'too rare to split, with one row each: "b"'),
        (["a", "b"] * 4, "too few rows: 8"),
        ([f"c{at}" for at in range(1200)], "limit of 1,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_labels_that_cannot_be_learned(tmp_path, labels, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, with_label(y=labels))


def test_class_weights(tmp_path):
    def weights(setting):
        table = load(tmp_path, with_label(y=[False] * 40 + [True] * 10), class_weight=setting)
        return table.encode(tmp_path, ["robust"]).class_weights().tolist()

    assert weights("balanced") == [0.625, 2.5]
    assert weights({"true": 3}) == [1, 3]
    with pytest.raises(InputError, match='"Ture" is not a class'):
        weights({"Ture": 3})


@pytest.mark.parametrize("task", ["regression", "binary"])
def test_a_column_that_gives_the_label_away(tmp_path, task):
    cause, noise = np.random.default_rng(1).normal(size=(2, 400))
    truth = cause + noise
    labels = truth if task == "regression" else truth > 1
    table = load(
        tmp_path, with_label(y=labels, cause=cause, total=np.exp(truth), band=[f"b{v // 0.5}" for v in truth])
    )
    assert [note.split('"')[1] for note in table.notes if "gives the label away" in note] == ["total", "band"]
