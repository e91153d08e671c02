"""`hpsearch serve`, over real sockets on loopback."""

import base64
import http.client
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import numpy as np
import polars as pl
import pytest

from hpsearch.models.export.model import Model
from hpsearch.models.server import warning_log
from hpsearch.models.server.app import create_app, listen, server_for
from hpsearch.models.server.versions import Version, load_versions
from tests.cli.in_process import hpsearch
from tests.export.exports import exported
from tests.small_tables import table

PREDICT = "/v1/models/model:predict"
ROW = {"size": 11.5, "age": None, "colour": "grün", "my shop": "shop 2", "day": "2024-01-31"}
LIMIT = 100_000

pytestmark = pytest.mark.filterwarnings("ignore::hpsearch.base.errors.DataWarning")


def rows(count=300, seed=0):
    days = pl.Series([f"2024-01-{1 + at % 31:02}" for at in range(count)])
    return table(count, seed).rename({"shop": "my shop"}).with_columns(day=days)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Version 2 predicts a number from one column with LiteRT, and 10 a class from five with TensorFlow."""
    folder = tmp_path_factory.mktemp("served")
    one = {"data": {"features": {"numeric": ["size"], "one_hot": [], "embedding": []}}}
    five = {"data": {"features": {"embedding": ["my shop"], "datetime": ["day"]}}}
    number = exported(folder / "number", one, {"export": {"formats": ["litert"]}})
    grade = exported(
        folder / "grade", five, {"export": {"formats": ["saved_model"]}}, task="multiclass", frame=rows()
    )
    shutil.copytree(number, folder / "2")
    shutil.copytree(grade, folder / "10")
    return folder


@contextmanager
def serving(versions):
    server = server_for(create_app("model", versions, LIMIT))
    with listen("127.0.0.1", 0) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def port(models):
    with serving(load_versions(models)) as port:
        yield port


def call(port, path, body=None, **headers):
    content = json.dumps(body) if isinstance(body, dict | list) else body
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("GET" if body is None else "POST", path, content, headers)
        response = connection.getresponse()
        return response.status, json.load(response)


def test_twenty_clients_at_once_get_the_answers_of_predict(models, port):
    frames, together = [rows(5 + client, seed=client) for client in range(20)], threading.Barrier(20)

    def ask(frame):
        together.wait()
        return [
            call(port, PREDICT, {"instances": frame.to_dicts()})[1]["predictions"],
            call(port, PREDICT, {"inputs": frame.to_dict(as_series=False)})[1]["outputs"],
            call(port, "/v1/models/model/versions/2:predict", {"instances": frame.to_dicts()})[1][
                "predictions"
            ],
        ]

    with ThreadPoolExecutor(20) as clients:
        answers = list(clients.map(ask, frames))
    grade, number = Model(models / "10"), Model(models / "2")
    for frame, (by_row, by_column, numbers) in zip(frames, answers, strict=True):
        expected = grade.predict(frame)
        assert pl.DataFrame(by_row).to_dict(as_series=False) == by_column
        assert by_column["prediction"] == expected["prediction"].to_list()
        np.testing.assert_allclose(by_column["probabilities"], expected.drop("prediction"), atol=1e-5)
        np.testing.assert_allclose(numbers, number.predict(frame)["prediction"], rtol=1e-6)


def test_a_client_of_the_saved_model_needs_no_change(port):
    colour = {"b64": base64.b64encode("grün".encode()).decode()}
    theirs = {"size": 11.5, "age": float("nan"), "colour": colour, "my_shop": "shop 2", "day": 1706659200.0}
    expected = call(port, PREDICT, {"instances": [ROW]})
    assert expected[0] == 200
    assert call(port, PREDICT, {"signature_name": "serving_default", "instances": [theirs]}) == expected


@pytest.mark.parametrize(
    ("size", "read_as", "warning"), [(10**50, None, "too large"), (True, 1, '"true" count as 1 or 0')]
)
def test_a_stand_in_for_a_number_is_told(port, size, read_as, warning):
    got, expected = (
        call(port, PREDICT, {"instances": [ROW | {"size": each}]})[1] for each in (size, read_as)
    )
    assert got["predictions"] == expected["predictions"]
    assert any(warning in each for each in got["warnings"])


def test_odd_values_get_warnings_which_are_logged_without_flooding(models, caplog, monkeypatch):
    far = '"size" is far outside its training range in 1 of 3 rows, such as 5000.'
    missing = '"size" was never missing in training, but is in 1 of 3 rows.'
    with serving({1: Version(models / "2")}) as port:
        assert list(call(port, PREDICT, {"inputs": [9, 11]})[1]) == ["outputs"]
        for _ in range(4):
            status, answer = call(port, PREDICT, {"instances": [9, None, 5000]})
            assert (status, len(answer["predictions"]), answer["warnings"]) == (200, 3, [missing, far])
        assert caplog.messages == [f"{models / '2'}: {each}" for each in (missing, far)]
        monkeypatch.setattr(warning_log, "QUIET_SECONDS", 0)
        call(port, PREDICT, {"inputs": [9, 9, 5000]})
    assert caplog.messages[2:] == [f"{models / '2'}: {far} Not logged since the last one like it: 3 others."]


def test_the_only_input_needs_no_name(port):
    path = "/v1/models/model/versions/2:predict"
    expected = call(port, path, {"instances": [{"size": 9}, {"size": "11"}]})[1]["predictions"]
    assert call(port, path, {"instances": [9, 11]}) == (200, {"predictions": expected})
    assert call(port, path, {"inputs": [9, 11]}) == (200, {"outputs": expected})


def test_status_lists_the_versions(port):
    def listed(path):
        return [(each["version"], each["state"]) for each in call(port, path)[1]["model_version_status"]]

    assert listed("/v1/models/model") == [("10", "AVAILABLE"), ("2", "AVAILABLE")]
    assert listed("/v1/models/model/versions/2") == [("2", "AVAILABLE")]


def test_metadata_is_the_saved_models_signature(models, port):
    from google.protobuf.json_format import ParseDict
    from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    _, answer = call(port, "/v1/models/model/metadata")
    assert answer["model_spec"] == {"name": "model", "signature_name": "", "version": "10"}
    ours = ParseDict(answer["metadata"]["signature_def"]["signature_def"]["serving_default"], SignatureDef())
    saved = SavedModel.FromString((models / "10/saved_model/saved_model.pb").read_bytes())
    theirs = saved.meta_graphs[0].signature_def["serving_default"]
    for signature in (ours, theirs):
        for tensor in [*signature.inputs.values(), *signature.outputs.values()]:
            tensor.ClearField("name")
    assert ours == theirs


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        (PREDICT, "{", 400, "not valid JSON"),
        (PREDICT, b"\xff\xfe\xfd", 400, "not valid JSON"),
        pytest.param(PREDICT, "[" * 50_000, 400, "not valid JSON", id="deep"),
        (PREDICT, [ROW], 400, 'either "instances" or "inputs"'),
        (PREDICT, {"instances": [ROW], "inputs": ROW}, 400, 'either "instances" or "inputs"'),
        (PREDICT, {"instances": []}, 400, "one row or more"),
        (PREDICT, {"instances": [ROW], "signature_name": "x"}, 400, 'no signature "x"'),
        (PREDICT, {"instances": [ROW, [1]]}, 400, "Instance 2 must be an object"),
        (PREDICT, {"instances": [ROW, {"agee": 1}]}, 400, '2 lacks the input "age". Did you mean "agee"'),
        (PREDICT, {"instances": [ROW | {"size": "1\ud800"}]}, 400, "is not a number"),
        (PREDICT, {"instances": [ROW, ROW | {"size": "big"}]}, 400, 'row 2: "big" in "size" is not a number'),
        (PREDICT, {"instances": [ROW | {"day": "01/02/2024"}]}, 400, "ambiguous"),
        (PREDICT, {"instances": [ROW | {"age": [1]}]}, 400, '"age" holds lists'),
        (PREDICT, {"instances": [ROW | {"colour": {"b64": "?"}}]}, 400, "Base64"),
        (PREDICT, {"inputs": ROW}, 400, '"age" must be a list'),
        (PREDICT, {"inputs": {name: [1] for name in ROW} | {"day": [1, 2]}}, 400, '"day" has 2 values'),
        (PREDICT, {"instances": [ROW] * 1500}, 413, "larger than 100,000 bytes"),
        ("/v1/models/other:predict", {"instances": [ROW]}, 404, 'no model "other"'),
        ("/v1/models/model/versions/3", None, 404, "There are: 2, 10"),
        ("/v1/models/model:classify", {}, 404, "is not served"),
        (PREDICT, None, 404, "POST"),
    ],
)
def test_a_wrong_request_is_told_why(port, path, body, status, cause):
    found, answer = call(port, path, body)
    assert (found, list(answer)) == (status, ["error"])
    assert cause in answer["error"]


def test_the_limit_holds_for_a_body_of_undeclared_length(port):
    assert call(port, PREDICT, iter([b" " * LIMIT, b"{}"]))[0] == 413
    assert call(port, PREDICT, "{}", **{"Content-Encoding": "gzip"})[0] == 415


def test_the_command_listens_on_loopback_and_stops_on_sigterm(models):
    command = [sys.executable, "-m", "hpsearch", "serve", models / "number/out", "--port=0", "--name=price"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = urlsplit(process.stdout.readline().strip())
            answer = call(url.port, f"{url.path}/versions/1:predict", {"inputs": [9]})
        finally:
            process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.stderr.read()
    assert (url.hostname, url.path, process.returncode) == ("127.0.0.1", "/v1/models/price", 0)
    assert answer == (200, Version(models / "2").predict(b'{"inputs": [9]}'))


def test_what_keeps_it_from_starting_is_named(models, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in hpsearch("serve", models, "--port", taken.getsockname()[1])[2]
    assert "not a model folder" in hpsearch("serve", models / "nothing", "--port=0")[2]
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install ".[serve]"' in hpsearch("serve", models)[2]
