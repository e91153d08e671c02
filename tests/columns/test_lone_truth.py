"""`yes` beside `none` is two answers. Beside `no` as well, `none` is a gap."""

import pytest

from hpsearch.config.loading import load_settings
from hpsearch.models.table_reading import read_table
from hpsearch.search.opening import open_study
from hpsearch.tabular.data.summary import summarize
from tests.data.tables import feature, load, read_examples, with_label, write


@pytest.mark.parametrize(
    ("cells", "kind", "categories", "missing"),
    [
        (["yes", "none"], "one_hot", {"yes", "none"}, 0),
        (["No", "-"], "one_hot", {"No", "-"}, 0),
        (["true", "NA", None], "one_hot", {"true", "NA", ""}, 1 / 3),
        (["yes", None], "ordinal", {"false", "true"}, 1 / 2),
        (["yes", "no", "none"], "ordinal", {"false", "true"}, 1 / 3),
    ],
)
def test_a_word_is_a_gap_only_beside_both_truths(tmp_path, cells, kind, categories, missing):
    table = load(tmp_path, with_label(phone=cells * 30), folds=2)
    assert (feature(table, "phone").kind, set(feature(table, "phone").vocabulary)) == (kind, categories)
    assert next(each for each in summarize(table) if each.name == "phone").missing == pytest.approx(missing)
    encoding = table.encode(tmp_path, ["robust"]).encoding
    for cell in cells:
        new = write(tmp_path, {"x": [0], "phone": [cell]}, "new.csv")
        assert not read_examples(new, encoding, labelled=False).warnings


@pytest.mark.parametrize(
    ("cells", "classes", "rows"),
    [
        (["Yes", "none"], ("none", "Yes"), 40),
        (["no", "NA"], ("no", "NA"), 40),
        (["yes", "YES", "yes", "none"], ("none", "yes"), 80),
        (["yes", "no", "none"], ("no", "yes"), 40),
    ],
)
def test_so_it_is_in_a_label_whose_true_class_stays_the_positive_one(tmp_path, cells, classes, rows):
    table = load(tmp_path, with_label(y=cells * 20))
    assert (table.task, table.label.classes, len(table.labels)) == ("binary", classes, rows)


RELEASED = {
    "inferred": {
        "data": "40 rows, 66f46d9f0eff",
        "label": "y (regression)",
        "split": "b330af0236b3",
        "columns": "2 columns, bd2a70c5e7ae",
    },
    "declared": {
        "data": "40 rows, 61f227312871",
        "label": "y (regression)",
        "split": "b330af0236b3",
        "columns": "1 columns, 072dd88fbd32",
    },
}
"""The fingerprints of the release, which read `none` as a gap."""


@pytest.mark.parametrize("features", RELEASED)
def test_a_stored_study_keeps_its_reading(tmp_path, features):
    notes = [f"Order {at} came late and the box was wet" for at in range(40)]
    columns = {"phone": ["yes", "none"] * 20, "note": notes, "y": [at * 1.5 for at in range(40)]}
    declared = {"one_hot": ["phone"]} if features == "declared" else {"rest": "infer"}
    data = {"train": str(write(tmp_path, columns)), "label": "y", "features": declared}
    settings = load_settings([{"data": data, "objective": "rmse", "output": str(tmp_path)}])[0]
    assert set(feature(read_table(settings, True), "phone").vocabulary) == {"yes", "none"}
    with open_study(settings, RELEASED[features]):
        table = read_table(settings, True)
    assert table.fingerprint == RELEASED[features]
    assert 'as this study began: "phone"' in table.notes[-1]
