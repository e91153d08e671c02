from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from hpsearch.base.errors import InputError
from hpsearch.tabular.data.cells.dates import DATE_LIKE, Dates, seconds_from_numbers
from hpsearch.tabular.data.cells.numbers import parse_numbers
from tests.data.tables import csv_text, feature, load, with_label, write


def seconds(*fields):
    return datetime(*fields, tzinfo=UTC).timestamp()


def test_numbers():
    with_point = {
        " 1.5 ": 1.5,
        "1,234.5": 1234.5,
        "12,34,567": 1234567,
        "1 234": 1234,
        "\u22122": -2,
        "($3.50)": -3.5,
        "-$3": -3,
        "3-": -3,
        "12.5%": 0.125,
        "4 EUR": 4,
        "\uff11\uff12": 12,
        '="12"': 12,
        "1e3": 1000,
    }
    refused = dict.fromkeys(
        ["1,5", "1,23,4", "0,123", "1.2.3", "12 kg", "(3", "--3", "$", "1-2", "0x10", "1_0"]
    )
    with_comma = {"1,5": 1.5, "1.234,5": 1234.5, "1.234": 1234, "-,5": -0.5, "1,5E-2": 0.015, "1.5": None}
    for mark, cases in ((".", with_point | refused), (",", with_comma)):
        assert dict(zip(cases, parse_numbers(pl.Series(list(cases)), mark), strict=True)) == cases


def test_dates():
    day, time = seconds(2022, 5, 17), seconds(2022, 5, 17, 19, 15)
    days = ["2022-05-17", "2022/5/17", "20220517", "17/05/2022", "17.5.2022", "17-May-22", "17May2022"]
    days += ["May 17, 2022", "Tuesday, 17th of May 2022", "2022年5月17日", "2022-05-17 12:00 AM"]
    times = [
        "2022-05-17T19:15:00.250Z",
        "2022-05-17 21:15:00+02:00",
        "2022-05-17 14:15 -0500",
        "20220517T191500Z",
    ]
    times += ["17/5/22 7:15 pm", "Tue May 17 19:15:00 2022", "2022-05-17 19:15:00 UTC", "17MAY2022:19:15:00"]
    cases = dict.fromkeys(days, day) | dict.fromkeys(times, time)
    cases |= {"2022-05": seconds(2022, 5, 1), "Sept 2022": seconds(2022, 9, 1), "12:30 PM": 45000}
    assert pl.Series(list(cases)).str.contains(DATE_LIKE).all()
    cases |= dict.fromkeys(["2022-02-30", "2022-05-17 25:00", "1.2.10", "10-12", "May", "17/05/2022 noon"])
    assert dict(zip(cases, Dates.parse(pl.Series(list(cases))).readings["dmy"], strict=True)) == cases


def test_dates_as_numbers():
    day = seconds(2022, 5, 17)
    numbers = pl.Series([20220517, day, day * 1e3, day * 1e9, 44698, 2022, 7, 20221301], dtype=pl.Float64)
    assert seconds_from_numbers(numbers).to_list() == [day] * 5 + [seconds(2022, 1, 1), None, None]


@pytest.mark.parametrize("row", [0, 17, 2999])
def test_a_cell_that_is_not_a_number_is_reported_with_its_file_and_row(tmp_path, row):
    cells = [f"{at}.5" for at in range(3000)]
    cells[row] = "12 kg"
    with pytest.raises(InputError, match=rf'table.csv: row {row + 4}: "12 kg" in "mass" is not a number'):
        load(tmp_path, "Title\n\n" + csv_text(with_label(mass=cells)))


def test_rows_keep_their_numbers_after_others_are_left_out(tmp_path):
    columns = with_label(mass=[*range(100, 129), "heavy"])
    columns["y"][3] = None
    with pytest.raises(InputError, match="row 32"):
        load(tmp_path, csv_text(columns).replace("\n", "\n\n", 1))


def test_more_spellings_of_missing(tmp_path):
    columns = with_label(
        mass=[1.5, "unknown", "-999.0", 2.5, 7] * 4, town=["a", "unknown", "NA", "?", "b"] * 4
    )
    table = load(tmp_path, columns, missing=["unknown", -999])
    np.testing.assert_equal(table.columns["mass"][:5], [1.5, np.nan, np.nan, 2.5, 7])
    assert table.columns["town"].to_objects()[:5].tolist() == ["a", "", "NA", "", "b"]


def test_a_number_too_large_for_the_model_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"row 13.*32 bits"):
        load(tmp_path, with_label(mass=[1.5, *range(6, 16), "1e60"]))


def test_an_ambiguous_mark_is_refused_until_something_settles_it(tmp_path):
    columns = {"a": [f"{at}.250" for at in range(1, 13)], "y": range(100, 112)}
    text = csv_text(columns, delimiter=";")
    with pytest.raises(InputError, match=r'row 2: "1.250" in "a" is ambiguous.*data.decimal'):
        load(tmp_path, text)
    assert load(tmp_path, text, decimal=",").columns["a"][0] == 1250
    assert load(tmp_path, text, decimal=".").columns["a"][0] == 1.25
    assert load(tmp_path, csv_text(columns | {"b": ["0,5"] * 12}, delimiter=";")).columns["a"][0] == 1250
    assert load(tmp_path, columns).columns["a"][0] == 1.25
    with pytest.raises(InputError, match="ambiguous"):
        load(tmp_path, columns | {"a": [f"{at},250" for at in range(1, 13)]})


def test_day_and_month_are_never_swapped_silently(tmp_path):
    dates = [f"{at:02}/02/2024" for at in range(1, 13)]
    with pytest.raises(InputError, match=r'row 2: "01/02/2024" in "on" is ambiguous.*data.date_order'):
        load(tmp_path, with_label(on=dates))
    assert load(tmp_path, with_label(on=dates), date_order="mdy").columns["on"][0] == seconds(2024, 1, 2)

    settled = load(tmp_path, with_label(on=[*dates, "13/02/2024"]))
    assert settled.columns["on"][0] == seconds(2024, 2, 1)
    assert feature(settled, "on").date_order == "dmy"
    assert "day first" in settled.notes[0]

    by_neighbour = load(tmp_path, with_label(on=dates, until=["02/28/2024"] * 12))
    assert by_neighbour.columns["on"][0] == seconds(2024, 1, 2)
    by_other_file = load(
        tmp_path, with_label(on=dates), test=write(tmp_path, with_label(on=["13/02/2024"]), "t.csv")
    )
    assert by_other_file.columns["on"][0] == seconds(2024, 2, 1)

    with pytest.raises(InputError, match=r'row 16: "02/14/2024" in "on" is not a date, with the day first'):
        load(tmp_path, with_label(on=[*dates, "13/02/2024", "14/02/2024", "02/14/2024"]))
