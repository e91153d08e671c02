"""Only text that a spreadsheet would run is guarded."""

import csv

import pytest

from tests.data.tables import write_csv


def written(tmp_path, cell):
    write_csv({"a": [cell], "b": [1]}, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        return next(csv.DictReader(file))["a"]


@pytest.mark.parametrize(
    "cell",
    ["+", "-", "=", "@", "++", "--", "+/-", "=>", "-5%", "-1,5", "-$1,000.50", " -1", "\tword", -1e999],
)
def test_what_holds_no_formula_is_written_as_it_is(tmp_path, cell):
    assert written(tmp_path, cell) == str(cell)


@pytest.mark.parametrize("cell", ["=1", "--1", "+ve", "-1-1", '=""', "+-A1", "\n=A1", "-1%+A1", "+ (A1)"])
def test_a_sign_with_something_to_evaluate_is_guarded(tmp_path, cell):
    assert written(tmp_path, cell) == f"'{cell}"
