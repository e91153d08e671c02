"""Workers that are forked from a template: a worker that has imported their modules, and runs no trial.

A fork takes milliseconds where a new interpreter takes half a second, and shares the template's memory.
Each has a *tie* to the search. The template writes to it the fork's process id, and later its exit status.
"""

import os
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import NamedTuple

from hpsearch.base.processes import keep_only, wake_on

_OUTLASTED = (signal.SIGTERM, signal.SIGHUP)
"""A cluster sends these to every process. The template stays, to say what became of its forks."""


class _Ends(NamedTuple):
    channel: int
    log: int
    tie: int


class Fork:
    """The search's handle, with the part of `subprocess.Popen` that a worker needs."""

    def __init__(self, template: Connection, environment: Mapping[str, str], channel: int, log: int) -> None:
        self.stdin, tie = Pipe()
        self._told: list[int] = []
        # If the template has died the tie just closes, as it does when both are killed.
        with tie, suppress(ConnectionError), _as_socket(template) as carrier:
            template.send(dict(environment))
            socket.send_fds(carrier, [b"."], _Ends(channel, log, tie.fileno()))

    @property
    def pid(self) -> int:
        if (pid := self._hear(0, None)) is None or pid == 0:
            raise ProcessLookupError
        return pid

    def wait(self, timeout: float | None = None) -> int:
        status = self._hear(1, timeout)
        return -signal.SIGKILL if status is None else status

    def _hear(self, index: int, timeout: float | None) -> int | None:
        with suppress(EOFError, OSError):
            while len(self._told) <= index:
                if not self.stdin.poll(timeout):
                    raise subprocess.TimeoutExpired("worker", timeout or 0)
                self._told.append(self.stdin.recv())
        return self._told[index] if index < len(self._told) else None


def serve_as_template(search: Connection) -> Connection:
    """Returns in each fork, with its channel. Its standard input is then its tie, and its output its log."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGCHLD, *_OUTLASTED)}
    ties: dict[int, Connection] = {}
    with wake_on(*handlers) as woken, _as_socket(search) as carrier:
        while True:
            if woken in wait([search, woken]):
                woken.recv(4096)
                _report_ends(ties)
                continue
            environment, ends = search.recv(), _Ends(*socket.recv_fds(carrier, 1, len(_Ends._fields))[1])
            if _fork(ends, ties):
                break
    for other in (search, *ties.values()):
        other.close()
    for standard, ours in enumerate((ends.tie, ends.log, ends.log)):
        os.dup2(ours, standard)
    keep_only([ends.channel])
    for number, handler in handlers.items():
        signal.signal(number, handler)
    os.environ.update(environment)
    return Connection(ends.channel)


def _fork(ends: _Ends, ties: dict[int, Connection]) -> bool:
    """Whether this is now the fork."""
    try:
        pid = os.fork()
    except OSError as error:
        os.write(ends.log, f"{error}\n".encode())
        with Connection(ends.tie) as tie:
            _tell(tie, [0, 1])
    else:
        with suppress(OSError):  # Both do it, so that the group exists before either goes on.
            os.setpgid(pid, pid)
        if not pid:
            return True
        ties[pid] = Connection(ends.tie)
        _tell(ties[pid], [pid])
    os.close(ends.channel)
    os.close(ends.log)
    return False


def _report_ends(ties: dict[int, Connection]) -> None:
    while ties and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        with ties.pop(ended[0]) as tie:
            _tell(tie, [os.waitstatus_to_exitcode(ended[1])])


def _tell(tie: Connection, numbers: Sequence[int]) -> None:
    with suppress(OSError):
        for number in numbers:
            tie.send(number)


def _as_socket(connection: Connection) -> socket.socket:
    carrier = socket.socket(fileno=os.dup(connection.fileno()))
    carrier.setblocking(True)  # Or `socket.setdefaulttimeout` would change the connection too.
    return carrier
