"""A process between a worker and the user's program, so that the program never outlives either for long.

It is a fork with a session of its own, so it survives whatever kills the worker, and sees the worker's end as
that of their channel. It then reads what the program writes in the worker's place, and holds the trial's
folder until the last process is gone. On Linux it adopts what the program leaves behind, such as a daemon.
"""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import NamedTuple, NoReturn

import psutil

from hpsearch.base.processes import adopt_orphans, keep_only, wake_on
from hpsearch.trials.command.output import Output
from hpsearch.trials.needs import STARTER_VARIABLE

_LEFTOVER_SECONDS = 2.0
"""The most grace for what a program leaves running when it ends by itself."""
_MOST_UNREAD_BYTES = 2**22


class Launch(NamedTuple):
    arguments: list[str]
    folder: Path
    variables: dict[str, str]
    grace: float
    """The seconds between SIGTERM and SIGKILL."""
    log: Path
    unread: tuple[Path, Path]
    """Where what the worker did not live to read is left: from the terminal, and from the pipe."""
    scratch: Path
    """A folder to remove if the worker cannot."""


class Descriptors(NamedTuple):
    lock: int
    output: int
    """The program's end of the terminal."""
    terminal: int
    pipe: int


def waiting_in(descriptor: int) -> bytes:
    """What can be read at once, up to a megabyte or so."""
    chunks: list[bytes] = []
    with suppress(BlockingIOError):
        while len(chunks) < 256 and (chunk := os.read(descriptor, 4096)):
            chunks.append(chunk)
    return b"".join(chunks)


class Supervisor:
    """The worker's end. Each `start` is followed by `status` and then `release`."""

    def __init__(self) -> None:
        self._fork()

    def start(self, launch: Launch, descriptors: Descriptors) -> None:
        if self.channel.poll():  # It has nothing to say now, so it has ended.
            ended = self._pid
            self._fork()
            os.waitpid(ended, 0)
        self.channel.send(tuple(launch))
        for descriptor in descriptors:
            send_handle(self.channel, descriptor, self._pid)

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

    def release(self) -> None:
        """Says that all of the output has been read, and waits until the folder is let go."""
        with suppress(EOFError, OSError):
            self.channel.send("release")
            self.channel.recv()

    def _fork(self) -> None:
        ours, theirs = Pipe()
        with theirs:
            self._pid, self.channel = os.fork() or _supervise(theirs), ours


class _Watch:
    """Over one run of the program."""

    def __init__(self, worker: Connection, child_ended: socket.socket) -> None:
        self._worker, self._child_ended = worker, child_ended
        self._launch = Launch(*worker.recv())
        self._descriptors = Descriptors(*(recv_handle(worker) for _ in Descriptors._fields))
        self._streams = (self._descriptors.terminal, self._descriptors.pipe)
        self._orders: set[str] = set()
        self._log: Output | None = None
        """Ours to write once the worker is gone."""
        self._unread = (bytearray(), bytearray())

    def run(self) -> None:
        with ExitStack() as stack:
            for descriptor in self._descriptors:
                stack.callback(os.close, descriptor)
            status = self._run_program()
            with suppress(OSError):
                self._worker.send(status)
            while not self._orders & {"release", "gone"}:
                self._listen()
            if "gone" in self._orders:
                self._clean_up()
        self._worker.send("released")

    def _run_program(self) -> int | str:
        launch, output = self._launch, self._descriptors.output
        try:
            program = subprocess.Popen(
                launch.arguments,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=launch.folder,
                env=launch.variables,
                process_group=0,
                pass_fds=[self._descriptors.lock],
            )
        except (OSError, ValueError) as error:
            return f"{launch.arguments[0]} cannot be run: {error}."
        while program.poll() is None and not self._orders:
            self._listen()
        # A cluster signals every process itself, and a wrapper then ends before the program that it started.
        is_stopped = program.returncode in (None, -signal.SIGTERM)
        deadline = time.monotonic() + (launch.grace if is_stopped else min(launch.grace, _LEFTOVER_SECONDS))
        if STARTER_VARIABLE in launch.variables:
            program.terminate()  # It passes that on. What it has started would take it for SIGKILL.
        elif _is_any_left(program):
            _signal_all(program.pid, signal.SIGTERM)  # Only once: what it starts from now on is saving.
        while _is_any_left(program):
            self._listen(0.02)
            if time.monotonic() > deadline:
                _signal_all(program.pid, signal.SIGKILL)
        return program.wait()

    def _listen(self, seconds: float | None = None) -> None:
        is_alone = "gone" in self._orders
        ready = wait([self._child_ended, *(self._streams if is_alone else [self._worker])], seconds)
        if self._child_ended in ready:
            self._child_ended.recv(4096)
        if is_alone:
            self._read_output()
        elif self._worker in ready:
            try:
                self._orders.add(self._worker.recv())
            except (EOFError, OSError):
                self._orders.add("gone")
                with suppress(OSError):
                    self._log = Output(self._launch.log)

    def _read_output(self) -> None:
        chunks = [waiting_in(stream) for stream in self._streams]
        if self._log:
            self._log.add(chunks[0])
        for unread, chunk in zip(self._unread, chunks, strict=True):
            unread.extend(chunk)
            del unread[:-_MOST_UNREAD_BYTES]

    def _clean_up(self) -> None:
        self._read_output()
        shutil.rmtree(self._launch.scratch, ignore_errors=True)
        if self._log:
            self._log.close()
        for path, unread in zip(self._launch.unread, self._unread, strict=True):
            if unread:
                path.write_bytes(unread)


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
    descendants = psutil.Process().children(recursive=True)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
    for process in descendants:
        with suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) != group:
                process.send_signal(number)


def _supervise(worker: Connection) -> NoReturn:
    try:
        os.setsid()
        keep_only([worker.fileno()])
        adopt_orphans()
        child_ended = wake_on(signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        while True:
            _Watch(worker, child_ended).run()
    finally:
        os._exit(0)  # The rest of the stack, and the handlers for the exit, are the worker's.
