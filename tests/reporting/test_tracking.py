"""The trackers against a real MLflow server and, where it is installed, Google's emulator."""

import json
import socket
import threading
import time

import pytest

from hpsearch.base.errors import InputError
from hpsearch.base.trial import Outcome, TrialResult
from hpsearch.config.dimensions import Range
from hpsearch.config.loading import load_settings
from hpsearch.models.export.folder import ENCODING_FILE
from hpsearch.models.keras_tuner.trainable import complete
from hpsearch.reporting.tracking import session
from hpsearch.reporting.tracking.mlflow_server import Server
from hpsearch.reporting.tracking.pubsub import Topic
from hpsearch.search.loop import search
from hpsearch.search.opening import open_study
from hpsearch.storage.export_folder import INFO_FILE, write_json
from hpsearch.tabular.columns.numeric import Numeric
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.tasks.regression import Regression
from tests.reporting.searches import command, run, settings_with
from tests.reporting.services import (
    MlflowServer,
    PubsubEmulator,
    emulator_jar,
    free_port,
    refusing_proxy,
    runs_of,
)
from tests.study.fakes import FakeTrainer, objective
from tests.study.searching import FINGERPRINT, Crew, ThreadExecutor, trials_of, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MlflowServer(tmp_path_factory.mktemp("mlflow")) as server:
        yield server


@pytest.fixture(scope="module")
def topic(tmp_path_factory):
    if emulator_jar() is None:
        pytest.skip("needs Java and the Pub/Sub emulator of Google's Cloud SDK")
    from google.cloud import pubsub_v1

    with (
        PubsubEmulator(tmp_path_factory.mktemp("pubsub")) as emulator,
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", emulator.host)
        monkeypatch.setenv("UV_MLFLOW_PUBSUB_PROJECT", "project")
        monkeypatch.setenv("UV_MLFLOW_PUBSUB_TOPIC", "metrics")
        topic = Topic("project", "metrics")
        pubsub_v1.PublisherClient().create_topic(name=topic.path)
        yield topic


def curve(client, child, key="rmse"):
    return sorted((point.step, point.value) for point in client.get_metric_history(child.info.run_id, key))


def expected_curve(trial):
    return [(epoch, pytest.approx(objective(trial.params) + 1 / epoch)) for epoch in range(1, 6)]


def test_workers_that_start_together_share_one_parent_and_end_each_child(server, tmp_path):
    settings = settings_with(tmp_path / "shared", {"mlflow": server.uri}, trials=8)
    trainer = FakeTrainer(faults={1: "raise", 2: "diverge"}, pause=0.02)
    with Crew() as crew:
        for _ in range(3):
            crew.start(run, settings, trainer)
        assert crew.exit_codes() == [0, 0, 0]

    client, trials = server.client(), trials_of(settings)
    [parent], children = runs_of(client, "shared")
    assert [child.info.status for child in children] == ["FINISHED", "FAILED", "FAILED", *["FINISHED"] * 5]
    assert {child.data.tags["mlflow.parentRunId"] for child in children} == {parent.info.run_id}
    assert "the real cause" in children[1].data.tags["reason"]
    assert children[0].data.params.items() >= {name: str(v) for name, v in trials[0].params.items()}.items()
    assert children[0].data.params["training.epochs"] == "5"
    assert curve(client, children[0]) == expected_curve(trials[0])
    assert children[0].data.metrics["best_rmse"] == trials[0].value
    assert parent.info.status == "FINISHED"
    assert parent.data.metrics["best_rmse"] == min(trial.value for trial in trials if trial.value)


def test_a_killed_search_leaves_no_run_open_and_resumes_under_the_same_parent(server, tmp_path):
    settings, client = settings_with(tmp_path / "killed", {"mlflow": server.uri}, trials=2), server.client()

    def statuses():
        groups = runs_of(client, "killed") if client.get_experiment_by_name("killed") else ()
        return [[each.info.status for each in group] for group in groups]

    with Crew() as crew:
        crew.start(run, settings, FakeTrainer(faults={1: "hang"}))
        wait_until(lambda: time.sleep(0.3) or statuses() == [["RUNNING"], ["FINISHED", "RUNNING"]], 250)
    wait_until(lambda: time.sleep(0.3) or statuses() == [["KILLED"], ["FINISHED", "KILLED"]])
    assert run(settings)[1] == []
    assert statuses() == [["FINISHED"], ["FINISHED", "KILLED", "FINISHED"]]


def search_and_export(settings, folder, before_closing=lambda: None):
    """Returns the notices."""
    notices, best = [], folder / "best"
    (best / ENCODING_FILE).parent.mkdir(parents=True)
    encoding = Encoding(features=[Numeric(column="x")], scalings={}, label=Regression(column="y"))
    (best / ENCODING_FILE).write_text(encoding.model_dump_json())
    write_json(best / INFO_FILE, info := {"format_version": 1, "formats": ["keras"]})
    with open_study(settings, FINGERPRINT) as study:
        tracking = session.Tracking(session.trackers_for(settings), settings, study, notices.append)
        search(study, ThreadExecutor(), FakeTrainer(), listeners=[tracking], wait_for_others=False)
        tracking.exported(best, info)
        before_closing()
        tracking.close("finished")
    return notices


def assert_ended_without_a_model(client, experiment):
    [parent], _ = runs_of(client, experiment)
    assert (parent.info.status, parent.data.tags.get("best_trial")) == ("FINISHED", "0")
    assert "best_rmse" in parent.data.metrics
    assert "hpsearch.export" not in parent.data.tags  # so the next command sends it again


@pytest.mark.parametrize(
    ("path", "status", "body"),
    [
        ("mlflow-artifacts", 403, b'{"error_code": "PERMISSION_DENIED"}'),
        ("logged-models", 404, b"<h1>Not Found</h1>"),
    ],
    ids=["files denied", "old server"],
)
def test_a_refused_model_leaves_the_parent_finished(server, tmp_path, path, status, body):
    with refusing_proxy(server, path, status, body) as uri:
        settings = settings_with(tmp_path / f"refused-{status}", {"mlflow": uri}, trials=1)
        [warning] = search_and_export(settings, tmp_path)
    assert_ended_without_a_model(server.client(), f"refused-{status}")
    assert "MLflow refused" in warning


def test_an_upload_that_hangs_leaves_the_parent_finished(server, tmp_path):
    with refusing_proxy(server, "mlflow-artifacts", None, uploading := threading.Event()) as uri:
        settings = settings_with(tmp_path / "hanging", {"mlflow": uri, "flush_timeout": 8}, trials=1)
        [warning] = search_and_export(settings, tmp_path, uploading.wait)
    assert_ended_without_a_model(server.client(), "hanging")
    assert "had not caught up" in warning


def test_an_unwritable_artifact_folder_leaves_the_parent_finished(server, tmp_path):
    (tmp_path / "file").touch()
    server.client().create_experiment("unwritable", (tmp_path / "file" / "artifacts").as_uri())
    settings = settings_with(tmp_path / "unwritable", {"mlflow": server.uri}, trials=1)
    [warning] = search_and_export(settings, tmp_path)
    assert_ended_without_a_model(server.client(), "unwritable")
    assert "MLflow refused" in warning


def test_the_default_database_is_in_the_output_folder_whatever_its_name(tmp_path, monkeypatch):
    import mlflow

    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    settings = settings_with(tmp_path / "why? 100%41 #é", {"mlflow": True}, trials=1, name="odd")
    assert search_and_export(settings, tmp_path) == []
    assert {path.name for path in tmp_path.iterdir()} == {"best", settings.output.name}
    assert (settings.output / "mlflow.db").is_file()
    assert list(settings.output.glob("mlartifacts/**/MLmodel"))
    [parent], _ = runs_of(mlflow.MlflowClient(Server.of(settings).uri), "odd")
    assert parent.info.status == "FINISHED"


def test_parameters_declared_after_the_first_epoch_reach_both_trackers(server, tmp_path):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata

    def train(trial):
        for epoch, name in enumerate(["early", "late"], 1):
            trial.suggest(name, Range(0.0, 1.0))
            trial.report(epoch, {"rmse": 1.0})
        trial.suggest("seed", Range(1, 9))
        return TrialResult(Outcome.COMPLETED, 1.0, 1)

    (tmp_path / "model.py").touch()
    tree = {
        "data": {"train": "rows.csv", "label": "y"},
        "model": f"{tmp_path}/model.py:build",
        "study": {"name": "late", "trials": 1},
        "tracking": {"mlflow": server.uri, "tensorboard": True, "flush_timeout": 250},
        "output": str(tmp_path),
    }
    [trial], notices = run(complete(load_settings([tree])[0], Regression(column="y")), lambda: train)
    assert notices == []
    [child] = runs_of(server.client(), "late")[1]
    logged = [child.data.params.get(key) for key in ("early", "late", "declared.seed")]
    assert logged == [str(trial.params[name]) for name in ("early", "late", "seed")]
    board = EventAccumulator(str(tmp_path / "tensorboard" / "late-trial-0000")).Reload()
    content = board.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    shown = metadata.parse_session_start_info_plugin_data(content).hparams
    assert {name: value.number_value for name, value in shown.items()} == trial.params


def test_a_dead_server_costs_one_warning_and_spares_the_other_trackers(tmp_path):
    uri = f"http://me:secret@127.0.0.1:{free_port()}"
    trials, notices = run(settings_with(tmp_path / "dead", {"mlflow": uri, "tensorboard": True}))
    assert [trial.outcome for trial in trials] == ["completed"] * 3
    [warning] = notices
    assert "MLflow is failing" in warning
    assert "secret" not in warning
    assert len(list(tmp_path.glob("dead/tensorboard/*/events.*"))) == 3


def test_a_server_that_never_answers_is_left_behind(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        tracking = {"mlflow": f"http://127.0.0.1:{silent.getsockname()[1]}", "flush_timeout": 0.5}
        trials, notices = run(settings_with(tmp_path / "silent", tracking))
    assert len(trials) == 3
    assert notices == ["Warning: MLflow had not caught up by the end, so it lacks the latest results."]


def test_a_message_from_a_trial_reaches_mlflow_once_through_the_relay(server, topic, tmp_path):
    from google.cloud import pubsub_v1

    subscriber, client = pubsub_v1.SubscriberClient(), server.client()
    copies = subscriber.create_subscription(
        name="projects/project/subscriptions/copies", topic=topic.path
    ).name
    subscriber.create_subscription(name="projects/project/subscriptions/metrics-mlflow", topic=topic.path)
    tracking = {"mlflow": server.uri, "pubsub": True}
    [trial], notices = run(settings_with(tmp_path / "relayed", tracking, trials=1))
    [child] = runs_of(client, "relayed")[1]
    assert notices == []
    assert (child.info.status, child.data.params["seed"]) == ("FINISHED", str(trial.seed))
    assert child.data.metrics == {}

    sent = [
        each.message.data for each in subscriber.pull(subscription=copies, max_messages=99).received_messages
    ]
    message = next(each for each in map(json.loads, sent) if each["metrics"][0]["key"] == "rmse")
    assert message.keys() == {"run_id", "metrics"}
    assert message["run_id"] == child.info.run_id
    assert message["metrics"][0].keys() == {"key", "value", "timestamp", "step"}
    assert child.info.start_time <= message["metrics"][0]["timestamp"] <= child.info.end_time

    stray = json.dumps(message | {"run_id": "0" * 32}).encode()
    for data in [*sent, b"not JSON", stray]:
        pubsub_v1.PublisherClient().publish(topic.path, data).result()
    space = tmp_path / "space.yaml"
    space.write_text(json.dumps({"data": {"train": "rows.csv", "label": "y"}, "tracking": tracking}))
    down = command("relay", space, "--drain", "--set", f"tracking.mlflow=http://127.0.0.1:{free_port()}")
    assert down.returncode == 1
    assert "No message is lost" in down.stderr
    relayed = command("relay", space, "--drain")
    assert curve(client, child) == expected_curve(trial)
    assert "not JSON" in down.stderr + relayed.stderr
    assert relayed.returncode == 1
    assert "lacks their runs: 1" in relayed.stderr


def test_a_missing_topic_costs_one_warning_and_the_runs_still_end(server, topic, tmp_path):
    _, [warning] = run(settings_with(tmp_path / "untopical", {"mlflow": server.uri, "pubsub": "absent"}))
    assert "cannot be published to projects/project/topics/absent" in warning
    assert [child.info.status for child in runs_of(server.client(), "untopical")[1]] == ["FINISHED"] * 3


def test_tensorboard_reads_the_curves_and_the_hyperparameters(tmp_path):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import PyRecordReader_New
    from tensorboard.plugins.hparams import api_pb2, metadata

    settings = settings_with(tmp_path / "board", {"tensorboard": str(tmp_path / "logs")}, trials=1)
    [trial], _ = run(settings)
    [path] = tmp_path.glob("logs/board-trial-0000/events.out.tfevents.*")
    reader, values = PyRecordReader_New(str(path)), []
    while reader.curr_event is None or metadata.SESSION_END_INFO_TAG not in [v.tag for _, v in values]:
        reader.GetNext()
        event = Event.FromString(reader.record())
        values += [(event.step, value) for value in event.summary.value]
    assert [(step, v.simple_value) for step, v in values if v.tag == "rmse"] == expected_curve(trial)
    start = metadata.parse_session_start_info_plugin_data(values[0][1].metadata.plugin_data.content)
    assert start.hparams["learning_rate"].number_value == trial.params["learning_rate"]
    end = metadata.parse_session_end_info_plugin_data(values[-1][1].metadata.plugin_data.content)
    assert end.status == api_pb2.STATUS_SUCCESS


def test_what_is_missing_is_named_before_any_trial(tmp_path, monkeypatch):
    monkeypatch.delenv("UV_MLFLOW_PUBSUB_PROJECT", raising=False)
    with pytest.raises(InputError, match=r"set tracking\.mlflow too"):
        settings_with(tmp_path, {"pubsub": True})
    with pytest.raises(InputError, match="UV_MLFLOW_PUBSUB_PROJECT"):
        run(settings_with(tmp_path, {"mlflow": True, "pubsub": "metrics"}))
    monkeypatch.setitem(session._PACKAGES, "mlflow", "absent.package")
    with pytest.raises(InputError, match=r'pip install "\.\[mlflow\]"'):
        run(settings := settings_with(tmp_path, {"mlflow": True}))
    assert trials_of(settings) == []
