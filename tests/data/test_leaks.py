"""The questions about columns that give the label away, and where they are shown."""

import json

import numpy as np
import polars as pl
import pytest

from hpsearch.cli.tables.starter import starter_text
from hpsearch.config.loading import load_settings
from hpsearch.tabular.data.table import load_table
from tests.data.tables import load, write
from tests.export.exports import exported


def fares(rows=600):
    random = np.random.default_rng(0)
    miles = random.exponential(5, rows).round(2)
    fare = (3 + 2.25 * miles + random.exponential(1, rows)).round(2)
    tip = (fare * random.uniform(0.1, 0.3, rows) * (random.random(rows) < 0.5)).round(2)
    total = fare + tip + 40 * random.random(rows) * (random.random(rows) < 0.3)
    return {"miles": miles, "tip": tip, "rate": (100 * tip / fare).round(1), "total": total, "y": fare}


def named(notes):
    return [note.split("?")[0].split('"')[1::2] for note in notes if "gives the label away" in note]


def test_what_reproduces_the_label_comes_before_what_predicts_it(tmp_path):
    notes = load(tmp_path, fares()).notes
    assert named(notes) == [["total"], ["tip", "rate"], ["miles"]]
    assert notes[0].startswith('Is "total" known when you predict?')
    assert '100 * "tip" / "rate" matches' in notes[1]


@pytest.mark.parametrize("combine", [np.add, np.subtract, np.multiply, np.divide, lambda a, b: a * b / 100])
def test_a_pair_is_named_under_each_operation(tmp_path, combine):
    a, b, c = np.random.default_rng(0).uniform(1, 50, (3, 300))
    [pair] = named(load(tmp_path, {"b": b, "c": c, "a": a, "y": combine(a, b)}).notes)
    assert sorted(pair) == ["a", "b"]


def test_matches_by_chance_are_no_leak(tmp_path):
    counts = np.random.default_rng(0).poisson(0.7, (12, 500))
    columns = {f"c{at}": values for at, values in enumerate(counts[1:])}
    assert not load(tmp_path, columns | {"y": counts[0]}, task="regression").leaks


def test_init_writes_the_questions_as_comments(tmp_path):
    columns = {name.replace("total", "total: a\u2028b"): values for name, values in fares().items()}
    settings, _ = load_settings([{"data": {"train": str(write(tmp_path, columns)), "label": "y"}}])
    text = starter_text(settings, load_table(settings.data), tmp_path)
    assert '  # Is "total: a b" known when you predict?' in text
    assert load_settings([write(tmp_path, text, "space.yaml")])[0].data.drop == ()


def test_the_export_and_the_report_carry_the_questions(tmp_path):
    frame = pl.DataFrame(fares()).rename({"y": "price", "miles": "size", "tip": "age", "total": "<b>total"})
    frame = frame.with_columns(colour=pl.lit("red"), shop=pl.lit("a"))
    best = exported(tmp_path, {"data": {"features": {"rest": "infer"}}}, frame=frame)
    assert named(json.loads((best / "info.json").read_text())["leaks"])[0] == ["<b>total"]
    assert "&lt;b&gt;total&#34; known when you predict?" in (best.parent / "report.html").read_text("utf-8")
