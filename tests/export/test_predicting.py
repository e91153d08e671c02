"""`predict` and `evaluate` give the same results however a source is cut into batches."""

import json
import subprocess
import sys
import warnings
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hpsearch.base.errors import DataWarning, InputError
from hpsearch.models.export.model import Model
from hpsearch.tabular.data import new_rows
from hpsearch.tabular.data.readers import blocks
from tests.cli.in_process import hpsearch, succeeding
from tests.data.streams import shrink
from tests.export.exports import exported
from tests.small_tables import table

pytestmark = pytest.mark.filterwarnings("ignore::hpsearch.base.errors.DataWarning")


def rows(count=300, seed=0):
    days = [date(2024, 1, 1) + timedelta(at // 10) for at in range(count)]
    return table(count, seed).with_columns(day=pl.Series(days), w=pl.int_range(count) % 3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    layer = {"data": {"features": {"datetime": ["day"]}, "weight": "w"}, "export": {"formats": ["litert"]}}
    return Model(exported(tmp_path_factory.mktemp("model"), layer, task="binary", frame=rows()))


@pytest.fixture
def small_batches(monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr(new_rows, "BATCH_CELLS", 200)


@pytest.mark.parametrize("form", ["csv", "ndjson", "parquet"])
def test_batches_add_up_to_the_whole(model, tmp_path, request, form):
    frame = rows(seed=1).with_columns(sold=pl.when(pl.int_range(300) >= 70).then("sold"))
    getattr(frame, f"write_{form}")(path := tmp_path / "rows")
    predictions, scores = model.predict(path, keep="w"), model.evaluate(path, losses=tmp_path / "whole.csv")

    request.getfixturevalue("small_batches")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", 8 * blocks.BLOCK_BYTES)  # Predicting reads an eighth of one.
        assert len(list(model.predict_batches(path))) > 5
    assert_frame_equal(model.predict(path, keep="w"), predictions)
    assert model.evaluate(path, losses=tmp_path / "cut.parquet") == pytest.approx(scores)
    losses = pl.read_parquet(tmp_path / "cut.parquet")
    assert_frame_equal(losses, pl.read_csv(tmp_path / "whole.csv"), check_dtypes=False)
    assert losses["row"].to_list() == list(range(71, 301))


def test_a_later_batch_settles_what_the_first_leaves_open(model, tmp_path, small_batches):
    frame = rows(seed=1).with_columns(size=pl.col("size").round(3), age=None).drop("price")
    written = frame.with_columns(
        pl.col("day").dt.to_string("%d/%m/%Y"),
        size=pl.Series([f"{size:.3f}".replace(".", ",") for size in frame["size"][:-1]] + ["9,5"]),
    )
    frame[-1, "size"] = 9.5
    written.write_csv(tmp_path / "rows.csv", separator=";")
    assert_frame_equal(model.predict(tmp_path / "rows.csv"), model.predict(frame))


def test_a_key_that_only_later_json_has_is_missing_before(model, tmp_path, small_batches):
    frame = rows(seed=1).with_columns(age=pl.when(pl.int_range(300) > 200).then("age"))
    lines = [json.dumps({k: v for k, v in row.items() if v}, default=str) for row in frame.to_dicts()]
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    assert_frame_equal(model.predict(tmp_path / "rows.jsonl", keep="age"), model.predict(frame, keep="age"))


def test_odd_values_are_counted_over_all_batches(model, small_batches, tmp_path):
    at, frame = pl.int_range(300), rows(seed=1)
    odd = frame.with_columns(size=pl.when(at % 100 == 0).then(5000).when(at % 100 > 1).then("size"))
    expected = [
        '"size" was never missing in training, but is in 3 of 300 rows.',
        '"size" is far outside its training range in 3 of 300 rows, such as 5000.',
    ]
    for use in model.predict, model.evaluate:
        with warnings.catch_warnings(action="error", category=DataWarning):
            use(frame)
        with pytest.warns(DataWarning) as caught:
            use(odd)
        assert [str(each.message) for each in caught] == expected
    odd.write_csv(tmp_path / "odd.csv")
    assert succeeding("predict", model.path, tmp_path / "odd.csv")[1].splitlines() == expected


def test_kept_text_is_as_it_was_written(model, tmp_path):
    cells = {"id": ["007", "1.50", "=A1"], "size": ["10.250", "1e1", "9.10"], "note": ["a,b", None, " NA "]}
    frame = rows(3).with_columns(**{name: pl.Series(each) for name, each in cells.items()})
    frame.write_csv(path := tmp_path / "rows.csv")
    keep = [word for name in cells for word in ("--keep", name)]
    succeeding("predict", model.path, path, *keep, "-o", tmp_path / "out.parquet")
    assert_frame_equal(
        pl.read_parquet(tmp_path / "out.parquet"), frame[list(cells)].hstack(model.predict(path))
    )
    out = pl.read_csv(succeeding("predict", model.path, path, *keep)[0].encode(), infer_schema=False)
    assert out[:, :3].to_dict(as_series=False) == cells | {"id": ["007", "1.50", "'=A1"]}


def test_kept_columns_of_parquet_keep_their_types(model, tmp_path):
    kept = pl.DataFrame(
        {
            "id": [2**60 + 1, None],
            "amount": [Decimal("12345678901234567890.10"), None],
            "flag": [True, False],
            "at": [datetime(2024, 1, 1, 1, 2, 3, 4, UTC), None],
        }
    ).hstack(rows(2)[["day"]])
    rows(2).with_columns(kept).write_parquet(path := tmp_path / "rows.parquet")
    keep = [word for name in kept.columns for word in ("--keep", name)]
    succeeding("predict", model.path, path, *keep, "-o", tmp_path / "out.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet")[:, :5], kept)
    assert f"\n{2**60 + 1},12345678901234567890.10," in succeeding("predict", model.path, path, *keep)[0]


@pytest.mark.parametrize(
    ("name", "message"), [("siez", 'Did you mean "size"'), ("prediction", "an output column")]
)
def test_a_column_that_cannot_be_kept(model, name, message):
    with pytest.raises(InputError, match=message):
        model.predict(rows(3).with_columns(prediction=1), keep=name)


def test_parquet_output_refuses_to_round_a_kept_column(model, tmp_path, small_batches):
    for name, value in (("a", 1), ("b", 1.5)):
        rows(30).with_columns(id=value).write_parquet(tmp_path / f"{name}.pq")
    status, _, err = hpsearch(
        "predict", model.path, tmp_path / "*.pq", "--keep=id", "-o", tmp_path / "o.parquet"
    )
    assert (status, "starts as Int32 and goes on as Float64" in err) == (2, True)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("command", [["predict", "-o"], ["evaluate", "--losses"]], ids=str)
def test_a_failure_half_way_leaves_the_old_file(model, tmp_path, small_batches, command, name):
    frame = rows().cast({"size": pl.String})
    frame[250, "size"] = "large"
    frame.write_csv(tmp_path / "rows.csv")
    (tmp_path / name).write_text("old")
    status, _, err = hpsearch(command[0], model.path, tmp_path / "rows.csv", command[1], tmp_path / name)
    assert (status, 'row 252: "large"' in err) == (2, True)
    assert {path.name for path in tmp_path.iterdir()} == {name, "rows.csv"}
    assert (tmp_path / name).read_text() == "old"


def test_a_file_in_an_input_folder_is_not_replaced(model, tmp_path):
    rows(3).write_csv(tmp_path / "rows.csv")
    assert "is an input" in hpsearch("predict", model.path, tmp_path, "-o", tmp_path / "rows.csv")[2]


def test_no_rows_give_a_file_with_the_columns(model, tmp_path):
    rows(0).write_csv(tmp_path / "rows.csv")
    succeeding("predict", model.path, tmp_path / "rows.csv", "--keep=w", "-o", tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").shape == (0, 4)


def test_what_evaluate_needs_is_judged_over_all_batches(model, tmp_path, small_batches):
    with pytest.raises(InputError, match="empty in every row"):
        model.evaluate(rows().with_columns(sold=None))
    with pytest.raises(InputError, match='Every weight in "w" is 0'):
        model.evaluate(rows().with_columns(w=0))
    assert model.evaluate(rows().with_columns(w=pl.int_range(300) // 200))["accuracy"] > 0.5
    rows(30).write_csv(tmp_path / "a.csv")
    rows(30).drop("w").write_csv(tmp_path / "b.csv")
    with pytest.raises(InputError, match="missing from some of the files"):
        model.evaluate(tmp_path)


def test_a_long_source_gives_a_limited_number_of_notes(model, tmp_path, small_batches):
    rows(1500).with_columns(sold=pl.when(pl.int_range(1500) % 9 > 0).then("sold")).write_csv(tmp_path / "r")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        model.evaluate(tmp_path / "r")
    assert len(caught) == 31 and "more notes" in str(caught[-1].message)


def test_a_lighter_format_spares_tensorflow_and_agrees_with_keras(model, tmp_path, monkeypatch):
    rows(20).write_csv(path := tmp_path / "rows.csv")
    program = "import sys; sys.modules.update(tensorflow=None, keras=None); import hpsearch.__main__"
    done = subprocess.run([sys.executable, "-c", program, "predict", model.path, path], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")

    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    with_keras = Model(model.path)
    np.testing.assert_allclose(pl.read_csv(done.stdout)[:, 1:], with_keras.predict(path)[:, 1:], atol=1e-5)
    assert "keras" in vars(with_keras)


@pytest.mark.parametrize("data", [{}, {"folds": 3}])
def test_without_test_rows_columns_are_ranked_on_rows_that_the_network_has_not_seen(tmp_path, data):
    frame = table().with_columns(price=pl.col("price").shuffle(0) + 300 * pl.col("size"))
    best = exported(tmp_path, {"data": data, "training": {"epochs": 8}}, frame=frame)
    info = Model(best).info
    found = info["importance"]
    assert (info["retrained_on"], found["on"], found["rows"]) == ("all", "validation", 100 if data else 60)
    assert next(iter(found["columns"])) == "size"
    if not data:  # With nothing shuffled, it is the trial's own score.
        intact = json.loads((best / "diagnostics.json").read_text())["columns"]["intact"]
        assert intact == pytest.approx(info["objective"]["value"], rel=1e-4)
