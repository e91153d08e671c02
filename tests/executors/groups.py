"""TF_CONFIG for a group on this machine's loopback."""

import json
import socket
from contextlib import ExitStack


def tf_configs(*roles):
    """One for each role, which is "chief" or "worker"."""
    with ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in roles]
    cluster, tasks = {}, []
    for role, port in zip(roles, ports, strict=True):
        tasks.append({"type": role, "index": len(cluster.setdefault(role, []))})
        cluster[role].append(f"127.0.0.1:{port}")
    return [json.dumps({"cluster": cluster, "task": task}) for task in tasks]
