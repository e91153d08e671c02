"""LiteRT and ONNX, on an ensemble that has every kind of column, layer and activation."""

import json
import os
import re
import shutil
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from hpsearch.base.errors import InputError, RunError
from hpsearch.config.loading import load_settings
from hpsearch.launchers.local import local_pool
from hpsearch.models.built_in.mlp.network import build_network
from hpsearch.models.built_in.trainer import MlpTrainer
from hpsearch.models.export import conversion
from hpsearch.models.export.model import Model
from hpsearch.models.export.plan import ExportPlan, TrainedNetwork
from hpsearch.models.export.runtimes import (
    in_batches,
    light_runner,
    load_keras,
    load_saved_model,
    tensorflow_runner,
)
from hpsearch.models.export.scoring import loss_table
from hpsearch.models.export.verification import with_awkward_rows
from hpsearch.models.settings.space import Space
from hpsearch.tabular.data.examples import Examples
from hpsearch.tabular.data.table import load_table
from hpsearch.tabular.metrics import score
from hpsearch.tabular.tasks.regression import Regression
from tests.export.standalone import outputs_of

pytestmark = pytest.mark.timeout(900)
EDGE = ["litert", "onnx"]
ACTIVATIONS = "relu elu selu gelu silu mish leaky_relu tanh softplus softsign linear sigmoid"
SPACES = [
    {"hidden_units": [[4, name] for name in ACTIVATIONS.split()], "residual": True},
    {"heads": 4, "scaling": "quantile", "numeric_embedding": "piecewise_linear", "normalization": "batch"},
    {"numeric_embedding": "periodic", "normalization": "layer", "dropout": 0.1},
]


def run_here(jobs):
    return [job() for job in jobs]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    scratch, random, count = tmp_path_factory.mktemp("edge"), np.random.default_rng(0), 300
    pl.DataFrame(
        {
            "my col": np.where(random.random(count) < 0.1, np.nan, random.normal(size=count)),
            "Identity": np.datetime_as_string(random.integers(16e8, 17e8, count).astype("datetime64[s]")),
            "City": random.choice(["Oslo", "Zürich", ""], count),
            "unknown": random.choice(["s", "m", "l"], count),
            "zone": [
                f"{index:02}" for index in random.integers(12, size=count)
            ],  # Codes like 07 have aliases.
            "y": random.choice(["high", "löw", "mid"], count),
        }
    ).write_csv(scratch / "rows.csv")
    features = {
        "numeric": "my col",
        "datetime": "Identity",
        "one_hot": "City",
        "ordinal": "unknown",
        "embedding": "zone",
    }
    data = {
        "train": str(scratch / "rows.csv"),
        "label": "y",
        "features": {k: [v] for k, v in features.items()},
    }
    table = load_table(load_settings([{"data": data}])[0].data)
    dataset, networks = table.encode(scratch / "arrays", ["robust", "quantile"]), []
    for space in SPACES:
        config = Space.model_validate(space).configure({})
        networks.append(
            TrainedNetwork(config, {}, build_network(config, dataset, 0).get_weights(), 1 / len(SPACES))
        )
    info = {"objective": {"name": "log_loss"}}
    plan = ExportPlan(networks, dataset, EDGE, ["log_loss"], table.sample(40), None, info, {})
    (folder := scratch / "best").mkdir()
    before = MlpTrainer(None, dataset).write(plan, folder)
    info = conversion.add_converted(folder, before, EDGE, plan.sample, run_here)
    return SimpleNamespace(
        folder=folder,
        before=before,
        info=info,
        sample=plan.sample,
        rows=scratch / "rows.csv",
        model=Model(folder),
    )


def test_both_convert_without_a_saved_model_being_asked_for(export):
    assert export.info.get("failed_formats") is None
    assert json.loads((export.folder / "info.json").read_text())["formats"] == ["keras", *EDGE]
    assert not {"saved_model", conversion.EXPECTED_FILE} & {path.name for path in export.folder.iterdir()}


@pytest.mark.parametrize("name", EDGE)
@pytest.mark.parametrize("rows", [slice(None), slice(-2, -1)], ids=["many rows", "one row, all missing"])
def test_it_agrees_with_keras_where_there_is_no_tensorflow(export, name, rows, tmp_path):
    inputs = {export.info["inputs"][k]: v[rows] for k, v in with_awkward_rows(export.sample.inputs).items()}
    expected = in_batches(tensorflow_runner(export.model.keras), inputs)
    got = outputs_of(export.folder, name, inputs, tmp_path)
    np.testing.assert_allclose(got["probabilities"], expected["probabilities"], rtol=1e-4)
    assert list(got["prediction"]) == list(expected["prediction"])


def test_a_converter_that_crashes_leaves_the_rest_whole(export, tmp_path):
    folder = shutil.copytree(export.folder, tmp_path / "best")
    with local_pool(1) as executor:
        jobs = iter([partial(os._exit, 134), partial(len, "")])
        info = conversion.add_converted(
            folder, export.before, EDGE, export.sample, lambda _: executor.map([next(jobs)])
        )
    assert (info["formats"], list(info["failed_formats"])) == (["keras", "onnx"], ["litert"])
    assert sorted(path.name for path in folder.glob("model.*")) == ["model.keras", "model.onnx"]
    with pytest.raises(RunError, match=r"could not be converted to litert.*holds it as keras, onnx"):
        conversion.refuse_failed_formats(Model(folder).info, folder)


def test_a_file_that_predicts_something_else_is_not_kept(export, tmp_path, monkeypatch):
    from hpsearch.models.export import to_litert

    folder = shutil.copytree(export.folder, tmp_path / "best")
    (folder / "saved_model").mkdir()
    np.savez(folder / conversion.EXPECTED_FILE, probabilities=np.full((42, 3), 1 / 3))
    monkeypatch.setattr(to_litert, "write", lambda *_: None)
    info = conversion.add_converted(folder, export.before, ["litert"], export.sample, run_here)
    assert "differ from the trained model's" in info["failed_formats"]["litert"]
    assert not (folder / "model.tflite").exists()


DAMAGES = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "something else": lambda content: b"<html>Not Found</html>",
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    ("file", "absent"),
    [
        ("model.onnx", []),
        ("model.tflite", ["onnxruntime"]),
        ("model.keras", ["onnxruntime", "ai_edge_litert.interpreter"]),
    ],
)
def test_a_damaged_file_is_named(export, tmp_path, monkeypatch, file, absent, damage):
    path = shutil.copytree(export.folder, tmp_path / "best") / file
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    for module in absent:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"{re.escape(str(path))}: cannot be loaded.*export the model again"):
        Model(path.parent).predict(export.rows)


def test_a_keras_file_that_is_cut_short_is_not_called_missing(export, tmp_path):
    with pytest.raises(InputError, match=r"model\.keras: cannot be loaded: it is missing"):
        load_keras(tmp_path)
    (tmp_path / "model.keras").write_bytes((export.folder / "model.keras").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"model\.keras: cannot be loaded: it is cut short"):
        load_keras(tmp_path)


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    "part", ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
)
def test_a_damaged_saved_model_is_named(tmp_path, part, damage):
    import tensorflow as tf

    tf.saved_model.save(tf.train.Checkpoint(weights=tf.Variable(np.ones(99))), tmp_path / "saved_model")
    path = tmp_path / "saved_model" / part
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    with pytest.raises(InputError, match=r"saved_model: cannot be loaded.*export the model again"):
        load_saved_model(tmp_path)


def test_a_runtime_that_is_not_installed_is_passed_over(export, monkeypatch):
    expected = export.model.predict(export.rows).drop("prediction")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    np.testing.assert_allclose(
        Model(export.folder).predict(export.rows).drop("prediction"), expected, rtol=1e-4
    )
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    assert light_runner(export.folder, EDGE) is None


def test_a_missing_converter_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(InputError, match=r'onnx needs tf2onnx.*pip install "\.\[onnx\]"'):
        conversion.require_converters(["keras", "onnx"])


@pytest.mark.filterwarnings("ignore::hpsearch.base.errors.DataWarning")
def test_row_losses_average_to_the_metric_and_keep_their_row_numbers(export, tmp_path):
    rows = pl.read_csv(export.rows).head(4).with_columns(y=pl.Series(["mid", None, "new", "löw"]))
    scores = export.model.evaluate(rows, losses=tmp_path / "losses.csv")
    losses = pl.read_csv(tmp_path / "losses.csv")
    assert losses.select("row", "label").rows() == [(1, "mid"), (3, None), (4, "löw")]
    assert losses["loss"].mean() == pytest.approx(scores["log_loss"])


@pytest.mark.parametrize(
    ("objective", "metric"), [("mae", "mae"), ("mape", "mape"), ("rmse", "mse"), ("r2", "mse")]
)
def test_a_regression_row_loss_follows_the_objective(objective, metric):
    labels, predictions, weights = np.array([[2, -4, 1], [3, -1, 1], [1, 2, 3]], np.float32)
    examples = Examples({}, labels, weights, positions=np.arange(3))
    table = loss_table(examples, predictions, objective, Regression(column="y"))
    expected = score([metric], labels, predictions, weights)[metric]
    assert np.average(table["loss"], weights=table["weight"]) == pytest.approx(expected)
