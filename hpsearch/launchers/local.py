"""Workers that are child processes on this machine."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import Pipe

from hpsearch.launchers.base import Answer, Launcher, Reply, Request, Worker
from hpsearch.launchers.child import SPARE, start_again
from hpsearch.launchers.pool import Pool
from hpsearch.launchers.resources import gpu_shares, worker_environment
from hpsearch.launchers.template import Fork

_TAIL_BYTES = 4096
_TAIL_LINES = 4


def _new_interpreter(
    preload: Sequence[str], environment: Mapping[str, str], channel: int, log: int
) -> "subprocess.Popen[bytes]":
    # The kernel ties a child to the thread that started it, and only the main one is sure to last.
    tie = "kernel" if threading.current_thread() is threading.main_thread() else "pipe"
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "hpsearch.launchers.child", str(channel), tie, *preload],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        pass_fds=[channel],
        env={**os.environ, **environment, "PYTHONPATH": path},
        process_group=0,  # Ctrl-C at the terminal reaches the parent alone.
    )


class WorkerProcess(Worker):
    """With a `template`, it is a fork of that, and has what that imported."""

    def __init__(
        self, preload: Sequence[str], environment: Mapping[str, str], template: Worker | None = None
    ) -> None:
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self.channel, theirs = Pipe()
        start = partial(Fork, template.channel) if template else partial(_new_interpreter, preload)
        with theirs:
            self._process: Fork | subprocess.Popen[bytes] = start(
                environment, theirs.fileno(), self._log.fileno()
            )

    def has_ended(self) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=0)
            return True
        return False

    def send(self, message: Request | Answer) -> None:
        if isinstance(message, tuple):  # Only this request's output can explain a death in it.
            self._log.truncate(0)
        super().send(message)

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        super().close()
        assert self._process.stdin
        with self._process.stdin:
            self._process.wait()
        self._log.close()

    def _death(self) -> Reply:
        try:
            status = self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return Reply("crashed", "The worker process stopped answering.")
        if status == -signal.SIGKILL:
            return Reply(
                "lost", "The worker process was killed (SIGKILL), which most often means out of memory."
            )
        if status in (-signal.SIGTERM, -signal.SIGHUP):
            return Reply("lost", f"The worker process was told to stop ({signal.Signals(-status).name}).")
        how = f"exited with status {status}"
        if -status in tuple(signal.Signals):
            how = f"crashed ({signal.Signals(-status).name})"
        return Reply("crashed", f"The worker process {how}.{self._last_words()}")

    def _last_words(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), _TAIL_BYTES, max(size - _TAIL_BYTES, 0)).decode(errors="replace")
        # A failed check in TensorFlow is followed by a native stack, one "@ address" a line.
        lines = [line.strip() for line in tail.splitlines() if line.strip()[:1] not in ("", "@")]
        return " Its last output: " + " | ".join(line[:400] for line in lines[-_TAIL_LINES:]) if lines else ""


_spare: list[WorkerProcess] = []


@contextmanager
def spare_worker() -> Iterator[None]:
    """Imports what every worker needs while the settings are still being read. The next launch takes it."""
    with suppress(OSError):  # The pool reports it.
        _spare.append(WorkerProcess([SPARE], worker_environment(1, cores=1)))
    try:
        yield
    finally:
        if _spare:
            _spare.pop().close()


class LocalLauncher(Launcher):
    """A worker imports `preload` at once, and gets the least used share of `gpus`."""

    def __init__(
        self, workers: int, preload: Sequence[str], gpus: Sequence[str], environment: Mapping[str, str] = {}
    ) -> None:
        self._environment = environment
        self._size, self._preload, self._shares = workers, preload, gpu_shares(gpus, workers)
        self._share_of: dict[Worker, str | None] = {}

    def size(self) -> int:
        return self._size

    def launch(self) -> Worker:
        self._share_of = {worker: its for worker, its in self._share_of.items() if not worker.channel.closed}
        share = min(self._shares, key=list(self._share_of.values()).count, default=None)
        device = {"CUDA_VISIBLE_DEVICES": share} if share else {}
        environment = {**worker_environment(self._size), **device, **self._environment}
        worker = self._start(environment)
        self._share_of[worker] = share
        return worker

    def _start(self, environment: Mapping[str, str]) -> WorkerProcess:
        if not _spare:
            return WorkerProcess(self._preload, environment)
        worker = _spare.pop()
        worker.send(("job", self.pack(partial(start_again, self._preload, environment))))
        return worker


class ForkingLauncher(LocalLauncher):
    """Only its template imports `preload`, and before it has a worker's environment."""

    _template: WorkerProcess | None = None

    def join(self) -> None:
        if self._template:
            self._template.close()
            self._template = None

    def _start(self, environment: Mapping[str, str]) -> WorkerProcess:
        if not self._template or self._template.has_ended():
            self.join()
            self._template = super()._start(worker_environment(1, cores=1))
            with suppress(OSError):  # Its forks report its death.
                self._template.channel.send(("template", None))
        return WorkerProcess((), environment, self._template)


def local_pool(
    workers: int,
    preload: Sequence[str] = (),
    gpus: Sequence[str] = (),
    notice: Callable[[str], None] = lambda text: None,
    environment: Mapping[str, str] = {},
    forks: bool = False,
) -> Pool:
    return Pool((ForkingLauncher if forks else LocalLauncher)(workers, preload, gpus, environment), notice)
