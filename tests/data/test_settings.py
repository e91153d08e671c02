"""The `data` section, SQL sources and the JSON Schema."""

import json
import pickle
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import jsonschema
import pandas as pd
import polars as pl
import pytest

from hpsearch.base.errors import InputError
from hpsearch.config.documents import read_document
from hpsearch.config.loading import load_settings
from hpsearch.config.schema import SCHEMA_PATH, build_schema
from hpsearch.tabular.data.table import load_table
from hpsearch.tabular.settings.data import DataSettings
from tests.data.tables import write
from tests.study.servers import PASSWORD, Missing, Postgres


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("validation: 20", "data.validation: expected a fraction between 0 and 1"),
        ("validation: []", "data.validation: expected a path, a URL, a glob"),
        ("test: 0.8", "data.test: validation and test together"),
        ("test: {url: 'sqlite:///a.db', qurey: x}", 'data.test.qurey: unknown key. Did you mean "query"'),
        ("test: {url: 'sqlite:///a.db'}", "data.test.query: this key is required"),
        ("test: sqlite:///a.db", "data.test: a database cannot be read as a file"),
        ("split: time", "data.split: expected random"),
        ("split: {time: a, group: b}", "data.split: give time or group"),
        ("separator: '::'", "data.separator: expected one character"),
        ("encoding: klingon", "data.encoding: .* not a text encoding"),
        ("encoding: base64", "data.encoding: .* not a text encoding"),
        ("header: 0", "data.header: expected true, false"),
        ("date_order: dym", "data.date_order: .* is not allowed"),
        ("class_weight: {a: -1}", "data.class_weight.a: expected a weight above 0"),
        ("class_weight: auto", "data.class_weight: expected balanced"),
    ],
)
def test_errors_name_the_line_and_the_key(tmp_path, line, message):
    space = write(tmp_path, f"data:\n  train: a.csv\n  label: y\n  {line}\n", "space.yaml")
    with pytest.raises(InputError, match=f"space.yaml:4: {message}"):
        load_settings([space])


def test_folds_are_refused_with_a_split_by_time():
    with pytest.raises(InputError, match=r"data.folds: folds would train on rows later"):
        load_settings([{"data": {"train": "a", "label": "y", "folds": 3, "split": {"time": "t"}}}])


def test_frames_dump_as_a_placeholder():
    settings = DataSettings(train=pl.DataFrame({"y": [1]}), test=pd.DataFrame({"y": [1]}), label="y")
    dumped = json.loads(settings.model_dump_json())
    assert dumped["train"] == dumped["test"] == "<frame in memory>"
    assert pickle.loads(pickle.dumps(settings)).train.frame is None


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection, connection:
        connection.execute("CREATE TABLE t (x, y)")
        connection.executemany("INSERT INTO t VALUES (?, ?)", [(at * 3, at + 0.5) for at in range(20)])
    return tmp_path / "a.db"


def query(url, sql="SELECT * FROM t"):
    return DataSettings(train={"url": url, "query": sql}, label="y")


def test_a_sqlite_path_is_relative_to_the_space_file(database):
    space = write(
        database.parent, "data: {train: {url: 'sqlite:///a.db', query: SELECT * FROM t}, label: y}", "s"
    )
    assert load_table(load_settings([space])[0].data).row_counts["train"] == 16


def test_a_query_changes_nothing(database, monkeypatch):
    monkeypatch.setenv("TRIPS", str(database))
    with pytest.raises(InputError, match="readonly"):
        load_table(query("sqlite:///${TRIPS}", "DROP TABLE t"))
    with pytest.raises(InputError, match="no such column: z"):
        load_table(query("sqlite:///${TRIPS}", "SELECT z FROM t"))
    with pytest.raises(InputError, match="no such database file"):
        load_table(query(f"sqlite:///{database}x"))
    assert list(database.parent.iterdir()) == [database]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hunter2@/trips?host={folder}",
        "postgresql://ann@/trips?host={folder}&password=hunter2",
        "mysql://ann:hunter2@/trips?unix_socket={folder}/none",
        "nodb://ann:p@hunter2@host/trips",
        "nodb://ann:hunter2@host:port/trips",
        "nodb://ann:a/hunter2@host/trips",
        "nodb://ann@host:1/trips?password=a@hunter2",
        "nodb://ann@corp:hunter2@host/trips",
        "nodb://ann:hunter2-pwd=1@host/trips",
    ],
)
def test_a_password_is_never_shown(tmp_path, url):
    settings = query(url.format(folder=tmp_path))
    with pytest.raises(InputError) as raised:
        load_table(settings)
    assert (
        "hunter2" not in f"{raised.value} {settings!r} {settings.model_dump()} {settings.model_dump_json()}"
    )


def test_postgresql(monkeypatch):
    sql = """SELECT n * 1.5 AS y, (n % 7)::numeric(5, 2) AS price, n % 2 = 0 AS member,
        timestamptz '2024-01-01 00:00Z' + n * interval '1 day' AS start, ARRAY[n] AS tags
        FROM generate_series(0, 19) AS n ORDER BY n"""
    monkeypatch.setenv("SECRET", PASSWORD)
    with ExitStack() as stack:
        try:
            url = stack.enter_context(Postgres()).new_url().replace(PASSWORD, "${SECRET}")
        except Missing as missing:
            pytest.skip(str(missing))
        table = load_table(query(url, sql))
        with pytest.raises(InputError, match="read-only"):
            load_table(query(url, "CREATE TABLE t (x int)"))
    assert [table.columns[name][1] for name in ("price", "start")] == [1, 1704153600]
    assert table.columns["member"].to_objects()[:2].tolist() == ["true", "false"]
    assert list(table.left_out) == ["tags"]


def test_the_shipped_schema_is_current():
    assert json.loads(SCHEMA_PATH.read_text()) == build_schema(), "Run: python -m hpsearch.config.schema"


def test_the_schema_agrees_with_the_loader():
    validator = jsonschema.Draft202012Validator(build_schema())
    validator.check_schema(validator.schema)
    data = {"train": ["a.csv"], "label": 2024, "drop": "id", "split": "random", "validation": "20%"}
    good = {"data": data, "space": None, "training": {"metrics": "mae"}, "study": {"timeout": "10m"}}
    load_settings([good])
    validator.validate(good)
    for example in (Path(__file__).parents[2] / "search_spaces").glob("*.yaml"):
        validator.validate(read_document(example).value)
    for bad in ({"data": {"lable": "y"}}, {"data": {"validation": 2}}, {"training": {"epochs": 0}}):
        assert not validator.is_valid(bad)
