from datetime import UTC, datetime

import numpy as np
import pytest

from hpsearch.base.errors import InputError
from hpsearch.tabular.data.transform import encode_inputs
from hpsearch.tabular.settings.data import ReadOptions
from tests.data.tables import csv_text, load, read_examples, with_label, write, write_csv


def trained(folder, content, **settings):
    encoding = load(folder, content, **settings).encode(folder, ["robust"]).encoding

    def read(content, labelled=False, **options):
        return read_examples(write(folder, content, "new.csv"), encoding, labelled=labelled, **options)

    return encoding, read


def test_training_settles_what_one_row_leaves_open(tmp_path):
    columns = {
        "mass": ["1,5", "-999"] * 6,
        "on": [f"{day}/02/2024" for day in range(10, 22)],
        "y": range(50, 62),
    }
    _, read = trained(tmp_path, csv_text(columns, delimiter=";"), missing=-999)
    inputs = read("ON;Mass\n01/02/2024;1.250\n02/02/2024;-999\n").inputs
    np.testing.assert_equal(inputs["mass"], [1250, np.nan])
    assert inputs["on"][0] == datetime(2024, 2, 1, tzinfo=UTC).timestamp()

    other = read("on,mass\n02/13/2024,1.250\n")
    assert other.inputs["mass"][0] == 1.25
    assert "month first" in other.notes[0]


def test_what_training_does_not_settle_is_refused(tmp_path):
    _, read = trained(tmp_path, with_label(on=[f"2024-02-{day}" for day in range(10, 22)]))
    with pytest.raises(InputError, match="ambiguous"):
        read("x,on\n1,01/02/2024\n")
    assert len(read("x,on\n1,01/02/2024\n", options=ReadOptions(date_order="dmy"))) == 1
    with pytest.raises(InputError, match=r'new.csv: row 3: "soon" in "x" is not a number'):
        read("x,on\n1,2024-01-01\nsoon,2024-01-01\n")
    with pytest.raises(InputError, match='the column "on" is missing'):
        read("x\n1\n")


def test_categories_in_other_spellings(tmp_path):
    encoding, read = trained(
        tmp_path, with_label(zone=["01234", "01234", "90210"] * 9, member=["Y", "N", "N"] * 9)
    )
    usual = read("x,zone,member\n0,01234,Y\n0,90210,N\n0,77777,\n").inputs
    other = read("x,zone,member\n0,1234,1\n0,90210.0,FALSE\n0,new,NA\n").inputs
    for expected, found in zip(
        *(encode_inputs(each, encoding, "robust") for each in (usual, other)), strict=True
    ):
        np.testing.assert_equal(found, expected)
    assert encode_inputs(usual, encoding, "robust")[1].ravel().tolist() == [1, 2, 0]
    assert "rare or unseen" in read("x,zone,member\n0,5,Y\n").warnings[0]


def test_one_example_for_each_row(tmp_path):
    _, read = trained(tmp_path, with_label(mass=range(5, 25)))
    np.testing.assert_equal(read("x,mass\n1,2\n,\n\n3,4\n").inputs["x"], [1, np.nan, 3])
    np.testing.assert_equal(read("x,mass,y\n1,2,\n,,\n,,7\n").inputs["x"], [1, np.nan])
    assert len(read("x,mass\n")) == 0


@pytest.mark.parametrize("cells", [["New York", "Los Angeles", "a;b"], ["New York"], ["Smith, J"]])
def test_a_file_of_one_column(tmp_path, cells):
    _, read = trained(tmp_path, with_label(town=["a", "b"] * 6), drop="x")
    assert read({"town": cells}).inputs["town"].tolist() == cells


def test_files_with_no_header(tmp_path):
    _, read = trained(
        tmp_path, "".join(f"{at}.5,{at * 3},{'uv'[at % 2]}\n" for at in range(12)), label="column_1"
    )
    for content in ("9.5,7,u\n", "7,u\n", "column_3,column_2\nu,7\n"):
        assert {name: list(cells) for name, cells in read(content).inputs.items()} == {
            "column_2": [7],
            "column_3": ["u"],
        }
    assert np.isnan(read("9.5,,u\n").inputs["column_2"][0])
    assert read("9.5,7,\n").inputs["column_3"].tolist() == [""]
    with pytest.raises(InputError, match="no header and 4 columns"):
        read("1,2,3,4\n")


def test_labelled_rows(tmp_path):
    _, read = trained(tmp_path, with_label(y=["yes", "no"] * 6, w=range(1, 13)), weight="w")
    examples = read("x,y,w\n1,TRUE,2\n2,,3\n3,0,4\n4,maybe,5\n", labelled=True)
    assert (examples.labels.tolist(), examples.weights.tolist()) == ([1, 0, -1], [2, 4, 5])
    assert "1 row with no label" in examples.notes[0]
    assert read("x,y\n1,no\n", labelled=True).weights is None


def test_written_text_is_never_a_formula(tmp_path):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "x\r=1", "-1.5", "<=50K", None]
    write_csv({"=name": texts, "p": np.float32([-0.1, np.nan] * 5)}, tmp_path / "new" / "out.csv")
    assert (tmp_path / "new" / "out.csv").read_bytes().decode() == (
        "'=name,p\n'=1+1,-0.1\n'+A1,\n'-2+3,-0.1\n'@SUM(A1),\n'\t=1,-0.1\n"
        '\' =1,\n"x\n=1",-0.1\n-1.5,\n<=50K,-0.1\n,\n'
    )


def test_a_failed_write_leaves_the_old_file(tmp_path, capsys):
    old = write(tmp_path, "old")
    with pytest.raises(ValueError, match="zip"):
        write_csv({"a": [1, 2], "b": [1]}, old)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(InputError, match="cannot be written"):
        write_csv({"a": [1]}, tmp_path)
    write_csv({"a": [1]}, None)
    assert capsys.readouterr().out == "a\n1\n"


BRANDS = with_label(brand=["Shell", "Total", "Esso"] * 4, mass=range(5, 17))


@pytest.mark.parametrize(
    "rows",
    [
        "Shell,1,2\nTotal,39.5,390.1\n",
        "Shell,1,2\nSum,1,2\n",
        "Shell,1,2\nGulf Oil,,\n",
        "Shell,1,2\n#1 Fuel,3\nEsso,1,2\n",
        "Shell,1,2,\n#1 Fuel,3,4,\nEsso,1,2,\n#2 Fuel,3\n",
    ],
)
def test_a_row_that_could_be_data_is_predicted(tmp_path, rows):
    _, read = trained(tmp_path, BRANDS)
    brands = [row.partition(",")[0] for row in rows.splitlines()]
    assert read(f"brand,x,mass\n{rows}").inputs["brand"].tolist() == brands


def test_a_first_row_of_words_is_predicted_if_the_model_takes_words(tmp_path):
    _, read = trained(tmp_path, with_label(zone=["01", "n"] * 6, lane=["02", "w"] * 6), drop="x")
    assert read("zone,lane\nnorth,west\n01,02\n01,02\n01,02\n").inputs["zone"][0] == "north"


def test_a_first_row_with_gaps_is_predicted_in_a_file_with_no_header(tmp_path):
    rows = "".join(f"{'uv'[at % 2]},{at}.5,{at * 3},{at * 7}.25\n" for at in range(12))
    _, read = trained(tmp_path, rows, label="column_4")
    assert read("v,,\nu,1,2\nu,3,4\n").inputs["column_1"].tolist() == ["v", "u", "u"]


def test_a_doubtful_last_row_is_named_whether_it_is_kept_or_not(tmp_path):
    _, read = trained(tmp_path, BRANDS)
    assert 'kept row 3, "Sum"' in read("brand,x,mass\nShell,1,2\nSum,1,2\n").notes[0]
    no_data = read("x,mass,brand\n1,2,Esso\n3,4,Esso\nTotal,6,\n")
    assert len(no_data) == 2 and 'from row 4: "Total"' in no_data.notes[0]


def test_a_known_category_is_scored_and_totals_are_not(tmp_path):
    _, read = trained(tmp_path, BRANDS)
    for last, count in (("Total", 2), ("Sum", 1)):
        assert len(read(f"brand,x,mass,y\nShell,1,2,3\n{last},1,2,3\n", labelled=True)) == count
