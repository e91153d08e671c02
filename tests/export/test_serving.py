"""An export works from raw columns in a process that has no hpsearch."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import keras
import numpy as np
import polars as pl
import pytest
import tensorflow as tf

from hpsearch.base.errors import RunError
from hpsearch.models.export import to_keras
from hpsearch.models.export.end_to_end import in_full_precision
from hpsearch.models.export.model import Model
from tests.export.exports import exported
from tests.small_tables import COLOURS, LABELS, RICH_SPACES, table

NAMES = {"size": "my col.1", "age": "class", "colour": "Größe", "shop": "1st/店"}
SPACES = dict(zip(LABELS, RICH_SPACES.values(), strict=True))
STRANGER = """
import json, sys
sys.modules["hpsearch"] = None
import keras, numpy as np, tensorflow as tf

results = []
for folder, columns in json.load(sys.stdin):
    names = json.load(open(folder + "/info.json", encoding="utf-8"))["inputs"]
    inputs = {names[column]: tf.constant(values) for column, values in columns.items()}
    loaded = tf.saved_model.load(folder + "/saved_model")
    for outputs in (
        keras.saving.load_model(folder + "/model.keras", safe_mode=True).predict(inputs, verbose=0),
        loaded.signatures["serving_default"](**inputs),
    ):
        results.append({name: np.asarray(values).tolist() for name, values in outputs.items()})
print(json.dumps(results, default=bytes.decode))
"""


def awkward(frame):
    start = datetime(2024, 1, 1, tzinfo=UTC)
    when = [start + timedelta(hours=31 * row) for row in range(len(frame))]
    tier = [("a", "b", None)[row % 3] for row in range(len(frame))]
    return frame.rename(NAMES).with_columns(Class=pl.Series(tier), prediction=pl.Series(when))


@pytest.mark.slow
def test_both_formats_match_predict_for_every_task(tmp_path):
    features = {
        "numeric": ["my col.1", "class"],
        "one_hot": ["Größe"],
        "embedding": ["1st/店"],
        "ordinal": ["Class"],
        "datetime": ["prediction"],
    }
    rows = awkward(table(12, seed=3, colours=["青", "néw", "[UNK]"]))
    rows[1, "Größe"], rows[2, "1st/店"], rows[3, "my col.1"], rows[4, "Class"] = None, "?!", 1e20, "z"
    rows[5, "prediction"] = None
    raw = rows.select(
        pl.col("my col.1", "class").fill_null(np.nan),
        pl.col("Größe", "1st/店", "Class").fill_null(""),
        pl.col("prediction").dt.epoch("s").cast(pl.Float64).fill_null(np.nan),
    ).to_dict(as_series=False)
    folders = [
        exported(
            tmp_path / task,
            {"data": {"features": features}, "space": space, "export": {"formats": ["saved_model"]}},
            task=task,
            frame=awkward(table()),
        )
        for task, space in SPACES.items()
    ]

    request = json.dumps([(str(folder), raw) for folder in folders])
    done = subprocess.run([sys.executable, "-c", STRANGER], input=request, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert len(results) == 6
    for index, outputs in enumerate(results):
        expected = Model(folders[index // 2]).predict(rows)
        if "probabilities" in outputs:
            assert outputs["prediction"] == expected["prediction"].to_list()
            np.testing.assert_allclose(outputs["probabilities"], expected.drop("prediction"), atol=1e-5)
        else:
            assert np.isfinite(outputs["prediction"]).all()
            np.testing.assert_allclose(outputs["prediction"], expected["prediction"], rtol=1e-5)


@pytest.mark.parametrize("features", [{"numeric": ["size"]}, {"one_hot": ["colour"]}], ids=str)
def test_one_column_is_enough(tmp_path, features):
    nothing = {"numeric": [], "one_hot": [], "embedding": []}
    by_colour = pl.col("colour").replace_strict(COLOURS, [1000.0, 2000.0, 3000.0, 4000.0])
    price = 500 * pl.col("size") if "numeric" in features else by_colour
    layer = {"data": {"features": nothing | features}, "training": {"epochs": 30}}
    model = Model(exported(tmp_path, layer, frame=table().with_columns(price=price)))
    rows = table().head(50).with_columns(price=price)
    np.testing.assert_allclose(model.predict(rows)["prediction"], rows["price"], rtol=0.05)
    assert model.predict(table(50).head(0)).shape == (0, 1)


def test_an_export_that_predicts_otherwise_is_not_published(tmp_path, monkeypatch):
    right = to_keras.load

    def load(path):
        return lambda inputs: {"prediction": right(path)(inputs)["prediction"] * 1.01}

    monkeypatch.setattr(to_keras, "load", load)
    with pytest.raises(RunError, match="differ from the trained model's"):
        exported(tmp_path)
    assert not (tmp_path / "out" / "best").exists()


def test_full_precision_lasts_until_the_last_of_overlapping_requests_ends():
    first, second, is_coarse = (
        in_full_precision(),
        in_full_precision(),
        tf.config.experimental.tensor_float_32_execution_enabled,
    )
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert not is_coarse()
    assert is_coarse()


def test_a_saved_model_lists_the_keras_models_variables(tmp_path):
    folder = exported(tmp_path, {"space": {"normalization": "batch"}, "export": {"formats": ["saved_model"]}})
    model, loaded = (
        keras.saving.load_model(folder / "model.keras"),
        tf.saved_model.load(folder / "saved_model"),
    )
    for name in ("variables", "trainable_variables", "non_trainable_variables"):
        np.testing.assert_equal(*([each.numpy() for each in getattr(of, name)] for of in (loaded, model)))
    layer = keras.layers.TFSMLayer(folder / "saved_model", call_endpoint="serving_default")
    inputs = {
        name: tf.constant(["red"] if each.dtype == "string" else [1.0]) for name, each in model.input.items()
    }
    np.testing.assert_allclose(layer(inputs)["prediction"], model(inputs)["prediction"], rtol=1e-5)
