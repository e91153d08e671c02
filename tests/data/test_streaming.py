"""A streamed table is the table that memory would have held."""

import gzip
import json
import os
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from hpsearch.base.errors import InputError
from hpsearch.tabular.data import reservoir
from hpsearch.tabular.data import table as table_module
from hpsearch.tabular.data.new_rows import as_examples, request_for
from hpsearch.tabular.data.readers import blocks
from hpsearch.tabular.data.readers.part import ReadRequest
from hpsearch.tabular.data.readers.sources import read_blocks
from hpsearch.tabular.data.table import load_table
from hpsearch.tabular.settings.data import DataSettings
from tests.data.streams import assert_alike, both_ways, shrink
from tests.data.tables import csv_text, feature, load, read_examples, trips, with_label, write

TRIPS = trips(150)
TEXT = csv_text(TRIPS)
LINES = TEXT.splitlines(keepends=True)
RECORDS = [dict(zip(TRIPS, row, strict=True)) for row in zip(*TRIPS.values(), strict=True)]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    shrink(monkeypatch)


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 6000)
    monkeypatch.setattr(reservoir, "SAMPLE_ROWS", 250)


def as_json(records, **options):
    return "\n".join(json.dumps(record, default=str, **options) for record in records)


FILES = {
    "plain": TEXT,
    "gzip": gzip.compress(TEXT.encode()),
    "utf-16": TEXT.encode("utf-16"),
    "utf-32": TEXT.encode("utf-32"),
    "windows": csv_text(TRIPS, lineterminator="\r\n", delimiter=";").encode("cp1252"),
    "old mac": csv_text(TRIPS, lineterminator="\r"),
    "title and total": f"Trips\n\n{TEXT}Exported on Monday\n",
    "joined files": "".join([*LINES[:70], "\n", LINES[0], *LINES[70:]]),
    "line breaks in cells": csv_text(TRIPS | {"town": [f'{town}\n\n"x",\ny' for town in TRIPS["town"]]}),
    "quotes that open nothing": TEXT.replace("Zürich", '5" nail'),
    "json lines": as_json(RECORDS),
    "indented json": as_json(RECORDS, indent=1),
    "json with a late key": as_json([*RECORDS[:90], *(r | {"tip": r["riders"] / 7} for r in RECORDS[90:])]),
}


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_any_file_gives_the_same_table(tmp_path, content):
    path = write(tmp_path, content)
    assert len(list(read_blocks((str(path),), ReadRequest(), ()))) > 1
    assert_alike(*both_ways(path, test=0.1), tmp_path)


def test_so_do_other_sources(tmp_path):
    frame = pl.DataFrame(TRIPS)
    frame.write_parquet(tmp_path / "t.parquet", row_group_size=70)
    frame.write_json(tmp_path / "t.json")
    frame.write_excel(tmp_path / "t.xlsx")
    with closing(sqlite3.connect(tmp_path / "t.db")) as database:
        frame.to_pandas().to_sql("trips", database, index=False)
    query = {"url": f"sqlite:///{tmp_path}/t.db", "query": "SELECT * FROM trips"}
    files = [tmp_path / name for name in ("t.parquet", "t.json", "t.xlsx")]
    for source in [*files, frame, frame.lazy(), frame.to_pandas(), query]:
        assert_alike(*both_ways(source), tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
        {"weight": "riders", "test": 0.2},
        {"label": "zone", "class_weight": "balanced", "weight": "miles", "test": 0.2},
        {"label": "price", "split": {"time": "when"}, "test": 0.2},
        {"label": "member", "split": {"group": "town"}},
        {"folds": 3, "test": 0.1},
    ],
    ids=str,
)
def test_every_split_and_weighting_is_the_same(tmp_path, settings):
    when = [None if row % 11 == 0 else start for row, start in enumerate(TRIPS["start"])]
    assert_alike(*both_ways(write(tmp_path, TRIPS | {"when": when}), **settings), tmp_path)


def test_several_files_in_each_role(tmp_path):
    for seed, name in enumerate(["a1", "a2", "validation", "test"]):
        write(tmp_path, dict(list(trips(70, seed).items())[:: (-1) ** seed]), name)
    write(tmp_path, LINES[0], "a3")
    roles = {"validation": tmp_path / "validation", "test": tmp_path / "test"}
    assert_alike(*both_ways(tmp_path / "a?", **roles), tmp_path)


@pytest.mark.parametrize("name", ["plain", "line breaks in cells", "title and total", "json lines"])
def test_a_bad_cell_has_the_same_file_and_row(tmp_path, monkeypatch, name):
    monkeypatch.setattr(reservoir, "SAMPLE_ROWS", 40)
    value = str(TRIPS["price"][139])
    path = write(tmp_path, FILES[name].replace(value, '"oops"'))
    errors = []
    for stream in (False, True):
        with pytest.raises(InputError, match=r'row 14\d: "oops" in "price" is not a number') as caught:
            load_table(DataSettings(train=path, label="fare", stream=stream)).read_every_cell()
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (TEXT + "1,2,3,4,5,6,7,8,9\n", "row 152 has 9 cells"),
        (TEXT + '1,2,3,"a\n' + "1,2,3\n" * 900, "line 152 opens a quote"),
        (gzip.compress(TEXT.encode())[:-500], "the compressed file is damaged"),
        (FILES["json lines"] + "\n{oops", "line 151 starts a value that is not valid JSON"),
        (b"PAR1\0 and no more", "cannot be read as Parquet"),
        (TEXT.replace("fare", "fares"), 'no column "fare". Did you mean "fares"'),
        (LINES[0], "has no rows"),
        ("", "is empty"),
    ],
    ids=lambda value: value[:30] if len(value) < 60 else "",
)
def test_damage_is_reported(tmp_path, content, problem):
    with pytest.raises(InputError, match=problem):
        load(tmp_path, content, label="fare", stream=True)


def test_a_files_sample_settles_the_dates_of_its_ambiguous_blocks(tmp_path):
    days = [date(2024, 1, 2) + timedelta(row // 100 * 6) for row in range(300)]
    for name, form in (("a", "%m/%d/%Y"), ("b", "%d/%m/%Y")):
        write(tmp_path, with_label(day=[day.strftime(form) for day in days]), name)
    assert_alike(*both_ways([tmp_path / "a", tmp_path / "b"], label="y"), tmp_path)


def test_the_sample_is_uniform_and_of_training_rows_but_counts_cover_all(tmp_path, small_sample):
    rows = np.arange(2000)
    columns = with_label(row=rows, t=rows / 8 + 0.01, era=np.where(rows < 1600, rows // 400, 9))
    columns["y"] = ["rare" if row == 777 else "ab"[row % 2] for row in rows]
    settings = {"label": "y", "split": {"time": "t"}, "features": {"one_hot": "era", "rest": "infer"}}
    held, streamed = both_ways(write(tmp_path, columns), **settings)
    assert 150 < len(streamed.fit_rows) < 250
    assert sorted(feature(streamed, "era").vocabulary) == ["0", "1", "2", "3"]
    assert np.median(streamed.columns["t"][streamed.fit_rows]) == pytest.approx(100, abs=20)
    assert streamed.left_out["row"].reason == "a row number"
    assert streamed.label.classes == ("a", "b", "rare")
    assert (streamed.row_counts, streamed.fingerprint) == (held.row_counts, held.fingerprint)
    assert f"{len(streamed.fit_rows)} of its 1,600 training rows" in streamed.notes[0]
    again = load_table(DataSettings(train=tmp_path / "table.csv", stream=True, **settings))
    np.testing.assert_array_equal(again.columns["t"], streamed.columns["t"])


def test_every_chunk_is_a_sample_of_a_sorted_file(tmp_path, small_sample):
    table = load(tmp_path, with_label(y=np.arange(2000) + 0.5), test=0.2, stream=True)
    dataset = table.encode(tmp_path / "arrays", ["robust"])
    chunks = np.split(dataset.labels(), range(dataset.chunk_rows, 1600, dataset.chunk_rows))
    assert len(chunks) > 5 and all(abs(chunk.mean() - 1000) < 200 for chunk in chunks)
    assert len(table.test) == 250 and "from 250 of the 400 test rows" in table.notes[-1]
    assert len({*dataset.labels(), *table.test.labels}) == 1600 + 250


@pytest.mark.parametrize("lines", [LINES[:100], [LINES[0], *LINES[:0:-1]], LINES + LINES[1:]], ids=len)
def test_rows_that_change_between_the_passes_are_refused(tmp_path, lines):
    table = load(tmp_path, TEXT, label="fare", stream=True)
    write(tmp_path, "".join(lines))
    with pytest.raises(InputError, match=r"data\.train: the rows changed"):
        table.encode(tmp_path / "arrays", ["robust"])


def test_streaming_starts_past_a_size(tmp_path, monkeypatch):
    pl.DataFrame(TRIPS).write_parquet(tmp_path / "t.parquet")
    packed = write(tmp_path, FILES["gzip"], "t.gz")
    sizes = {
        write(tmp_path, TEXT): len(TEXT.encode()),
        packed: 5 * packed.stat().st_size,
        tmp_path / "t.parquet": 8 * 150 * 8,
    }
    for path, size in sizes.items():
        for limit in (size, size - 1):
            monkeypatch.setattr(table_module, "STREAMED_PAST_BYTES", limit)
            table = load_table(DataSettings(train=path, label="fare"))
            assert (table.stream is not None) == (size > limit)
    assert load_table(DataSettings(train=path, label="fare", stream=False)).stream is None


def test_a_pipe_is_not_streamed(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe: a pipe cannot be streamed"):
        load_table(DataSettings(train=tmp_path / "pipe", label="fare", stream=True))


def test_new_rows_can_be_read_block_by_block_with_a_column_as_written(tmp_path):
    encoding = load(tmp_path, TEXT, label="fare").encode(tmp_path, ["robust"]).encoding
    tickets = [f"{row / 4:.4f}" for row in range(150)]
    path = write(tmp_path, TRIPS | {"ticket": tickets})
    request = request_for(encoding, labelled=False)
    request = replace(request, texts=[*request.texts, "ticket"])
    parts = list(read_blocks((str(path),), request))
    assert len(parts) > 1 and [cell for part in parts for cell in part.columns["ticket"]] == tickets
    batches = [as_examples([part], encoding, request).inputs for part in parts]
    for name, values in read_examples(path, encoding, labelled=False).inputs.items():
        np.testing.assert_equal(np.concatenate([batch[name] for batch in batches]), values)
