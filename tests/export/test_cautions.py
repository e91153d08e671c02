"""What is said beside the scores."""

import datetime
import json

import polars as pl
import pytest

from hpsearch.models.cautions import score_cautions
from hpsearch.models.presentation import ModelPresentation
from tests.cli.in_process import succeeding
from tests.export.exports import exported
from tests.small_tables import space_file, table


def dated(folder, **data):
    """Rows by day, whose last 60 are a test file with dearer prices."""
    rows = table().with_columns(
        day=pl.date_range(datetime.date(2020, 1, 1), datetime.date(2020, 10, 26), eager=True)
    )
    rows[240:].with_columns(pl.col("price") + 3000).write_csv(folder / "later.csv")
    return rows[:240], {
        "data": {"test": str(folder / "later.csv"), "features": {"datetime": ["day"]}, **data}
    }


def checked(folder, rows, layer):
    for name, each in (("a.json", space_file(folder, frame=rows)), ("b.json", layer)):
        (folder / name).write_text(json.dumps(each))
    return succeeding("check", folder / "a.json", folder / "b.json")[0]


def test_later_and_far_worse_test_rows_are_in_the_summary_and_the_report(tmp_path):
    rows, layer = dated(tmp_path)
    best = exported(tmp_path, layer, frame=rows)
    info = json.loads((best / "info.json").read_bytes())
    assert info["vocabularies"] == {"colour": 4, "shop": 6}
    assert info["later_test_rows"] == {"column": "day", "is_time": True, "validation_too": False}
    for text in (
        str(ModelPresentation().summary_rows(info, "")),
        (best.parent / "report.html").read_text("utf-8"),
    ):
        assert "is far worse than the validation one" in text and "all later than the training rows" in text


def test_check_names_the_vocabularies_and_only_test_rows_that_are_later(tmp_path):
    rows, layer = dated(tmp_path)
    text = checked(tmp_path, rows, layer)
    assert 'holds the values of "colour", "shop"' in text and "validation rows are not later" in text
    assert "So are the validation rows" in checked(tmp_path, *dated(tmp_path, split={"time": "day"}))
    assert "later" not in checked(tmp_path, *dated(tmp_path, test=0.2))


@pytest.mark.parametrize(
    ("direction", "validation", "test", "interval", "is_said"),
    [
        ("minimize", 1.0, 1.5, [1.3, 1.7], True),
        ("minimize", 1.0, 1.5, [0.9, 2.1], False),  # Few rows.
        ("minimize", 1.0, 1.1, [1.08, 1.12], False),
        ("minimize", 1.0, 0.5, [0.4, 0.6], False),
        ("maximize", 0.95, 0.9, [0.89, 0.91], True),
        ("maximize", 0.9, 0.95, [0.94, 0.96], False),
    ],
)
def test_far_worse_is_beyond_both_a_fifth_and_chance(direction, validation, test, interval, is_said):
    objective = {"name": "m", "direction": direction, "value": validation}
    info = {"objective": objective, "test": {"m": test}, "test_interval": {"m": interval}}
    assert bool(score_cautions(info)) == is_said
