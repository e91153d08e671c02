"""An `evaluator` task in TF_CONFIG waits, and ends with the chief."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from hpsearch.base.errors import InputError, RunError
from hpsearch.config.loading import load_settings
from hpsearch.networks.hosts.chief import Chief
from hpsearch.networks.hosts.member import serve_chief
from hpsearch.networks.hosts.workers import Hosts
from hpsearch.trials.needs import Needs
from tests.export.exports import InProcess, jobs_in_process
from tests.study.searching import FINGERPRINT
from tests.workers.groups import membership_from, tf_configs


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a task's workers as a command does. Its data is not there, so it cannot have been read."""
    layer = {"data": {"train": "absent.csv", "label": "y"}, "training": {"distribute_strategy": "multi"}}
    settings, _ = load_settings([layer])

    def start(config, stack, notice=lambda _: None):
        monkeypatch.setenv("TF_CONFIG", config)
        (hosts := Hosts(settings, Needs(), tmp_path, stack, notice)).start()
        return hosts

    return start


def evaluating(start, config, threads):
    """The future of how the evaluator's command ends."""
    started = threading.Event()
    ending = threads.submit(start, config, ExitStack(), lambda _: started.set())
    ending.add_done_callback(lambda _: started.set())
    started.wait()
    return ending


@pytest.mark.parametrize(
    ("error", "kind"), [(None, SystemExit), (InputError("no."), InputError), (RunError("no."), RunError)]
)
def test_it_may_join_a_group_late_and_ends_as_the_chief_does(tmp_path, start, error, kind):
    chief, worker, evaluator = tf_configs("chief", "worker", "evaluator")
    with ThreadPoolExecutor(2) as threads:
        threads.submit(serve_chief, membership_from(worker), FINGERPRINT, tmp_path, lambda _: None, 60)
        with suppress(InputError, RunError), Chief(membership_from(chief)) as group:
            group.gather(FINGERPRINT, 60)
            ending = evaluating(start, evaluator, threads)
            ended_early = ending.done()
            if error:
                raise error
    assert not ended_early
    assert type(ending.exception()) is kind
    assert str(ending.exception()) == ("The chief stopped: no." if error else "0")


def test_a_chief_with_no_workers_trains_alone_and_tells_it(start):
    chief, evaluator = tf_configs("chief", "evaluator")
    with ThreadPoolExecutor(1) as threads, jobs_in_process():
        ending = evaluating(start, evaluator, threads)
        with ExitStack() as stack:
            started = start(chief, stack)
            started.meet(FINGERPRINT, 60)
            ended_early = ending.done()
    assert isinstance(started.pool, InProcess)
    assert not ended_early
    assert ending.exception().code == 0


def test_one_that_a_lone_chief_does_not_know_of_ends_at_once(start):
    config = json.loads(tf_configs("chief")[0]) | {"task": {"type": "evaluator", "index": 0}}
    with pytest.raises(SystemExit, match="0"):
        start(json.dumps(config), ExitStack())
