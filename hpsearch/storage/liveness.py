"""Showing that this process is alive, and telling whether another is."""

import os
import socket
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from hpsearch.base.errors import HpsearchError
from hpsearch.storage.database import Database

Owner = Mapping[str, Any]
_BEATS_PER_TIMEOUT = 9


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


def is_known_dead(owner: Owner) -> bool:
    """Only a process of this machine can be known to be dead."""
    if owner["machine"] != _machine():
        return False
    try:
        process = psutil.Process(owner["pid"])
        return process.status() == psutil.STATUS_ZOMBIE or abs(_birth(process) - owner["born"]) > 2
    except psutil.AccessDenied:
        return False
    except psutil.NoSuchProcess:
        return not psutil.pid_exists(owner["pid"])  # /proc may hide other users' processes.


def is_overdue(owner: Owner, last_beat: datetime, now: datetime) -> bool:
    # The extra second is for MySQL, which drops fractions.
    return bool((now - last_beat).total_seconds() > 2 * owner["timeout"] / _BEATS_PER_TIMEOUT + 1)


def why_gone(owner: Owner, last_beat: datetime, now: datetime, database: Database) -> str | None:
    """None while the owner may be alive."""
    if is_known_dead(owner):
        return f"{describe(owner)} died"
    silence = (now - last_beat).total_seconds()
    # After an outage every heartbeat is old, so the living get time to be heard again.
    if silence > owner["timeout"] and database.seconds_steady() > owner["timeout"] / 2:
        return f"{describe(owner)} was silent for {silence:.0f} s"
    return None


@contextmanager
def beating(database: Database, timeout: float, beat: Callable[[Connection], None]) -> Iterator[None]:
    """Call `beat` from a thread, often enough that several in a row may fail."""
    stop = threading.Event()

    def keep_beating() -> None:
        while not stop.wait(timeout / _BEATS_PER_TIMEOUT):
            with suppress(SQLAlchemyError, HpsearchError):
                database.attempt(beat, writing=True)

    thread = threading.Thread(target=keep_beating, name="hpsearch-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(timeout=1)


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
