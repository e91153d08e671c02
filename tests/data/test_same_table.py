"""One table, however it was saved, gives the same arrays."""

import csv
import gzip
import io
import json
import sqlite3
from contextlib import closing
from datetime import datetime

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from hpsearch.tabular.data.table import load_table
from hpsearch.tabular.data.transform import encode_inputs
from hpsearch.tabular.settings.data import DataSettings
from tests.data.tables import arrays, csv_text, read_examples, trips, write

TRIPS = trips()

NUMBERS = {
    "plain": str,
    "decimal comma": lambda number: str(number).replace(".", ","),
    "thousands commas": "{:,}".format,
    "thousands points": lambda number: f"{number:,}".translate(str.maketrans(",.", ".,")),
    "thousands spaces": lambda number: f"{number:,}".translate(str.maketrans(",.", "\xa0,")),
    "swiss": lambda number: f"{number:,}".replace(",", "'"),
    "accounts": lambda number: f"${number:,}" if number >= 0 else f"(${-number:,})",
    "exponent": "{:.8E}".format,
}
DATES = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%SZ",
    "%d/%m/%Y %H:%M",
    "%m/%d/%Y %I:%M:%S %p",
    "%d.%m.%y %H:%M",
]
DATES += ["%b %d, %Y %H:%M", "%a, %d %b %Y %H:%M:%S +0000"]

forms = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "numbers": st.sampled_from(list(NUMBERS)),
        "dates": st.sampled_from(DATES),
        "booleans": st.sampled_from([("False", "True"), ("no", "yes"), ("N", "Y"), ("0", "1"), ("f", "t")]),
        "missing": st.sampled_from(["", "NA", "NaN", "null", "?", "#N/A", "None", "-"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
        "line_end": st.sampled_from(["\n", "\r\n", "\r"]),
        "above": st.sampled_from(
            [[], [["Trips, by town"], []], [["Exported", "2024-01-31"]], [["Trip", "", "Who"]]]
        ),
        "case": st.sampled_from([str, str.upper, str.title]),
        "pad": st.sampled_from(["{}", " {}", "{} "]),
        "blank": st.sampled_from([None, [], [""] * 8]),
        "trailing": st.integers(0, 2),
        "index": st.sampled_from([None, "", "Unnamed: 0"]),
        "quoting": st.sampled_from([0, 1]),
        "gzip": st.booleans(),
        "orders": st.lists(st.permutations(list(TRIPS)), min_size=1, max_size=2),
    }
)


def spelled(value, name, form):
    if value is None:
        return "" if name == "town" else form["missing"]
    if isinstance(value, bool):
        return form["booleans"][value]
    if isinstance(value, datetime):
        return value.strftime(form["dates"])
    return value if isinstance(value, str) else NUMBERS[form["numbers"]](value)


def saved(rows, order, form):
    index = [] if form["index"] is None else [form["index"]]
    lines = [index + [form["case"](name) for name in order]]
    for row in rows:
        cells = [form["pad"].format(spelled(TRIPS[name][row], name, form)) for name in order]
        lines.append([str(row)] * len(index) + cells)
    lines = [line + [""] * form["trailing"] for line in lines]
    if form["blank"] is not None:
        lines[5:5] = [form["blank"]]
        lines.append(form["blank"])
    dialect = {"delimiter": form["separator"], "lineterminator": form["line_end"], "quoting": form["quoting"]}
    text = "".join(row_text(line, dialect) for line in form["above"] + lines)
    return gzip.compress(text.encode(form["encoding"])) if form["gzip"] else text.encode(form["encoding"])


def row_text(cells, dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerow(cells)
    return text.getvalue()


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    table = load_table(DataSettings(train=write(folder, TRIPS), label="fare"))
    assert {feature.column: feature.kind for feature in table.features} == {
        "miles": "numeric",
        "price": "numeric",
        "riders": "numeric",
        "town": "one_hot",
        "zone": "one_hot",
        "member": "ordinal",
        "start": "datetime",
    }
    return table, arrays(table, folder), table.encode(folder, ["robust"]).encoding


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(form=forms)
def test_any_form_of_text_file(tmp_path_factory, reference, form):
    folder = tmp_path_factory.mktemp("form")
    size = len(TRIPS["fare"]) // len(form["orders"])
    for shard, order in enumerate(form["orders"]):
        write(folder, saved(range(shard * size, (shard + 1) * size), order, form), f"trips-{shard}.txt")
    table = load_table(DataSettings(train=folder / "trips-*.txt", label="fare"))
    assert arrays(table, folder / "arrays") == reference[1]


def as_parquet(folder):
    pl.DataFrame(TRIPS).write_parquet(folder / "t.parquet")
    return folder / "t.parquet"


def as_json_lines(folder):
    records = (
        {key: cell for key, cell in row.items() if cell is not None} for row in pl.DataFrame(TRIPS).to_dicts()
    )
    return write(folder, "\n".join(json.dumps(record, default=str) for record in records), "t.jsonl")


def as_json_array(folder):
    return write(folder, json.dumps(pl.DataFrame(TRIPS).to_dicts(), default=str, indent=2), "t.json")


def as_workbook(folder):
    with xlsxwriter.Workbook(folder / "t.xlsx", {"default_date_format": "d/m/yy"}) as book:
        book.add_worksheet("Read me").write(0, 0, "The trips are on the next sheet.")
        sheet = book.add_worksheet("Trips")
        sheet.write(0, 0, "Trips by town")
        for at, (name, cells) in enumerate(TRIPS.items(), 1):
            sheet.write_column(2, at, [name, *cells])
    return folder / "t.xlsx"


def as_query(folder):
    with closing(sqlite3.connect(folder / "t.db")) as database, database:
        database.execute(f"CREATE TABLE trips ({', '.join(TRIPS)})")
        rows = zip(*(TRIPS | {"start": list(map(str, TRIPS["start"]))}).values(), strict=True)
        database.executemany(f"INSERT INTO trips VALUES ({', '.join('?' * len(TRIPS))})", rows)
    return {"url": f"sqlite:///{folder}/t.db", "query": "SELECT * FROM trips WHERE ':a' LIKE '%a'"}


def as_pandas_csv(folder):
    pd.DataFrame(TRIPS).to_csv(folder / "t.csv")
    return folder / "t.csv"


def as_joined_files(folder):
    halves = ({name: cells[start : start + 30] for name, cells in TRIPS.items()} for start in (0, 30))
    return write(folder, "".join(map(csv_text, halves)))


def as_mixed_shards(folder):
    pl.DataFrame(TRIPS).head(30).write_parquet(folder / "t-2.parquet")
    write(folder, {name: cells[30:] for name, cells in TRIPS.items()}, "t-10.csv")
    return folder / "t-*"


def as_pandas(_):
    return pd.DataFrame(TRIPS)


def as_nullable_pandas(_):
    frame = pd.DataFrame(TRIPS).convert_dtypes().astype({"zone": "category"})
    return frame.assign(start=frame["start"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))


def as_polars(_):
    return pl.DataFrame(TRIPS).cast({"town": pl.Categorical, "riders": pl.UInt16, "miles": pl.Decimal(9, 2)})


@pytest.mark.parametrize("save", [each for name, each in list(globals().items()) if name.startswith("as_")])
def test_any_format_for_training_and_for_new_rows(tmp_path, reference, save):
    _, expected, encoding = reference
    source = save(tmp_path)
    assert arrays(load_table(DataSettings(train=source, label="fare")), tmp_path / "arrays") == expected

    examples = read_examples(source, encoding, labelled=True)
    numbers, categories = encode_inputs(examples.inputs, encoding, "robust")
    assert [numbers.tolist(), categories.tolist(), examples.labels.tolist()] == expected[:3]


def test_the_fingerprint_follows_the_content_and_not_the_file(tmp_path, reference):
    def fingerprint(source, **settings):
        return load_table(DataSettings(train=source, label="fare", **settings)).fingerprint

    def differing(other):
        return {key for key, value in reference[0].fingerprint.items() if other[key] != value}

    other = write(tmp_path, trips(seed=1), "other.csv")
    assert not differing(fingerprint(as_parquet(tmp_path)))
    assert not differing(fingerprint(as_parquet(tmp_path), test=other))
    assert differing(fingerprint(write(tmp_path, TRIPS | {"miles": [7.77, *TRIPS["miles"][1:]]}))) == {"data"}
    assert differing(fingerprint(as_parquet(tmp_path), seed=1)) == {"split"}
    assert "columns" in differing(fingerprint(as_parquet(tmp_path), drop="zone"))
