"""Real models, searched and exported in the test's own process."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import hpsearch
from hpsearch.base.errors import InputError, RunError
from hpsearch.base.trial import Outcome, Trial
from hpsearch.trials.context import TrialContext
from tests.small_tables import set_up, table
from tests.user_models.running import run, settings_with

REPRODUCE = {"export": {"retrain_on": "train"}}
SIGNS = """
def load():
    x = np.random.default_rng(0).normal(size=(64, 4))
    return {"train": (x, (x[:, 0] > 0).astype(int))}
"""


@pytest.mark.parametrize(
    ("task", "last", "loss"),
    [
        ("binary", "1, 'sigmoid'", "'binary_crossentropy'"),
        ("binary", "2", "keras.losses.SparseCategoricalCrossentropy(from_logits=True)"),
        ("multiclass", "3, 'softmax'", "'categorical_crossentropy'"),
    ],
)
def test_a_table_is_served_from_raw_columns_whatever_the_last_layer(tmp_path, task, last, loss):
    code = f"""
    def model(hp):
        model = keras.Sequential([layers.Dense(hp.Int("units", 8, 16), "relu"), layers.Dense({last})])
        model.compile(keras.optimizers.Adam(0.05), {loss})
        return model
    """
    table(seed=1).write_csv(tmp_path / "held.csv")
    layer = {"data": {"validation": str(tmp_path / "held.csv")}, "training": {"epochs": 4}}
    finished, _ = run(settings_with(tmp_path, code, layer, REPRODUCE, task=task))
    scores = hpsearch.load(tmp_path / "out").evaluate(tmp_path / "held.csv")
    calibrated = finished.info.get("calibration", {})
    assert calibrated.get("log_loss_before", scores["log_loss"]) == pytest.approx(finished.best.value, 1e-4)
    assert scores["log_loss"] == pytest.approx(calibrated.get("log_loss_after", finished.best.value), 1e-4)
    assert scores["accuracy"] > 0.75


def test_a_custom_layer_is_exported_as_a_saved_model(tmp_path):
    code = """
    class InLabelUnits(layers.Layer):
        def call(self, x):
            return 5000 + 1000 * x

    def model(hp):
        model = keras.Sequential([layers.Dense(1), InLabelUnits()])
        model.compile(keras.optimizers.Adam(0.1), "mse")
        return model
    """
    finished, _ = run(settings_with(tmp_path, code, {"training": {"epochs": 5, "metrics": ["val_loss"]}}))
    assert finished.best.metrics["loss"] == pytest.approx(finished.best.value**2, rel=1e-3)
    assert finished.info["formats"] == ["saved_model"]
    assert hpsearch.load(tmp_path / "out").evaluate(table(seed=1))["r2"] > 0.7


@pytest.mark.parametrize(
    "body",
    [
        "model.fit(x, y, epochs=hp.Int('passes', 5, 9), **kwargs)",
        "[each.on_epoch_end(n) for n in range(hp.Int('passes', 5, 9)) for each in kwargs['callbacks']]",
        "[(c.set_model(model), c.on_train_begin(logs={}), c.on_epoch_begin(epoch=n, logs={}), "
        "c.on_train_batch_begin(batch=0), c.on_batch_end(batch=0, logs={}), c.on_test_end(logs={}), "
        "c.on_epoch_end(epoch=n, logs={'loss': 1.0})) "
        "for n in range(hp.Int('passes', 5, 9)) for c in kwargs['callbacks']]",
    ],
    ids=["fit", "own loop", "by keyword"],
)
def test_an_overridden_fit_draws_values_and_is_pruned(tmp_path, body):
    code = f"""{SIGNS}
class model(keras_tuner.HyperModel):
    def build(self, hp):
        return keras.Sequential([layers.Dense(1)])

    def fit(self, hp, model, x, y, **kwargs):
        model.compile("sgd", keras.losses.BinaryCrossentropy(from_logits=True))
        {body}
        raise AssertionError("it was not stopped")
    """
    trainable = set_up(settings_with(tmp_path, code, {"training": {"epochs": 9}}), tmp_path)
    trial = Trial(0, {}, 0, None, trainable.settings.space.configure({}), trainable.settings.objective)
    heard = []

    def report(message):
        heard.append(getattr(message, "name", None) or message.epoch)
        return 7 if heard[-1] == "passes" else message.epoch < 2

    result = trainable.trainer()()(TrialContext(trial, report))
    assert (heard, result.outcome) == (["passes", 1, 2], Outcome.PRUNED)


def test_a_trial_that_fails_or_diverges_is_that_trial_alone(tmp_path):
    code = """
    def model(hp):
        rate = hp.Choice("rate", [0.01, 1e20, -1.0])
        assert rate > 0, "no good"
        model = keras.Sequential([layers.Dense(1)])
        model.compile(keras.optimizers.SGD(rate), "mse")
        return model
    """
    finished, _ = run(settings_with(tmp_path, code, {"study": {"trials": 9}}), export=False)
    by_rate = {trial.params["rate"]: trial for trial in finished.trials}
    assert len(finished.trials) == 3
    assert [by_rate[rate].outcome for rate in (0.01, 1e20, -1)] == ["completed", "diverged", "failed"]
    assert by_rate[-1].reason == "mine.py:6: AssertionError: no good"


def test_kerastuners_fatal_error_stops_the_search(tmp_path):
    code = """
    def model(hp):
        if hp.Int("units", 1, 1000) > 1:
            raise keras_tuner.errors.FatalValueError("too large")
        model = keras.Sequential([layers.Dense(1)])
        model.compile("sgd", "mse")
        return model
    """
    with pytest.raises(RunError, match=r"Trial 0 stopped the search: mine.py:6: FatalValueError: too large"):
        run(settings_with(tmp_path, code, {"study": {"trials": 9}}))


def test_datasets_of_sequences_are_trained_on_as_they_are(tmp_path):
    code = """
    def rows(seed):
        x = np.random.default_rng(seed).integers(5, size=(64, 6))
        return tf.data.Dataset.from_tensor_slices(({"words": x}, x % 3)).shuffle(64).batch(16)

    def load():
        return {"train": rows(0), "validation": rows(1), "test": rows(2)}

    def model(hp):
        words = keras.Input((None,), dtype="int64", name="words")
        model = keras.Model({"words": words}, layers.Softmax()(layers.Embedding(5, 3)(words)))
        model.compile(keras.optimizers.Adam(0.3), "sparse_categorical_crossentropy")
        return model
    """
    layer = {"objective": "accuracy", "export": {"formats": ["keras", "saved_model"]}}
    info = run(settings_with(tmp_path, code, layer))[0].info
    assert (info["task"], info["retrained_on"], info["test"]) == ("multiclass", "train", {"accuracy": 1})
    loaded = tf.saved_model.load(str(tmp_path / "out/best/saved_model"))
    assert loaded.serve({"words": tf.constant([[4, 2]], tf.int64)}).numpy().argmax(-1).tolist() == [[1, 2]]
    with pytest.raises(InputError, match="Expected a dict of arrays under words"):
        hpsearch.load(tmp_path / "out").predict(table())


def test_what_fit_adapted_is_exported_and_an_edit_is_noticed(tmp_path):
    code = f"""{SIGNS.replace("normal(", "normal(0, 50, ")}
class model(keras_tuner.HyperModel):
    def build(self, hp):
        model = keras.Sequential([keras.Input((4,)), layers.Normalization(), layers.Dense(1, "sigmoid")])
        model.compile(keras.optimizers.Adam(0.3), "binary_crossentropy")
        return model

    def fit(self, hp, model, x, y, validation_data):
        model.layers[0].adapt(x)
        model.fit(x, y, epochs=hp.Fixed("passes", 5), verbose=0)
    """
    run(settings_with(tmp_path, code), export=False)
    finished, recorder = run(settings_with(tmp_path, code + "# edited"))
    assert finished.info["params"] == {"passes": 5}
    assert finished.best.rerun_of == 0 and any("has changed" in notice for notice in recorder.notices)
    exported = keras.saving.load_model(tmp_path / "out/best/model.keras")
    low, high = exported(np.array([[-20.0, 0, 0, 0], [20, 0, 0, 0]])).numpy().ravel()
    assert 0.01 < low < 0.5 < high < 0.99
