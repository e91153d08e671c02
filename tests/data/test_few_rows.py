"""A few rows that skip the reader must come out as if they had not."""

import datetime
import random
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

from hpsearch.base.errors import InputError
from hpsearch.tabular.data.few_rows import FEW_ROWS, FewRows, cells_of, frame_without
from hpsearch.tabular.data.new_rows import as_examples, request_for
from hpsearch.tabular.data.readers.part import TablePart
from hpsearch.tabular.data.readers.records import frame_blocks, from_objects
from tests.data.tables import load, with_label

TRAINING = {
    "gappy": [1.5, None, 3, 4] * 15,
    "city": ["Oslo", "Zürich", "?", "unknown"] * 15,
    "zone": ["007", "12", "1"] * 20,
    "member": ["yes", "no", "", "no"] * 15,
    "day": [f"2024-01-{1 + at % 28:02}" for at in range(60)],
}
USUAL = {"x": 0.1, "gappy": 3, "city": "Oslo", "zone": 12, "member": True, "day": "2024-01-05"}
CELLS = [
    *(None, float("nan"), float("inf"), 0, 1, 7, 12, -1, 1.0, 0.1, 1e9, 1e300, 10**30, True, False),
    *(
        "",
        "?",
        "1",
        "007",
        "7",
        "Oslo",
        " Oslo",
        "oslo",
        "Zu\u0308rich",
        "unknown",
        "yes",
        "N",
        "true",
        "None",
        [1],
    ),
]


def encoding_of(folder, **settings):
    table = load(folder, with_label(**TRAINING), features={"one_hot": "zone", "rest": "infer"}, **settings)
    return table.encode(folder / "arrays", ["robust"]).encoding


def outcome(read):
    try:
        examples = read()
    except InputError as error:
        return str(error)
    return {
        name: (each.dtype, repr(each.tolist())) for name, each in examples.inputs.items()
    }, examples.warnings


@pytest.mark.parametrize("missing", [[], ["unknown", "-1"]])
def test_any_cells_are_read_as_the_reader_reads_them(tmp_path, missing):
    encoding, draw = encoding_of(tmp_path, missing=missing), random.Random(0)
    request = request_for(encoding, labelled=False)
    for feature in encoding.features:
        alone = encoding.model_copy(update={"features": (feature,)})
        few = FewRows(alone)
        for cells in [*([each] for each in CELLS), *(draw.choices(CELLS, k=2) for _ in range(10))]:
            part = TablePart("rows", {feature.column: from_objects(cells)}, range(len(cells)))
            expected = outcome(lambda: as_examples([part], alone, request))  # noqa: B023
            assert outcome(lambda: few.read({feature.column: cells}, lambda _: part)) == expected  # noqa: B023


@pytest.mark.parametrize("kind", [pl.DataFrame, pd.DataFrame])
def test_only_unusual_columns_of_a_frame_go_through_the_reader(tmp_path, kind, monkeypatch):
    few, asked = FewRows(encoding := encoding_of(tmp_path)), []
    rows = [USUAL | {"day": datetime.date(2024, 1, 5)}, USUAL | {"gappy": None, "city": None, "day": None}]
    by_reader = few._by_reader
    monkeypatch.setattr(few, "_by_reader", lambda *given: asked.extend(given[0]) or by_reader(*given))
    frame = kind(rows)
    [part] = frame_blocks("frame", frame, None)
    expected = outcome(lambda: as_examples([part], encoding, request_for(encoding, labelled=False)))
    assert outcome(lambda: few.read(cells_of(frame), partial(frame_without, frame))) == expected
    assert [each.column for each in asked] == ["day"]


def test_nothing_else_is_taken_for_a_few_rows():
    others = [
        "rows.csv",
        pl.DataFrame({"x": range(FEW_ROWS + 1)}),
        pl.LazyFrame(USUAL),
        pd.Series([1]),
        np.ones(2),
    ]
    assert [cells_of(each) for each in (*others, pl.DataFrame(USUAL).clear())] == [None] * 6
