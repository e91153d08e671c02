"""A logged model has a signature, and still takes whatever the export takes."""

import json
import sys

import keras
import numpy as np
import pandas as pd
import pytest

from hpsearch.models.export.mlflow_model import log_model
from hpsearch.models.export.model import Model
from tests.export.exports import exported
from tests.user_models.test_arrays import X, Y, search, two_by_two

pytestmark = pytest.mark.filterwarnings("ignore::hpsearch.base.errors.DataWarning")


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """From an export's folder to the model that MLflow loads."""
    import mlflow

    store = tmp_path_factory.mktemp("mlflow")
    mlflow.set_tracking_uri(f"sqlite:///{store}/mlflow.db")
    client = mlflow.MlflowClient()
    experiment = client.create_experiment("models", store.as_uri())

    def logged(folder):
        uri = log_model(client, experiment, client.create_run(experiment).info.run_id, folder, {})
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(sys, "path", sys.path.copy())  # MLflow puts the model's own code first.
            return mlflow.pyfunc.load_model(uri)

    yield logged
    mlflow.set_tracking_uri(None)


def outputs_of(model):
    return {column.name: column.type.name for column in model.metadata.get_output_schema()}


def served(model, request):
    from mlflow.pyfunc.scoring_server import invocations

    answer = invocations(json.dumps(request), "application/json", model, model.metadata.get_input_schema())
    return pd.DataFrame(json.loads(answer.response)["predictions"])


def test_a_model_of_a_table(logged, tmp_path):
    model = logged(folder := exported(tmp_path, task="binary"))
    assert sorted(model.metadata.get_input_schema().input_names()) == ["age", "colour", "shop", "size"]
    assert outputs_of(model) == {"prediction": "string", "probability_no": "float", "probability_sí": "float"}

    rows = {"size": [9.0, 12.0], "age": [None, 2.0], "colour": ["grün", None], "shop": ["shop 1", "new"]}
    frame = pd.DataFrame(rows)
    expected = Model(folder).predict(frame)["probability_sí"]
    for given in (
        frame,
        frame.astype({"size": int, "age": "Int64", "colour": "category", "shop": "string"}),
        frame.assign(size=["9", "12.0"], extra=1).set_axis([7, 7]),
        frame.to_dict("records"),
        rows,
        rows | {"size": ["9", "12"], "age": ["", "2"], "colour": ["grün", ""]},
    ):
        np.testing.assert_allclose(model.predict(given)["probability_sí"], expected, rtol=1e-6)
    split = {"columns": list(rows), "data": list(zip(*rows.values(), strict=True))}
    for request in ({"dataframe_split": split}, {"inputs": rows}):
        np.testing.assert_allclose(served(model, request)["probability_sí"], expected, rtol=1e-6)
    assert model.predict(frame.head(0)).shape == (0, 3)


def test_a_model_of_one_array(logged, tmp_path):
    def build(hp):
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy")
        return model

    own = search(tmp_path, lambda: {"train": (X, Y)}, build).model
    model, expected = logged(own.path), own.keras(X)
    [spec] = model.metadata.get_input_schema()
    assert (spec.name, spec.type, spec.shape) == (None, np.float32, (-1, 4))
    assert outputs_of(model) == {"prediction": "string"} | {f"probability_{n}": "float" for n in range(3)}
    for given in (X, X.astype(float), X.tolist(), pd.DataFrame(X)):
        np.testing.assert_allclose(model.predict(given).iloc[:, 1:], expected, atol=1e-6)
    np.testing.assert_allclose(served(model, {"inputs": X.tolist()}).iloc[:, 1:], expected, atol=1e-6)


@pytest.mark.slow
def test_a_model_of_several_arrays(logged, tmp_path):
    x = {"a": X[:, :1], "b": X[:, 1:]}
    own = search(tmp_path, lambda: {"train": (x, [Y, X.sum(axis=1)])}, two_by_two).model
    model = logged(own.path)
    assert {spec.name: spec.shape for spec in model.metadata.get_input_schema()} == {
        "a": (-1, 1),
        "b": (-1, 3),
    }
    assert outputs_of(model) == dict.fromkeys(["kind_0", "kind_1", "kind_2", "sum"], "float")
    np.testing.assert_allclose(model.predict(x), np.hstack(own.keras(x)), atol=1e-6)
