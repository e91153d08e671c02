"""One worker process, as its parent sees it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Protocol

import psutil

from hpsearch.trial import Scalar
from hpsearch.workers.child import Reply, Request

_TAIL_BYTES = 4096
_TAIL_LINES = 4


class Process(Protocol):
    """What an executor needs of a worker: a `WorkerProcess`, or something that stands for one."""

    channel: Connection

    def send(self, message: Request | Scalar) -> None: ...
    def receive(self) -> Reply | None: ...
    def forget_output(self) -> None: ...
    def resident_bytes(self) -> int: ...
    def cause_of_death(self) -> tuple[str, bool]: ...
    def kill(self) -> None: ...
    def close(self) -> None: ...


class WorkerProcess:
    def __init__(self, preload: Sequence[str], environment: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        ours, theirs = socket.socketpair()
        ours.setblocking(True)
        theirs.setblocking(True)
        # The kernel ties a child to the thread that started it, and only the main one is sure to last.
        tie = "kernel" if threading.current_thread() is threading.main_thread() else "pipe"
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hpsearch.workers.child", str(theirs.fileno()), tie, *preload],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **environment, "PYTHONPATH": path},
                process_group=0,  # Ctrl-C at the terminal reaches the parent alone.
            )
        self.channel = Connection(ours.detach())

    def send(self, message: Request | Scalar) -> None:
        with suppress(OSError):  # `receive` reports the death.
            self.channel.send(message)

    def receive(self) -> Reply | None:
        """None when the process has died."""
        try:
            reply: Reply = self.channel.recv()
        except (EOFError, OSError):
            return None
        return reply

    def forget_output(self) -> None:
        self._log.truncate(0)

    def resident_bytes(self) -> int:
        try:
            return int(psutil.Process(self._process.pid).memory_info().rss)
        except psutil.Error:
            return 0

    def cause_of_death(self) -> tuple[str, bool]:
        """A sentence, and whether the process was ended from outside."""
        try:
            status = self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return "The worker process stopped answering.", False
        if status == -signal.SIGKILL:
            return "The worker process was killed (SIGKILL), which most often means out of memory.", True
        if status in (-signal.SIGTERM, -signal.SIGHUP):
            return f"The worker process was told to stop ({signal.Signals(-status).name}).", True
        how = f"exited with status {status}"
        if -status in tuple(signal.Signals):
            how = f"crashed ({signal.Signals(-status).name})"
        return f"The worker process {how}.{self._last_words()}", False

    def kill(self) -> None:
        """End the process and anything that it started, without waiting."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.communicate()
        self.channel.close()
        self._log.close()

    def _last_words(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), _TAIL_BYTES, max(size - _TAIL_BYTES, 0)).decode(errors="replace")
        # A failed check in TensorFlow is followed by a native stack, one "@ address" a line.
        lines = [line.strip() for line in tail.splitlines() if line.strip()[:1] not in ("", "@")]
        return " Its last output: " + " | ".join(line[:400] for line in lines[-_TAIL_LINES:]) if lines else ""
