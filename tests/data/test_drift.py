"""New rows that are unlike the training rows get a warning, and ordinary ones do not."""

import json

import numpy as np
import polars as pl
import pytest

from hpsearch.tabular.columns.drift import plausible_range
from hpsearch.tabular.data import reservoir
from hpsearch.tabular.data.encoding import Encoding
from tests.data.tables import feature, load, read_examples, with_label

TRAINING = with_label(
    age=[18 + at * 7 % 60 + 0.37 for at in range(100)],
    mass=[None if at % 10 == 0 else at % 9 for at in range(100)],
    day=[f"2024-03-{1 + at % 28:02}" for at in range(100)],
    town=["Graz", "Linz"] * 50,
    member=["yes", "no"] * 50,
)
ORDINARY = {"x": 0.5, "age": 95.0, "mass": None, "day": "2025-01-31", "town": "Graz", "member": "no"}
NEWLY_MISSING = '"{}" was never missing in training, but is in 1 of 2 rows.'
HUGE = '"{}" is infinite or too large, and taken as missing, in 1 of 2 rows.'
FAR = '"{}" is far outside its training range in 1 of 2 rows, such as {}.'


@pytest.fixture(scope="module")
def encoding(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drift")
    return load(folder, TRAINING).encode(folder, ["robust"]).encoding


def warnings_for(encoding, rows):
    return read_examples(pl.DataFrame(rows), encoding, labelled=False).warnings


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({}, []),
        ({"age": None}, [NEWLY_MISSING.format("age")]),
        ({"age": np.inf}, [NEWLY_MISSING.format("age"), HUGE.format("age")]),
        ({"age": -1e300}, [NEWLY_MISSING.format("age"), HUGE.format("age")]),
        ({"day": None}, [NEWLY_MISSING.format("day")]),
        ({"town": None}, [NEWLY_MISSING.format("town")]),
        ({"member": "NA"}, [NEWLY_MISSING.format("member")]),
        ({"age": -999.0}, [FAR.format("age", -999)]),
        ({"x": 5000.0}, [FAR.format("x", 5000)]),
        ({"day": "1970-01-01"}, [FAR.format("day", "1970-01-01")]),
    ],
)
def test_what_is_warned_of(encoding, changed, expected):
    assert warnings_for(encoding, [ORDINARY, ORDINARY | changed]) == expected


def test_a_column_with_a_few_gaps_that_now_has_nothing_else(encoding):
    assert warnings_for(encoding, [ORDINARY] * 30) == [
        '"mass" was missing far less often in training, but is in 30 of 30 rows.'
    ]


def test_a_folder_that_records_neither_says_nothing(encoding):
    stored = json.loads(encoding.model_dump_json())
    for each in stored["features"]:
        del each["missing_share"]
        each.pop("plausible", None)
    assert not warnings_for(Encoding.model_validate(stored), [ORDINARY | {"age": None, "x": 5000.0}])


def test_the_stored_range_is_round(encoding):
    assert feature(encoding, "age").plausible == (-130, 230)


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, size: random.normal(1e6, 3, size),
        lambda random, size: random.uniform(0, 1e-9, size),
        lambda random, size: random.lognormal(0, 2, size),
        lambda random, size: -random.pareto(1.5, size),
        lambda random, size: random.poisson(0.05, size),
        lambda random, size: random.exponential(100, size) * (random.random(size) < 0.03),
    ],
)
def test_more_rows_from_the_same_source_stay_inside(draw):
    random, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        low, high = plausible_range(draw(random, 400).astype(np.float32))
        new = draw(random, 100).astype(np.float32)
        alarms += not low <= new.min() <= new.max() <= high
    assert alarms <= 4


def test_a_gap_that_the_sample_of_a_streamed_table_lacks_is_known(tmp_path, monkeypatch):
    monkeypatch.setattr(reservoir, "rows_to_hold", lambda _: 50)
    table = load(tmp_path, with_label(mass=[None, *[1.5, 2.5] * 1000]), stream=True, folds=2)
    assert not feature(table, "mass").flags_missing
    assert not warnings_for(table.encode(tmp_path, ["robust"]).encoding, {"x": [0.0], "mass": [np.nan]})


def test_fine_tuning_keeps_what_the_earlier_model_has_seen(encoding, tmp_path):
    later = TRAINING | {"age": [1000 + at % 5 for at in range(100)], "mass": [1.5, 2.5] * 50}
    tuned = load(tmp_path, later).encode(tmp_path, ["robust"], encoding).encoding
    assert not warnings_for(tuned, [ORDINARY, ORDINARY | {"age": 1002.0}])
