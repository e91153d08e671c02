"""Only those that know HPSEARCH_TOKEN join a `multi` group. Every real socket here is on loopback."""

import json
import pickle
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address
from multiprocessing.connection import Connection
from unittest import mock

import pytest

from hpsearch.base.errors import InputError, RunError
from hpsearch.config.loading import load_settings
from hpsearch.networks.hosts import door, handshake
from hpsearch.networks.hosts.chief import Chief
from hpsearch.networks.hosts.link import facts_to_agree_on
from hpsearch.networks.hosts.member import serve_chief
from hpsearch.networks.hosts.tf_config import Endpoint
from hpsearch.networks.hosts.workers import Hosts
from hpsearch.trials.needs import Needs
from tests.study.searching import FINGERPRINT
from tests.workers.groups import membership_from, tf_configs

TOKEN, ANOTHER = "sixteen letters!", "sixteen letters?"
NAMES = {
    "localhost": ["::1", "127.0.0.1"],
    "own-name": ["127.0.1.1"],
    "far": ["192.0.2.1"],
    "127.example": ["192.0.2.1"],
    "both": ["127.0.0.1", "192.0.2.1"],
}


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("HPSEARCH_TOKEN", TOKEN)


@pytest.fixture
def no_network(monkeypatch):
    """Names resolve by `NAMES`, and nothing listens or connects. Gives what stands in for listening."""

    def resolve(host, *_, **__):
        with suppress(ValueError):
            return [(0, 0, 0, "", (str(ip_address(host)), 0))]
        if host not in NAMES:
            raise socket.gaierror
        return [(0, 0, 0, "", (address, 0)) for address in NAMES[host]]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(socket, "create_connection", mock.Mock(side_effect=AssertionError))
    monkeypatch.setattr(socket, "create_server", listen := mock.Mock(side_effect=OSError))
    return listen


@pytest.fixture
def group():
    return [membership_from(config) for config in tf_configs("chief", "worker")]


def serve(member, folder, patience=60):
    serve_chief(member, FINGERPRINT, folder, lambda _: None, patience)


def messages_on(connection):
    return Connection(connection.detach())


def all_that_comes(messages):
    received = []
    with suppress(EOFError, ConnectionError):
        while messages.poll(20):
            received.append(messages.recv_bytes())
        pytest.fail("the connection was left open")
    return received


@pytest.mark.parametrize("task", ["chief", "worker", "evaluator"])
@pytest.mark.parametrize("host", ["192.0.2.1", "0.0.0.0", "far", "127.example", "both", "not-up-yet"])
def test_off_loopback_every_task_needs_one_before_it_reads_data(
    no_network, monkeypatch, tmp_path, host, task
):
    cluster = {"chief": [f"{host}:1"], "worker": ["far:2"], "evaluator": ["far:3"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": task}}))
    monkeypatch.delenv("HPSEARCH_TOKEN")
    layer = {"data": {"train": "absent.csv", "label": "y"}, "training": {"distribute_strategy": "multi"}}
    with pytest.raises(InputError, match=f"HPSEARCH_TOKEN is not set, and the chief, {host}, is not on loop"):
        Hosts(load_settings([layer])[0], Needs(), tmp_path, ExitStack(), lambda _: None).start()
    no_network.assert_not_called()


@pytest.mark.parametrize(
    ("host", "given", "bound"),
    [
        ("127.0.0.2", "", "127.0.0.2"),
        ("::1", TOKEN, "::1"),
        ("localhost", "", "127.0.0.1"),
        ("localhost", TOKEN, "127.0.0.1"),
        ("own-name", "", "127.0.1.1"),
        ("own-name", TOKEN, ""),
        ("far", TOKEN, ""),
    ],
)
def test_the_chief_listens_beyond_loopback_only_with_one(no_network, monkeypatch, host, given, bound):
    monkeypatch.setenv("HPSEARCH_TOKEN", given)
    with pytest.raises(RunError, match="cannot listen"):
        door.Door(Endpoint(host, 2222), print)
    assert no_network.call_args.args == ((bound, 2222),)


def test_a_short_one_is_refused_and_not_shown(group, monkeypatch):
    monkeypatch.setenv("HPSEARCH_TOKEN", TOKEN[:15])
    with pytest.raises(InputError, match="HPSEARCH_TOKEN needs at least 16 characters") as refusal:
        Chief(group[0])
    assert "sixteen" not in str(refusal.value)


@pytest.mark.parametrize(("chiefs", "wrong"), [(TOKEN, ANOTHER), (TOKEN, ""), ("", TOKEN)])
def test_a_rank_with_another_is_refused_and_the_chief_waits_on(group, monkeypatch, tmp_path, chiefs, wrong):
    monkeypatch.setenv("HPSEARCH_TOKEN", chiefs)
    said = []
    with ThreadPoolExecutor(2) as threads, Chief(group[0]) as chief:
        gathering = threads.submit(chief.gather, FINGERPRINT, 60, said.append)
        monkeypatch.setenv("HPSEARCH_TOKEN", wrong)
        with pytest.raises(InputError, match="do not have the same HPSEARCH_TOKEN") as refusal:
            serve(group[1], tmp_path)
        assert chief.peers == {}
        monkeypatch.setenv("HPSEARCH_TOKEN", chiefs)
        ending = threads.submit(serve, group[1], tmp_path)
        gathering.result()
    assert ending.exception().code == 0
    assert said == ["Refused a connection from 127.0.0.1, which does not have the chief's HPSEARCH_TOKEN."]
    assert "sixteen" not in str(refusal.value)


def test_a_right_greeting_without_it_gets_nothing(group):
    with pytest.raises(RunError, match="Missing: rank 1"), Chief(group[0]) as chief:
        with messages_on(socket.create_connection(group[0].addresses[0])) as stranger:
            stranger.send_bytes(json.dumps([1, facts_to_agree_on(group[1], FINGERPRINT)]).encode())
            challenge, *rest = all_that_comes(stranger)
        chief.gather(FINGERPRINT, 0.1)
    assert challenge.startswith(b"#CHALLENGE#") and rest == [b"#FAILURE#"]


def test_silent_and_babbling_connections_do_not_hold_up_the_group(group, monkeypatch, tmp_path):
    monkeypatch.setattr(handshake, "HANDSHAKE_SECONDS", 600)
    monkeypatch.setattr(door, "MOST_UNPROVEN", 3)
    with ExitStack() as stack, ThreadPoolExecutor(1) as threads, Chief(group[0]) as chief:
        first, *_, last = [
            stack.enter_context(messages_on(socket.create_connection(group[0].addresses[0])))
            for _ in range(6)
        ]
        last.send_bytes(bytes(1000))
        assert len(all_that_comes(first)) <= 1, "the oldest makes room, with no more than its challenge"
        ending = threads.submit(serve, group[1], tmp_path)
        chief.gather(FINGERPRINT, 60)
    assert ending.exception().code == 0


def test_the_time_limit_is_for_the_whole_handshake(monkeypatch):
    monkeypatch.setattr(handshake, "HANDSHAKE_SECONDS", 0.2)
    ours, theirs = socket.socketpair()
    with ours, theirs, ThreadPoolExecutor(1) as threads:
        theirs.sendall((250).to_bytes(4))
        shaking = threads.submit(handshake.shake_hands, ours, b"", as_chief=True)
        with pytest.raises(BrokenPipeError):
            for _ in range(249):
                theirs.sendall(b".")
                time.sleep(0.05)
        assert isinstance(shaking.exception(), OSError)


@contextmanager
def false_chief(member, folder):
    """Gives its end of the connection, and afterwards requires that the rank has refused it."""
    with socket.create_server(member.addresses[0]) as server, ThreadPoolExecutor(1) as threads:
        ending = threads.submit(serve, member, folder, 0)
        with messages_on(server.accept()[0]) as messages:
            yield messages
            all_that_comes(messages)
    assert type(ending.exception()) is InputError


def get_challenge(messages):
    """Welcomes the rank whatever it answers, and so gets its own challenge."""
    messages.send_bytes(b"#CHALLENGE#" + bytes(20))
    messages.recv_bytes()
    messages.send_bytes(b"#WELCOME#")
    return messages.recv_bytes()


@pytest.mark.parametrize("pretends_to_check", [False, True])
def test_a_rank_unpickles_nothing_from_a_chief_without_it(group, tmp_path, pretends_to_check):
    with mock.patch.object(pickle, "loads") as loads, false_chief(group[1], tmp_path) as messages:
        if pretends_to_check:
            get_challenge(messages)
        messages.send_bytes(pickle.dumps(["end", 0, ""]))
    loads.assert_not_called()


def test_a_ranks_answer_does_not_pass_for_the_chiefs(group, tmp_path):
    with false_chief(group[1], tmp_path) as first:
        challenge = get_challenge(first)
        with false_chief(membership_from(tf_configs("chief", "worker")[1]), tmp_path) as second:
            second.send_bytes(challenge)
            first.send_bytes(second.recv_bytes())
            second.send_bytes(b"#FAILURE#")
        assert first.recv_bytes() == b"#FAILURE#"
