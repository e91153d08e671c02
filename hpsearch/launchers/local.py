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
from hpsearch.launchers.child import start_again
from hpsearch.launchers.pool import Pool
from hpsearch.launchers.resources import gpu_shares, worker_environment

_TAIL_BYTES = 4096
_TAIL_LINES = 4
_NEEDED_BY_ALL = ("hpsearch.trials.base", "hpsearch.storage.export_folder")


class WorkerProcess(Worker):
    def __init__(self, preload: Sequence[str], environment: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self.channel, theirs = Pipe()
        # The kernel ties a child to the thread that started it, and only the main one is sure to last.
        tie = "kernel" if threading.current_thread() is threading.main_thread() else "pipe"
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hpsearch.launchers.child", str(theirs.fileno()), tie, *preload],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **environment, "PYTHONPATH": path},
                process_group=0,  # Ctrl-C at the terminal reaches the parent alone.
            )

    def send(self, message: Request | Answer) -> None:
        if isinstance(message, tuple):  # Only this request's output can explain a death in it.
            self._log.truncate(0)
        super().send(message)

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        super().close()
        self._process.communicate()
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
        _spare.append(WorkerProcess(_NEEDED_BY_ALL, worker_environment(1, cores=1)))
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
        if _spare:
            worker = _spare.pop()
            worker.receive()  # Its first start. If it died there, the pool finds that out too.
            worker.send(("job", self.pack(partial(start_again, self._preload, environment))))
        else:
            worker = WorkerProcess(self._preload, environment)
        self._share_of[worker] = share
        return worker


def local_pool(
    workers: int,
    preload: Sequence[str] = (),
    gpus: Sequence[str] = (),
    notice: Callable[[str], None] = lambda text: None,
    environment: Mapping[str, str] = {},
) -> Pool:
    return Pool(LocalLauncher(workers, preload, gpus, environment), notice)
