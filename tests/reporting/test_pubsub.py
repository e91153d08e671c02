"""Google's client against a scripted server on loopback, for the answers that the emulator never gives."""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
from google.pubsub_v1 import types

from hpsearch.reporting.tracking import relay
from hpsearch.reporting.tracking.pubsub import Publisher, Topic

TOPIC = Topic("project", "metrics")
METRIC = {"key": "rmse", "value": 1.0, "timestamp": 1, "step": 1}


class Script(grpc.GenericRpcHandler):
    """By method, the answers still to give and the requests so far. After the last answer come empty ones."""

    def __init__(self):
        self.answers, self.requests = {}, {}

    def service(self, details):
        method = details.method.rpartition("/")[2]

        def answer(request, context):
            self.requests.setdefault(method, []).append(request)
            given = (self.answers.get(method) or [b""]).pop(0)
            return context.abort(given, "scripted") if isinstance(given, grpc.StatusCode) else given

        return grpc.unary_unary_rpc_method_handler(answer)


@pytest.fixture
def script(monkeypatch):
    server = grpc.server(ThreadPoolExecutor(2), [script := Script()])
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    server.start()
    yield script
    server.stop(0)


def new_relay():
    return relay.Relay(SimpleNamespace(client=lambda: None), TOPIC, None, print)


@pytest.mark.parametrize("error", ["ABORTED", "CANCELLED", "DEADLINE_EXCEEDED", "UNKNOWN"])
def test_a_publication_is_repeated_after_a_passing_error(script, error):
    accepted = types.PublishResponse.serialize(types.PublishResponse(message_ids=["1"]))
    script.answers["Publish"], warnings = [grpc.StatusCode[error], accepted], []
    publisher = Publisher(TOPIC, warnings.append)
    publisher.publish("run", [METRIC])
    publisher.wait()
    assert (warnings, len(script.requests["Publish"])) == ([], 2)


@pytest.mark.parametrize(
    "first",
    [b"", grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.ABORTED],
    ids=["empty", "late", "aborted"],
)
def test_a_drain_outlasts_a_pull_that_brings_nothing(script, monkeypatch, first):
    logged, data = [], json.dumps({"run_id": "run", "metrics": [METRIC]}).encode()
    monkeypatch.setattr(relay, "log_metrics", lambda _, run, metrics: logged.append((run, metrics)))
    # Its clock moves only when it sleeps.
    clock = []
    monkeypatch.setattr(relay, "time", SimpleNamespace(monotonic=lambda: sum(clock), sleep=clock.append))
    waiting = types.PullResponse(received_messages=[{"ack_id": "a", "message": {"data": data}}])
    script.answers["Pull"] = [first, first, types.PullResponse.serialize(waiting)]
    new_relay().drain()
    assert logged == [("run", [METRIC])]
    assert types.AcknowledgeRequest.deserialize(script.requests["Acknowledge"][0]).ack_ids == ["a"]


def test_the_subscription_never_expires(script):
    new_relay()
    asked = types.Subscription.deserialize(script.requests["CreateSubscription"][0])
    assert "expiration_policy" in asked
    assert "ttl" not in asked.expiration_policy
