import gzip
import io
import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import jsonschema
import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hpsearch.cli.tables.starter import _source
from hpsearch.config.documents import read_document
from hpsearch.config.schema import build_schema
from hpsearch.tabular.settings.sources import Query
from tests.cli.in_process import hpsearch
from tests.data.tables import csv_text, trips, with_label, write


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def checked(*arguments):
    status, out, err = hpsearch("check", *arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def test_init_then_check(tmp_path):
    write(tmp_path, trips(), "my trips.csv")
    assert hpsearch("init", "my trips.csv", "--label", "FARE", "-o", "spaces/t.yaml")[0] == 0
    written = read_document(tmp_path / "spaces/t.yaml").value
    assert written["data"] == {"train": "../my trips.csv", "label": "fare"}
    jsonschema.validate(written, build_schema())

    status, out, _ = hpsearch(
        "check", "spaces/t.yaml", "--set", "data.drop=riders", "--set", "data.validation=0.2"
    )
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in out.splitlines() if line}
    assert status == 0
    assert lines["Rows:"] == "48 train, 12 validation"
    assert lines["zone"].startswith("one_hot (3) 0% ") and "01234" in lines["zone"]
    assert lines["riders"].startswith("left out (in data.drop) 0% ")
    price = next(column for column in checked("spaces/t.yaml")["columns"] if column["name"] == "price")
    assert price["kind"] == "numeric" and 0.05 < price["missing"] < 0.2


def test_init_leaves_its_guess_of_the_task_open(tmp_path):
    write(tmp_path, {"x": [at / 7 for at in range(60)], "stars": [1, 2, 3, 4, 5] * 12})
    arguments = ["init", "table.csv", "--label", "stars", "--force"]
    assert hpsearch(*arguments)[0] == 0
    assert "# task: multiclass" in Path("space.yaml").read_text()
    assert checked("space.yaml")["task"] == "multiclass"
    assert checked("space.yaml", "--set", "objective=rmse")["task"] == "regression"

    assert hpsearch(*arguments, "--set", "data.task=count")[0] == 0
    assert read_document(tmp_path / "space.yaml").value["data"]["task"] == "count"


def test_init_keeps_an_existing_file_and_the_options_that_it_needed(tmp_path):
    write(tmp_path, with_label(on=[f"{day}/2/2024" for day in range(1, 13)]))
    arguments = ["init", "table.csv", "--label", "y"]
    status, _, err = hpsearch(*arguments)
    assert status == 2 and "data.date_order" in err and not Path("space.yaml").exists()

    arguments += ["--set", "data.date_order=dmy"]
    write(tmp_path, "mine", "space.yaml")
    assert hpsearch(*arguments)[0] == 2 and Path("space.yaml").read_text() == "mine"
    assert hpsearch(*arguments, "--force")[0] == 0
    assert checked("space.yaml")["columns"][2]["examples"][0] == "2024-02-01"


def test_text_from_the_data_stays_text(tmp_path):
    names = ["a: b #c", "[red]x[/red]", "true", "12", "\x1b[2Jé", "x', y", '"q"\\', "long " * 30 + "end"]
    columns = with_label(**{name: ["[/b]", "\x1b]0;title\x07"] * 6 for name in names})
    write(tmp_path, columns | {"{y}: 1": columns["x"][::-1]})
    assert hpsearch("init", "table.csv", "--label", "{y}: 1")[0] == 0
    _, out, _ = hpsearch("check", "space.yaml")
    assert "[red]x[/red]" in out and "[/b]" in out and "\x1b" not in out

    before = checked("space.yaml")
    text = Path("space.yaml").read_text()
    Path("space.yaml").write_text(text.replace("  # features:", "  features:").replace("  #   ", "    "))
    assert checked("space.yaml") == before


def test_init_writes_no_password(tmp_path):
    query = Query(url="postgresql://ann:hunter2@db/trips", query="SELECT 1").model_dump()
    assert _source(query, tmp_path)["url"] == "postgresql://ann:${HPSEARCH_DATA_PASSWORD}@db/trips"


def test_check_points_at_the_line_of_what_does_not_fit_the_data(tmp_path):
    write(tmp_path, trips())
    write(tmp_path, "data:\n  train: table.csv\n  label: fare\nobjective: auc\n", "s.yaml")
    assert hpsearch("check", "s.yaml")[2].startswith('s.yaml:4: objective: "auc" does not fit a regression')
    write(tmp_path, "data:\n  train: table.csv\n  label: fair\n", "s.yaml")
    assert hpsearch("check", "s.yaml")[2].startswith('s.yaml:3: data.label: table.csv has no column "fair"')


def test_check_imports_nothing_heavy(tmp_path):
    write(tmp_path, trips())
    write(tmp_path, "data: {train: table.csv, label: fare}", "s.yaml")
    command = [sys.executable, "-X", "importtime", "-m", "hpsearch", "check", "s.yaml"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "polars" in loaded and not loaded & {"tensorflow", "keras", "optuna", "sqlalchemy", "pandas"}


@cache
def saved_forms():
    frame = pl.DataFrame(trips(14))
    parquet, workbook = io.BytesIO(), io.BytesIO()
    frame.write_parquet(parquet)
    with xlsxwriter.Workbook(workbook) as book:
        frame.write_excel(book)
    text = csv_text(trips(14))
    texts = [text.encode(), text.encode("utf-16"), gzip.compress(text.encode(), mtime=0)]
    return [texts[0], *texts, frame.write_ndjson().encode(), parquet.getvalue(), workbook.getvalue()]


SPACE = b"""data:
  train: table.csv
  label: fare
  validation: 0.25
  split: {group: zone}
  features: {numeric: [miles], datetime: start, rest: infer}
objective: mae
space:
  hidden_units: {layers: {min: 1, max: 3}, units: [16, 32]}
  optimizer: {Adam: {beta_2: [0.95, 0.999]}, SGD: }
study: {trials: 5, timeout: 10m, sampler: {name: tpe}}
"""
SCRAPS = [
    *(bytes([byte]) for byte in b'",;\t\n\r\0\xff -:[]{}#&*!'),
    b"",
    b"1e999",
    b"NaN",
    b"null",
    b"9" * 40,
]
damage = st.lists(
    st.tuples(st.integers(0, 999), st.sampled_from([0, 0, 1, 5, 40, 9999]), st.sampled_from(SCRAPS)),
    min_size=1,
    max_size=4,
)
fuzzing = settings(
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def damaged(content, edits):
    for place, length, scrap in edits:
        start = len(content) * place // 1000
        content = content[:start] + scrap + content[start + length :]
    return content


def assert_passes_or_names_a_cause():
    status, out, err = hpsearch("check", "s.yaml")
    assert (status == 0 and "Rows:" in out) or (status == 2 and ("s.yaml" in err or "table.csv" in err)), err


@settings(fuzzing, max_examples=50)
@given(content=st.sampled_from(range(7)), edits=damage)
def test_damaged_tables(tmp_path, content, edits):
    write(tmp_path, "data: {train: table.csv, label: fare}", "s.yaml")
    write(tmp_path, damaged(saved_forms()[content], edits))
    assert_passes_or_names_a_cause()


@settings(fuzzing, max_examples=80)
@given(edits=damage)
def test_damaged_space_files(tmp_path, edits):
    write(tmp_path, trips(14))
    write(tmp_path, damaged(SPACE, edits), "s.yaml")
    assert_passes_or_names_a_cause()
