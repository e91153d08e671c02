"""A `multi` group's commands, with a fake trainer. The other ranks are threads here."""

import json
import os
import signal
import socket
import time
from functools import partial

import pytest

from hpsearch.base.errors import InputError, RunError, SettingError
from hpsearch.base.trial import Outcome, TrialResult
from hpsearch.launchers.pool import Pool
from hpsearch.networks.hosts.chief import Chief, MultiLauncher
from hpsearch.networks.hosts.handshake import shake_hands
from hpsearch.networks.hosts.link import Link, facts_to_agree_on
from hpsearch.networks.hosts.member import serve_chief
from hpsearch.networks.needs import TensorFlowNeeds
from tests.study.fakes import FakeTrainer
from tests.study.searching import FINGERPRINT, outcomes, run, settings_for, trials_of
from tests.workers.groups import group_of_two, membership_from, pool_of_two, tf_configs

pytestmark = pytest.mark.slow


def on_rank_1(numbers, action):
    """A trainer in which rank 1 does this in these trials, while the chief's collective operation fails."""

    def train(trial):
        if trial.number not in numbers:
            return TrialResult(Outcome.COMPLETED, 1.0, 1)
        if json.loads(os.environ["TF_CONFIG"])["task"]["index"] == 1:
            time.sleep(0.3)
            action()
        raise ConnectionError("the peer is unavailable")

    return lambda: train


@pytest.mark.parametrize(
    ("cluster", "task", "rank"),
    [
        ({"worker": ["a:1", "b:1"]}, ("worker", 0), 0),
        ({"worker": ["a:1", "b:1"], "chief": ["c:1"]}, ("worker", 0), 1),
        ({"worker": ["a:1"], "chief": ["c:1"], "evaluator": ["e:1"]}, ("chief", 0), 0),
        ({"worker": ["[::1]:1", "b:1"], "master": ["c:1"]}, ("worker", 1), 2),
        ({"chief": ["c:1"]}, ("chief", 0), None),
    ],
)
def test_the_chief_is_the_chief_task_or_else_worker_0(cluster, task, rank):
    membership = membership_from({"cluster": cluster, "task": {"type": task[0], "index": task[1]}})
    assert (membership and membership.rank) == rank


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("{", "cannot be read"),
        ("[]", "cannot be read"),
        ({"cluster": {"worker": ["a:1"]}}, "'task' is missing"),
        ({"cluster": {"worker": ["a"]}, "task": {}}, "not HOST:PORT"),
        ({"cluster": {"worker": ["a:1", "a:1"]}, "task": {}}, "same address"),
        ({"cluster": {"chief": ["a:1", "b:1"]}, "task": {}}, "more than one chief"),
        ({"cluster": {"worker": ["a:1"], "ps": ["b:1"]}, "task": {}}, 'no use for "ps"'),
        ({"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 1}}, "worker 1, is not"),
    ],
)
def test_a_wrong_tf_config_is_explained(config, words):
    with pytest.raises(InputError, match=f"TF_CONFIG.*{words}"):
        membership_from(config)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (SettingError(("study",), "no."), InputError),
        (RunError("no."), RunError),
        (KeyError("no."), RunError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_the_others_end_as_the_chief_does(tmp_path, error, kind):
    with pytest.raises(type(error)), group_of_two(tmp_path) as (group, ending):
        if kind is KeyboardInterrupt:  # After an error the chief waits for them, but not after Ctrl-C.
            group.gather(FINGERPRINT, 60)
        raise error
    assert type(ending.exception()) is kind
    assert str(error) in str(ending.exception())


def test_other_data_is_refused_on_every_host(tmp_path):
    with (
        pytest.raises(InputError, match=r"Rank 1 .* differ in: data\."),
        group_of_two(tmp_path, FINGERPRINT | {"data": "other"}) as (group, ending),
    ):
        socket.create_connection(group.membership.addresses[0]).close()  # as a health probe would
        group.gather(FINGERPRINT, 60)
    assert isinstance(ending.exception(), InputError)


def test_nobody_waits_for_ever_at_the_start(tmp_path):
    chief, other = map(membership_from, tf_configs("chief", "worker"))
    with pytest.raises(RunError, match="Missing: rank 1"), Chief(chief) as group:
        group.gather(FINGERPRINT, 0.1)
    with pytest.raises(RunError, match="did not answer"):
        serve_chief(other, FINGERPRINT, tmp_path, lambda _: None, 0.1)


def test_each_rank_works_on_its_own_copy_of_the_data(tmp_path):
    def note(rows):
        rows.with_name("seen").write_bytes(rows.read_bytes())

    rows = tmp_path / "chief" / "rows.npy"
    with pool_of_two(tmp_path) as pool:
        for content in (b"first", b"encoded again"):
            rows.write_bytes(content)
            pool.map([partial(note, rows)])
            assert (tmp_path / "other" / "seen").read_bytes() == content


def test_a_worker_killed_on_another_host_costs_a_retry(tmp_path):
    trainer = on_rank_1({1}, lambda: os.kill(os.getpid(), signal.SIGKILL))
    with pool_of_two(tmp_path) as pool:
        _, trials = run(settings_for(tmp_path, trials=3), trainer, pool)
    assert outcomes(trials) == {"completed": 3, "lost": 1}
    assert trials[1].reason.startswith("Rank 1: The worker process was killed")
    assert trials[2].retry_of == 1


def test_after_a_failure_or_a_time_out_the_group_goes_on(tmp_path):
    settings = settings_for(tmp_path, trials=4, trial_timeout=3)
    with pool_of_two(tmp_path) as pool:
        _, trials = run(settings, FakeTrainer(epochs=2, faults={1: "raise", 2: "hang"}), pool)
    assert [trial.outcome for trial in trials] == ["completed", "failed", "timed_out", "completed"]
    assert "the real cause" in trials[1].reason


def test_a_message_over_the_limit_breaks_the_link():
    with socket.create_server(("127.0.0.1", 0)) as server:
        ours, theirs = (
            Link(socket.create_connection(server.getsockname())),
            Link(server.accept()[0]),
        )
    for message in (b"", b"four", b"five!"):
        theirs.send(message)
    assert ours.receive(4) == b"four"
    for link in (ours, theirs):
        with pytest.raises(ConnectionError):
            link.receive(4)


def test_a_host_that_falls_silent_ends_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr("hpsearch.networks.hosts.link.SILENCE_SECONDS", 3)
    chief, other = map(membership_from, tf_configs("chief", "worker"))
    settings = settings_for(tmp_path)
    with (
        pytest.raises(RunError, match=r"Rank 1 .* is gone"),
        Chief(chief) as group,
        socket.create_connection(chief.addresses[0]) as silent,
    ):
        shake_hands(silent, b"", as_chief=False)
        hello = json.dumps([1, facts_to_agree_on(other, FINGERPRINT)]).encode()
        silent.sendall(len(hello).to_bytes(4) + hello)
        group.gather(FINGERPRINT, 60)
        with Pool(MultiLauncher(group, TensorFlowNeeds(), tmp_path)) as pool:
            run(settings, None, pool)
    assert trials_of(settings) == []
