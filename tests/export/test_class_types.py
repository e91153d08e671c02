"""A predicted class equals the label that it stands for."""

import json
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hpsearch
from hpsearch.config.loading import load_settings
from hpsearch.models.train import train_fixed
from hpsearch.tabular.data.table import load_table
from tests.data.tables import write_csv
from tests.export.exports import jobs_in_process

SIGNS = np.tile([-1.0, 1.0], 30)
INPUTS = pl.DataFrame({"x": SIGNS + np.linspace(-0.1, 0.1, 60)})


def settings_for(train, folder):
    layer = {
        "data": {"train": train, "label": "y"},
        "space": {"hidden_units": [4], "learning_rate": 0.1, "batch_size": 8},
        "training": {"epochs": 3},
        "export": {"formats": ["keras"]},
        "output": str(folder / "out"),
    }
    return load_settings([layer])[0]


def trained(train, folder):
    with jobs_in_process():
        train_fixed(settings_for(train, folder), ())
    return hpsearch.load(folder / "out")


def in_polars(values, dtype=None):
    return INPUTS.with_columns(y=pl.Series(values * 30, dtype=dtype))


def in_pandas(values, dtype=None):
    return pd.DataFrame(
        {"x": INPUTS["x"].to_numpy(), "y": pd.Series(values * (60 // len(values)), dtype=dtype)}
    )


@pytest.mark.parametrize(
    ("frame", "dtype"),
    [(in_pandas([0, 1]), pl.Int64), (in_polars([False, True]), pl.Boolean)],
    ids=["integers", "booleans"],
)
def test_predictions_equal_a_frames_labels(tmp_path, frame, dtype):
    model = trained(frame, tmp_path)
    predictions = model.predict(frame)["prediction"]
    assert (predictions.dtype, predictions.to_list()) == (dtype, frame["y"].to_list())
    assert model.predict(INPUTS.head(0))["prediction"].dtype == dtype

    encoding = json.loads((path := model.path / "assets/encoding.json").read_text())
    del encoding["label"]["class_type"]
    path.write_text(json.dumps(encoding))
    as_text = [str(label).lower() for label in frame["y"]]
    assert hpsearch.load(model.path).predict(frame)["prediction"].to_list() == as_text


DAYS, TIMES = [date(2024, 1, 1), date(2024, 1, 2)], [datetime(2024, 1, 1), datetime(2024, 1, 1, 9)]


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (in_polars([-1, 1], pl.Int8).lazy(), pl.Series([-1, 1], dtype=pl.Int8)),
        (in_polars([0.1, 1], pl.Float32), pl.Series([0.1, 1], dtype=pl.Float32)),
        (in_polars(DAYS), pl.Series(DAYS)),
        (in_polars(["0", "1"]), pl.Series(["0", "1"])),
        (in_pandas([0, 1, None]), pl.Series([0.0, 1.0])),
        (in_pandas([0, 1, None], "Int32"), pl.Series([0, 1], dtype=pl.Int32)),
        (in_pandas([False, True, None]), pl.Series([False, True])),
        (in_pandas([3, 7], "category"), pl.Series([3, 7])),
        (in_pandas(DAYS), pl.Series(DAYS)),
        (in_pandas(TIMES), pl.Series(TIMES)),
        (in_pandas([0, "a"]), pl.Series(["0", "a"])),
    ],
)
def test_each_type_of_label_is_recorded(tmp_path, frame, expected):
    label = load_table(settings_for(frame, tmp_path).data).label
    classes = label.typed(label.classes)
    assert (classes.dtype, classes.to_list()) == (expected.dtype, expected.to_list())


def test_the_type_is_no_part_of_the_fingerprint(tmp_path):
    (frame := in_polars([0, 1])).write_csv(tmp_path / "rows.csv")
    typed, text = (
        load_table(settings_for(each, tmp_path).data) for each in (frame, str(tmp_path / "rows.csv"))
    )
    assert (typed.label.class_type, text.label.class_type) == ("Int64", None)
    assert typed.fingerprint == text.fingerprint


def test_the_classes_plus_and_minus_are_written_as_in_the_file(tmp_path):
    (frame := in_polars(["-", "+"])).write_csv(tmp_path / "rows.csv")
    predictions = trained(str(tmp_path / "rows.csv"), tmp_path).predict(tmp_path / "rows.csv")
    write_csv(predictions.to_dict(as_series=False), tmp_path / "predictions.csv")
    assert pl.read_csv(tmp_path / "predictions.csv")["prediction"].to_list() == frame["y"].to_list()
