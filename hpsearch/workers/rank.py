"""One rank of a team, on its own machine: a worker process, behind calls that can cross a network."""

import socket
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hpsearch.trial import EpochReport, Outcome, Scalar, TrialResult
from hpsearch.workers.child import Request
from hpsearch.workers.process import WorkerProcess
from hpsearch.workers.resources import worker_environment
from hpsearch.workers.shipping import FOLDER_VARIABLE

_SECONDS_UNHEARD = 0.25


class Answer(NamedTuple):
    kind: Literal["done", "epoch", "error", "crashed", "lost"]
    """`lost` is a death from outside."""
    payload: Any = None
    resident_bytes: int = 0
    checkpoint: bytes | None = None
    """The trial's checkpoint, if it has changed."""
    earlier: Sequence[EpochReport] = ()
    """The epochs that ran before this answer, and needed none of their own."""

    @property
    def problem(self) -> str | None:
        if isinstance(self.payload, TrialResult) and self.payload.outcome == Outcome.FAILED:
            return self.payload.reason
        return None if self.kind in ("done", "epoch") else str(self.payload)


CLOSED = Answer("lost", "The worker was dismissed.")


class Rank:
    """Each call blocks until the worker answers or dies. `close` may come from another thread."""

    def __init__(self, folder: Path, host: str, port: int | None = None) -> None:
        self._folder, self._host, self._port = folder, host, port
        self._busy, self._closed, self._cleanup = threading.RLock(), False, ExitStack()
        self._worker: WorkerProcess | None = None
        self._checkpoint = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(dir=folder)), "saved")
        self._seen: int | None = None
        self._answers_an_epoch = False

    def start(self, preload: Sequence[str], cores: int | None, environment: Mapping[str, str]) -> Answer:
        """Its payload is the address at which the other ranks will reach this one."""
        environment = {**worker_environment(1, cores), **environment, FOLDER_VARIABLE: str(self._folder)}
        with self._busy:
            if self._closed:
                return CLOSED
            self._worker = WorkerProcess(preload, environment)
            self._cleanup.callback(self._worker.close)
            if self._closed or (answer := self._hear()).problem:
                return CLOSED if self._closed else answer
        host = f"[{self._host}]" if ":" in self._host else self._host
        return Answer("done", f"{host}:{self._port or _free_port()}")

    def join(self, tf_config: str) -> Answer:
        with self._busy:
            if self._worker and not self._closed:
                self._worker.send(("environment", {"TF_CONFIG": tf_config}))
        return Answer("done")

    def lead(self, message: Request | Scalar, checkpoint: bytes | None = None) -> Answer:
        """Pass on a request, or the answer to an epoch. A trial goes on from `checkpoint`."""
        with self._busy:
            if self._closed or self._worker is None:
                return CLOSED
            if isinstance(message, tuple):
                self._worker.forget_output()
                if message[0] == "trial":
                    self._put_checkpoint(checkpoint)
                    message = ("trial", replace(message[1], checkpoint=self._checkpoint))
            unasked = message - 1 if self._answers_an_epoch and isinstance(message, int) else 0
            self._worker.send(message)
            answer = self._hear_after(unasked)
            self._answers_an_epoch = isinstance(answer.payload, EpochReport)  # and not an `Ask`
            return answer

    def follow(self, request: Request) -> Answer:
        """Work beside the chief, whose result alone is wanted. The trainer itself tells us when to stop."""
        answer = self.lead(request)
        while answer.kind == "epoch":
            answer = self.lead(True)
        kind = "error" if answer.kind == "done" and answer.problem else answer.kind
        return Answer(kind, answer.problem, answer.resident_bytes)

    def close(self) -> None:
        was_closed, self._closed = self._closed, True
        if self._worker and not was_closed:
            self._worker.kill()
        with self._busy:
            self._cleanup.close()

    def _hear_after(self, unasked: int) -> Answer:
        """A call across Ray costs a third of a small network's epoch, so quick epochs travel together."""
        assert self._worker is not None
        earlier: list[EpochReport] = []
        due = time.monotonic() + _SECONDS_UNHEARD
        while isinstance((answer := self._hear()).payload, EpochReport):
            if len(earlier) >= unasked or answer.checkpoint or time.monotonic() >= due:
                break
            earlier.append(answer.payload)
            self._worker.send(True)
        return answer._replace(earlier=earlier)

    def _hear(self) -> Answer:
        assert self._worker is not None
        if (reply := self._worker.receive()) is None:
            reason, from_outside = self._worker.cause_of_death()
            return Answer("lost" if from_outside else "crashed", reason, 0, self._new_checkpoint())
        if reply[0] == "epoch":
            return Answer("epoch", reply[1], 0, self._new_checkpoint())
        return Answer(*reply, self._worker.resident_bytes())

    def _put_checkpoint(self, content: bytes | None) -> None:
        self._checkpoint.unlink(missing_ok=True)
        self._seen = None
        with suppress(OSError):  # A trial can run without it.
            if content is not None:
                self._checkpoint.write_bytes(content)
                self._seen = self._checkpoint.stat().st_mtime_ns

    def _new_checkpoint(self) -> bytes | None:
        with suppress(OSError):
            if (written := self._checkpoint.stat().st_mtime_ns) != self._seen:
                self._seen = written
                return self._checkpoint.read_bytes()
        return None


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
