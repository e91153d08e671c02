"""A process between a worker and the user's program, so that the program never outlives either.

It has a session of its own, so it survives whatever kills the worker, and sees the worker's end as that of
their channel. On Linux it also adopts what the program leaves behind, such as a daemon.
"""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import recv_handle, send_handle

import psutil

GRACE_SECONDS = 2.0
"""Between SIGTERM and SIGKILL."""
_PR_SET_CHILD_SUBREAPER = 36


class Supervisor:
    """The worker's end. Each `start` is followed by one `stop`, and then `status`."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, arguments: list[str], folder: str, variables: dict[str, str], output: int) -> None:
        if self._process is None or self._process.poll() is not None:
            self.channel, theirs = Pipe()
            with theirs:
                line = [sys.executable, "-P", __file__, str(theirs.fileno())]
                self._process = subprocess.Popen(line, pass_fds=[theirs.fileno()], start_new_session=True)
        self.channel.send((arguments, folder, variables))
        send_handle(self.channel, output, self._process.pid)

    def stop(self) -> None:
        with suppress(OSError):
            self.channel.send("stop")

    def status(self) -> int | str:
        """The program's exit status once all its processes are gone, or why there is none."""
        try:
            status: int | str = self.channel.recv()
        except (EOFError, OSError):
            return "The process that watches the command was killed."
        return status


def _supervise(worker: Connection, child_ended: socket.socket) -> None:
    (arguments, folder, variables), output = worker.recv(), recv_handle(worker)
    status: int | str
    try:
        program = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=folder,
            env=variables,
            process_group=0,
        )
    except (OSError, ValueError) as error:
        status = f"{arguments[0]} cannot be run: {error}."
    else:
        while program.poll() is None and worker not in wait([worker, child_ended]):
            child_ended.recv(4096)
        status = _end_all(program)
    os.close(output)
    worker.send(status)
    worker.recv()  # Its "stop".


def _end_all(program: "subprocess.Popen[bytes]") -> int:
    if _is_any_left(program):
        _signal_all(program.pid, signal.SIGTERM)
    deadline = time.monotonic() + GRACE_SECONDS
    while _is_any_left(program):
        time.sleep(0.002)
        if time.monotonic() > deadline:
            _signal_all(program.pid, signal.SIGKILL)
    return program.wait()


def _is_any_left(program: "subprocess.Popen[bytes]") -> bool:
    if program.poll() is None:
        return True
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
        return True
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(program.pid, 0)
        return True
    return False


def _signal_all(group: int, number: int) -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) != group:
                process.send_signal(number)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _main() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    worker = Connection(int(sys.argv[1]))
    child_ended, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    # A handler, unlike the worker's ignoring of Ctrl-C, is not passed on to the program.
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    with suppress(EOFError, OSError):
        while True:
            _supervise(worker, child_ended)


if __name__ == "__main__":
    _main()
