"""`multi` groups on this machine's loopback."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest import mock

from hpsearch.launchers.pool import Pool
from hpsearch.networks.hosts.chief import Chief, MultiLauncher
from hpsearch.networks.hosts.member import serve_chief
from hpsearch.networks.hosts.tf_config import read_membership
from hpsearch.networks.needs import TensorFlowNeeds
from tests.study.searching import FINGERPRINT


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def tf_configs(*roles):
    """One for each role, which is "chief", "worker" or "evaluator"."""
    cluster, tasks = {}, []
    for role, port in zip(roles, free_ports(len(roles)), strict=True):
        tasks.append({"type": role, "index": len(cluster.setdefault(role, []))})
        cluster[role].append(f"127.0.0.1:{port}")
    return [json.dumps({"cluster": cluster, "task": task}) for task in tasks]


def membership_from(config):
    with mock.patch.dict(os.environ, TF_CONFIG=config if isinstance(config, str) else json.dumps(config)):
        return read_membership()


@contextmanager
def group_of_two(folder, fingerprint=FINGERPRINT):
    """Gives the chief's group, and the future of how the other command ends."""
    chief, other = map(membership_from, tf_configs("worker", "worker"))
    for name in ("chief", "other"):
        (folder / name).mkdir(exist_ok=True)
    with ThreadPoolExecutor(1) as threads:
        ending = threads.submit(serve_chief, other, fingerprint, folder / "other", lambda _: None, 60)
        with Chief(chief) as group:
            yield group, ending


@contextmanager
def pool_of_two(folder):
    with group_of_two(folder) as (group, ending):
        group.gather(FINGERPRINT, 60)
        with Pool(MultiLauncher(group, TensorFlowNeeds(), folder / "chief")) as pool:
            yield pool
    assert ending.exception().code == 0
