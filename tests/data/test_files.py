"""Layouts, overrides, and files that cannot be read."""

import bz2
import gzip
import io
import lzma
import os
import pickle

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from hpsearch.base.errors import InputError
from hpsearch.tabular.data.readers.part import MAX_COLUMNS, ReadRequest
from hpsearch.tabular.data.readers.sources import read_source
from hpsearch.tabular.data.table import load_table
from hpsearch.tabular.settings.data import DataSettings, ReadOptions
from tests.data.tables import csv_text, load, with_label, write


def read(folder, content, names=("y",), **options):
    (part,) = read_source((str(write(folder, content)),), ReadRequest(ReadOptions(**options), names=names))
    return part


def cells(part):
    return {name: [cell or "" for cell in column.cast(pl.String)] for name, column in part.columns.items()}


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\na;y\n1;2\n3;4\n",
        "# saved by a logger\na,y\n1,2\n# paused\n3,4\n",
        "a   y\n 1  2\n 3\t4\n",
        '"a","y"\n"1",1,2\n"2",3,4\n',
        "a,y\nkg,m\n1,2\n3,4\n",
        "y,group\na,y\n1,2\n3,4\n",
        "a,y\n1,2,\n3,4,\n",
        "a,y,\n1,2\n3,4\n",
        '"a", "y"\n "1", "2"\n "3", "4"\n\x1a',
        ",a,y\n0,1,2\n1,3,4\n",
    ],
)
@pytest.mark.parametrize("names", [("y",), ("a", "y")])
def test_layouts(tmp_path, text, names):
    assert cells(read(tmp_path, text, names)) == {"a": ["1", "3"], "y": ["2", "4"]}


def test_footers_are_left_out_and_said_to_be(tmp_path):
    part = read(tmp_path, "a,b,y\nu,1,2\nv,3,4\nTotal,4,6\nSource: our own\n")
    assert cells(part)["a"] == ["u", "v"]
    assert "2 rows of totals or remarks at the end, from row 4" in part.notes[0]
    assert len(read(tmp_path, "a,b,y\nTotal,1,2\nShell,3,4\nTotal,4,6\n")) == 3


def test_what_is_pasted_around_a_table_is_not_a_row(tmp_path):
    assert len(read(tmp_path, "```csv\na,b,y\n,(kg),(kg)\nu,1,2\nv,3,4\n```\n")) == 2


def test_a_short_row_is_pointed_out(tmp_path):
    part = read(tmp_path, 'y,a,b\n1,"u,v",2\n3,4\n5,w,\n')
    assert cells(part)["b"] == ["2", "", ""]
    assert "1 row ended early, first row 3" in part.notes[0]
    assert not read(tmp_path, 'y,a,b\n1,"u,v",2\n\n5,w,\n').notes


def test_quotes_within_a_cell_are_text(tmp_path):
    assert cells(read(tmp_path, 'a,y\n5" nail,1\n6" nail,2\n"two\nlines",3\n'))["a"] == [
        '5" nail',
        '6" nail',
        "two\nlines",
    ]


def test_a_file_with_no_header(tmp_path):
    assert cells(read(tmp_path, "u,1\nv,2\n", ("column_2",))) == {
        "column_1": ["u", "v"],
        "column_2": ["1", "2"],
    }
    assert len(read(tmp_path, "u,p\nv,q\n", header=False)) == 2
    assert list(read(tmp_path, "n,2020,2021,2022,2023\nu,5,1,7,2\nv,3,3,9,1\n", ()).columns)[1] == "2020"
    with pytest.raises(InputError, match="no header, so its columns are column_1 to column_2"):
        load(tmp_path, "u,1\nv,2\n")


def test_a_label_named_like_its_class(tmp_path):
    assert cells(read(tmp_path, "text,spam\nhi,ham\nwin,spam\n", ("spam",)))["spam"] == ["ham", "spam"]


def test_every_guess_can_be_overridden(tmp_path):
    assert cells(read(tmp_path, "a~y\n1~2\n", separator="~")) == {"a": ["1"], "y": ["2"]}
    assert list(read(tmp_path, "a,y\np,q\n1,2\n", header=2).columns) == ["p", "q"]
    assert cells(read(tmp_path, "a,y\nŁódź,2\n".encode("cp1250"), encoding="cp1250"))["a"] == ["Łódź"]
    assert list(read(tmp_path, '{"a",y\n1,2\n', format="csv").columns) == ['{"a"', "y"]


def test_windows_text_late_in_a_large_file(tmp_path):
    part = read(tmp_path, b"a,y\n" + b"some plain words,1.5\n" * 60_000 + b"caf\xe9,2\n")
    assert part.columns["a"][-1] == "café"
    assert "Windows-1252" in part.notes[0]
    assert cells(read(tmp_path, "a,y\nüö,1\n".encode() + b"\xe9,2\n"))["a"] == ["üö", "é"]


def workbook(**sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return content.getvalue()


def test_workbooks(tmp_path):
    content = workbook(first=[["a", "y"], [1e-12, 1e-13], ["?", 2]], second=[["b", "y"], ["007", 3]])
    part = read(tmp_path, content)
    assert (float(part.columns["a"][0]), part.columns["y"][0]) == (1e-12, 1e-13)
    assert 'read the sheet "first"' in part.notes[0]
    assert cells(read(tmp_path, content, sheet="Second"))["b"] == ["007"]
    with pytest.raises(InputError, match='Did you mean "second"'):
        read(tmp_path, content, sheet="secnod")


def test_nested_json(tmp_path):
    lines = (f'{{"y": {at}.5, "car": {{"doors": {at % 3}}}, "tags": [1]}}' for at in range(12))
    table = load(tmp_path, "\n".join(lines))
    assert list(table.columns) == ["car.doors"]
    assert table.left_out["tags"].reason == "lists or binary data"


def test_any_column_name(tmp_path):
    names = ["^a.*$", "*", "Age", "age", "名前", "a b", "a_b", "1st", "[bold]"]
    values = np.random.default_rng(0).integers(50, size=(len(names), 12))
    table = load(tmp_path, with_label(**dict(zip(names, values, strict=True))), features={"numeric": names})
    assert [table.columns[name].tolist() for name in names] == values.tolist()


def test_repeated_names(tmp_path):
    assert list(read(tmp_path, "a,a,a_2,y\n1,2,3,4\n").columns) == ["a", "a_3", "a_2", "y"]
    with pytest.raises(InputError, match='two columns named "y"'):
        load(tmp_path, "a,y,y\n1,2,3\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"a,y\n", "has no rows"),
        (b"a,y\n1,2\n3,4\n5,6,7\n", "row 4 has 3 cells"),
        (b'a,y\n1,2\n"3,4\n5,6\n', "line 3 opens a quote"),
        (b'a,y\n"1,2\n3,4\n"5,6\n', "line 2 opens a quote"),
        (bytes(range(256)) * 4, "binary data"),
        (gzip.compress(b"a,y\n1,2\n" * 99)[:-12], "damaged"),
        (b"PAR1\0\0\0", "as Parquet"),
        (b"PK\x03\x04...", "as a workbook"),
        (b'{"y": 1}\n{"y": \n', "line 2"),
        (b'{"y": 1}\n3\n', "row 2 is not a JSON object"),
        (b'{"y":' + b"[" * 100_000, "deeply nested"),
        (b"y" + b",1" * MAX_COLUMNS, "limit of 10,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_cannot_be_read(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"table.csv.*{cause}"):
        load(tmp_path, content)


def test_finding_files(tmp_path):
    folder = tmp_path / "trips [2024]"
    folder.mkdir()
    for shard in (10, 2):
        write(folder, {"x": range(6), "y": [shard + at / 8 for at in range(6)]}, f"part-{shard}.csv")
    for source in (folder, folder / "part-*.csv", [folder / "part-2.csv", folder / "*"]):
        assert load_table(DataSettings(train=source, label="y")).labels[::6].tolist() == [2, 10]
    with pytest.raises(InputError, match=r'data.train: .*no such file. Did you mean "part-2.csv"'):
        load_table(DataSettings(train=folder / "prat-2.csv", label="y"))
    with pytest.raises(InputError, match=r"data.test: part-2.csv is also in data.train"):
        load_table(DataSettings(train=folder / "*", test=folder / "part-2.csv", label="y"))


def test_a_file_that_lacks_a_column(tmp_path):
    columns = with_label(mass=range(5, 25), name=[f"n{at}" for at in range(20)])

    def without(name):
        return write(tmp_path, csv_text({key: columns[key] for key in columns if key != name}), "other.csv")

    assert load(tmp_path, columns, validation=without("name")).row_counts["validation"] == 20
    with pytest.raises(InputError, match=r'other.csv: the column "mass" is missing'):
        load(tmp_path, columns, validation=without("mass"))
    with pytest.raises(
        InputError, match=r'other.csv: the label "y" is missing. Its columns are: x, mass, name'
    ):
        load(tmp_path, columns, validation=without("y"))


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("a,b,y\nu,1,2\nv,3,4\nTotal,39.5,390.1\n", 'from row 4: "Total"'),
        ("a,y\nu,1\na,y\nv,3\n", "1 repeat of the header, first at row 3"),
        ("v,,\nu,1,2\nu,3,4\n", "1 row above the table, from row 1"),
    ],
)
def test_a_row_that_is_left_out_is_named(tmp_path, text, note):
    assert note in read(tmp_path, text).notes[-1]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_a_pipe_can_be_read_again(tmp_path, pack):
    text = csv_text(with_label(mass=range(5, 25)))
    outlet, inlet = os.pipe()
    os.write(inlet, pack(text.encode()))
    os.close(inlet)
    settings = DataSettings(train=f"/dev/fd/{outlet}", label="y")
    first, again = load_table(settings), load_table(settings.model_copy(update={"folds": 3}))
    os.close(outlet)
    assert first.fingerprint["data"] == again.fingerprint["data"] == load(tmp_path, text).fingerprint["data"]
    assert b"mass" not in pickle.dumps(settings)


@pytest.mark.parametrize("source", ["{}", "{}/**/*", "file://{}", "file://{}/**/*"])
def test_what_spark_and_dask_leave_beside_parquet_files(tmp_path, source):
    folder = tmp_path / "_trips"
    (folder / "_temporary").mkdir(parents=True)
    for name in ("part-0.parquet", "_temporary/part-1.parquet"):
        pl.DataFrame(with_label(mass=range(5, 25))).write_parquet(folder / name)
    for name in ("_metadata", "_common_metadata", "_committed_1", "_log.json", ".part-0.parquet.crc"):
        write(folder, '{"added": []}', name)
    assert len(load_table(DataSettings(train=source.format(folder), label="y")).labels) == 20


def test_among_text_files_only_markers_are_skipped(tmp_path):
    for name in ("_2023.csv", "2024.csv"):
        write(tmp_path, with_label(mass=range(5, 25)), name)
    write(tmp_path, '{"added": []}', "_committed_1")
    assert len(load_table(DataSettings(train=tmp_path, label="y")).labels) == 40


@pytest.mark.parametrize("town", ["é", "€5", "„Gruß“ é", "São Paulo"])
@pytest.mark.parametrize(
    "codec", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_the_encoding_of_a_short_file(tmp_path, codec, town):
    assert cells(read(tmp_path, f"y,a\n1,{town}".encode(codec))) == {"y": ["1"], "a": [town]}


@pytest.mark.parametrize("codec", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["имя", "名前"])
def test_utf16_that_starts_in_another_alphabet(tmp_path, codec, name):
    assert cells(read(tmp_path, f"{name},y\r\n東京,1\r\n".encode(codec))) == {name: ["東京"], "y": ["1"]}
