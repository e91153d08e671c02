"""Models on a loader's arrays, from the search to `predict` and `evaluate`."""

import json
import subprocess
import sys

import keras
import numpy as np
import polars as pl
import pytest
import tensorflow as tf

import hpsearch
from hpsearch.base.errors import InputError
from tests.cli.in_process import succeeding
from tests.export.exports import jobs_in_process
from tests.user_models.running import run, settings_with

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 4)).astype("float32")
Y, WEIGHTS = X[:, :3].argmax(axis=1), RANDOM.uniform(0, 3, 60)


def search(folder, load, build, **layer):
    space = {"data": {"loader": load} | layer.pop("data", {}), "model": build, "output": str(folder)}
    small = {"training": {"epochs": 2}, "study": {"trials": 1}, "export": {"formats": "keras"}}
    with jobs_in_process():
        return hpsearch.run(space, small, layer)


def linear(hp):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(hp.Float("rate", 0.2, 0.6)), loss)
    return model


@pytest.fixture(scope="module")
def weighted(tmp_path_factory):
    def load():
        rows = X, Y, WEIGHTS
        return {"train": rows[:2], "validation": rows, "test": rows}

    return search(tmp_path_factory.mktemp("weighted"), load, linear, export={"retrain_on": "train"})


def test_weights_count_in_the_search_the_test_and_evaluate(weighted, tmp_path):
    model = weighted.model
    losses = keras.losses.sparse_categorical_crossentropy(Y, model.keras(X), from_logits=True)
    expected = pytest.approx(np.average(losses, weights=WEIGHTS), rel=1e-4)
    np.savez(tmp_path / "rows.npz", x=X, y=Y, sample_weight=WEIGHTS)
    from_file = json.loads(succeeding("evaluate", model.path, tmp_path / "rows.npz", "--json")[0])
    assert weighted.best.value == expected
    for scores in (model.info["test"], model.evaluate((X, Y, WEIGHTS)), from_file):
        assert scores["log_loss"] == expected
    model.evaluate((X, Y), losses=tmp_path / "losses.csv")
    np.testing.assert_allclose(pl.read_csv(tmp_path / "losses.csv")["loss"], losses, atol=1e-5)


def test_predict_takes_a_file_or_an_array(weighted, tmp_path):
    np.save(tmp_path / "x.npy", X.astype("float64"))
    succeeding("predict", weighted.output, tmp_path / "x.npy", "-o", tmp_path / "out.csv")
    for predicted in (pl.read_csv(tmp_path / "out.csv"), weighted.model.predict(X)):
        np.testing.assert_allclose(predicted[:, 1:], tf.nn.softmax(weighted.model.keras(X)), atol=1e-5)
        assert predicted["prediction"].cast(int).to_list() == predicted[:, 1:].to_numpy().argmax(1).tolist()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, 'the array "y" is missing. It holds: x'),
        ({"x": X[:, :2], "y": Y}, r"rows of shape \(2,\), but the model takes \(4,\)"),
        ({"x": X, "y": Y[:5]}, "y has 5"),
        ({"x": X, "y": X[:, :2]}, "do not fit outputs"),
        ({"x": X.astype(str), "y": Y}, "but the model takes float32"),
        ({"x": X.astype(object), "y": Y}, "cannot be read"),
        ({"x": X, "y": Y, "sample_weight": -WEIGHTS}, "none negative"),
    ],
)
def test_arrays_that_do_not_fit(weighted, tmp_path, arrays, message):
    np.savez(tmp_path / "rows.npz", **arrays)
    with pytest.raises(InputError, match=message):
        weighted.model.evaluate(tmp_path / "rows.npz")


def two_by_two(hp):
    inputs = {"b": keras.Input((3,), name="b"), "a": keras.Input((1,), name="a")}
    joined = keras.layers.Concatenate()([inputs["a"], inputs["b"]])
    outputs = [
        keras.layers.Dense(3, "softmax", name="kind")(joined),
        keras.layers.Dense(1, name="sum")(joined),
    ]
    model = keras.Model(inputs, outputs)
    model.compile(keras.optimizers.Adam(0.1), ["sparse_categorical_crossentropy", "mse"])
    return model


@pytest.mark.parametrize("formats", [[], pytest.param(["litert", "onnx"], marks=pytest.mark.slow)])
def test_several_inputs_and_outputs(tmp_path, formats):
    rows = {"a": X[:, :1], "b": X[:, 1:]}, [Y, X.sum(axis=1)]
    export = {"retrain_on": "train", "formats": ["keras", *formats]}
    result = search(
        tmp_path, lambda: dict.fromkeys(["train", "validation", "test"], rows), two_by_two, export=export
    )
    model = result.model
    assert (model.info["task"], model.info["formats"]) == (None, ["keras", *formats])
    np.savez(tmp_path / "rows.npz", x_a=X[:, :1], x_b=X[:, 1:], y_0=Y, y_1=X.sum(axis=1))
    assert model.evaluate(tmp_path / "rows.npz") == pytest.approx(model.info["test"], rel=1e-5)
    assert model.evaluate(rows)["loss"] == pytest.approx(result.best.value, rel=1e-5)
    predicted = model.predict(rows[0])
    assert predicted.columns == ["kind_0", "kind_1", "kind_2", "sum"]
    np.testing.assert_allclose(predicted, np.hstack(model.keras(rows[0])), atol=1e-6)
    assert "kind_loss" in (tmp_path / "report.html").read_text("utf-8")


AUTOENCODER = """
def load():
    x = np.random.default_rng(0).normal(size=(64, 1)) * np.ones(4)
    return {"train": x}

class Autoencoder(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = layers.Dense(1), layers.Dense(4)

    def train_step(self, data):
        x = keras.utils.unpack_x_y_sample_weight(data)[0]
        with tf.GradientTape() as tape:
            error = tf.reduce_mean(tf.square(self.decoder(self.encoder(x)) - x))
        self.optimizer.apply(tape.gradient(error, self.trainable_weights), self.trainable_weights)
        return {"error": error}

def model(hp):
    model = Autoencoder()
    model.compile(keras.optimizers.SGD(0.2))
    return model
"""


def test_no_labels_and_a_model_that_only_its_train_step_can_run(tmp_path):
    layer = {"objective": {"name": "error", "direction": "minimize"}, "training": {"epochs": 20}}
    finished, _ = run(settings_with(tmp_path, AUTOENCODER, layer))
    assert finished.best.value < 0.01 and finished.best.metrics["parameters"] == 13
    assert "call" in finished.info["weights_only"]
    assert (tmp_path / "out/best/model.weights.h5").is_file()


@pytest.mark.slow
def test_a_registered_layer_gets_model_keras_and_predicts_without_its_code(tmp_path):
    code = """
    def load():
        return {"train": (np.eye(8), np.linspace(0, 1, 8))}

    @keras.saving.register_keras_serializable("mine")
    class Doubled(layers.Layer):
        def call(self, x):
            return 2 * x

    def model(hp):
        model = keras.Sequential([keras.Input((8,)), layers.Dense(1), Doubled()])
        model.compile("sgd", "mse")
        return model
    """
    info = run(settings_with(tmp_path, code))[0].info
    assert (info["formats"], info["custom_objects"]) == (["saved_model", "keras"], ["mine>Doubled"])
    expected = hpsearch.load(tmp_path / "out").keras(np.eye(8))[:, 0]
    keras.saving.get_custom_objects().clear()
    model = hpsearch.load(tmp_path / "out")
    np.testing.assert_allclose(model.predict(np.eye(8))["prediction"], expected, rtol=1e-5)
    with pytest.raises(InputError, match="Import the code that registers mine>Doubled"):
        _ = model.keras


def test_folds_of_arrays_are_exported_as_their_average(tmp_path):
    layer = {"data": {"folds": 2}, "export": {"retrain_on": "train"}, "training": {"epochs": 4}}
    model = search(tmp_path, lambda: {"train": (X, Y)}, linear, **layer).model
    folds = [each for each in model.keras.layers if isinstance(each, keras.Model)]
    assert len(folds) == 2 and not np.allclose(folds[0](X), folds[1](X))
    average = np.mean([tf.nn.softmax(each(X)) for each in folds], axis=0)
    np.testing.assert_allclose(model.predict(X)[:, 1:], average, atol=1e-5)
    assert model.evaluate((X, Y))["accuracy"] > 0.8


NOTEBOOK = """
import hpsearch, keras, keras_tuner, numpy as np

class Mine(keras_tuner.HyperModel):
    def __init__(self, units):
        super().__init__()
        self.units = units

    def build(self, hp):
        model = keras.Sequential([keras.layers.Dense(hp.Fixed("units", self.units)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

x = np.eye(10)
space = {"model": Mine(3), "data": {"loader": lambda: {"train": (x, np.linspace(0, 1, 10))}}}
result = hpsearch.run(space, {"training": {"epochs": 1}}, trials=1, export=False)
print(result.best.params, result.best.outcome)
"""


@pytest.mark.slow
def test_a_hypermodel_that_is_in_no_file_reaches_a_worker(tmp_path):
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["{'units': 3} completed"], done.stderr
