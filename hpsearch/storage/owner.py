"""Names this process for others, who on the same machine can tell when it has died."""

import os
import socket
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

Owner = Mapping[str, Any]


def new_owner(heartbeat_timeout: float) -> dict[str, Any]:
    return {
        "token": uuid.uuid4().hex,
        "host": socket.gethostname(),
        "machine": _machine(),
        "pid": os.getpid(),
        "born": _birth(psutil.Process()),
        "timeout": heartbeat_timeout,
    }


def describe(owner: Owner) -> str:
    return f"process {owner['pid']} on {owner['host']}"


def is_here(owner: Owner) -> bool:
    return bool(owner["machine"] == _machine())


def is_known_dead(owner: Owner) -> bool:
    """Only a process of this machine can be known to be dead."""
    if not is_here(owner):
        return False
    try:
        process = psutil.Process(owner["pid"])
        return process.status() == psutil.STATUS_ZOMBIE or abs(_birth(process) - owner["born"]) > 2
    except psutil.AccessDenied:
        return False
    except psutil.NoSuchProcess:
        return not psutil.pid_exists(owner["pid"])  # /proc may hide other users' processes.


@cache
def _machine() -> str:
    """Equal for two processes only if they see the same process ids. Containers may share a host name."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
    return " ".join(parts)


def _birth(process: psutil.Process) -> float:
    # Linux derives the start from the boot time, which moves when the clock is set.
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)
