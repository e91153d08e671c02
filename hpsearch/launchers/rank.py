"""One rank of a far worker, on its own machine: a worker process, behind calls that can cross a network."""

import shutil
import socket
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hpsearch.base.trial import Decision, EpochReport
from hpsearch.base.trial_folder import OURS
from hpsearch.launchers import shipping
from hpsearch.launchers.base import Answer, Reply, Request
from hpsearch.launchers.local import WorkerProcess
from hpsearch.launchers.resources import worker_environment

_SECONDS_UNHEARD = 0.25
_SECONDS_BETWEEN_CHANGES = 30.0
_FILE_CLOCK_TICK = 0.01


class Rank:
    """Each call blocks until the worker replies or dies. `close` may come from another thread."""

    def __init__(
        self, folder: Path, preload: Sequence[str], environment: Mapping[str, str], host: str, port: int = 0
    ) -> None:
        self._folder, self._host, self._port, self._busy = folder, host, port, threading.Lock()
        self._trial_folder = folder / f"{OURS}{uuid.uuid4().hex}"
        self._at_home: dict[str, shipping.File] = {}
        self._changes_due, self._answers_an_epoch = 0.0, False
        own = {**worker_environment(1), **environment, shipping.FOLDER_VARIABLE: str(folder)}
        self._worker = WorkerProcess(preload, own)

    def address(self) -> Reply:
        """Where the other ranks will reach this one, once it has started, and what it said then."""
        with self._busy:
            if (reply := self._worker.receive()).problem:
                return reply
        host = f"[{self._host}]" if ":" in self._host else self._host
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return Reply("done", (f"{host}:{self._port or probe.getsockname()[1]}", reply.payload))

    def step(self, message: Request | Answer, files: shipping.Changes | None = None) -> Reply:
        """Pass on a request, or the answer to an epoch. A trial finds `files` in its folder."""
        with self._busy:
            if isinstance(message, tuple) and message[0] == "trial" and (trial := message[1]).checkpoint:
                self._renew_trial_folder(files or {})
                message = "trial", replace(trial, checkpoint=self._trial_folder / trial.checkpoint.name)
            self._worker.send(message)
            unasked = message - 1 if self._answers_an_epoch and isinstance(message, int) else 0
            reply = self._hear_after(unasked)
            self._answers_an_epoch = isinstance(reply.payload, EpochReport)  # and not an `Ask`
            return reply

    def run(self, request: Request) -> Reply:
        """Work beside the chief, whose result alone is wanted. The trainer itself tells us when to stop."""
        reply = self.step(request)
        while reply.kind == "epoch":
            reply = self.step(Decision.CONTINUE)
        kind = "error" if reply.kind == "done" and reply.problem else reply.kind
        return Reply(kind, reply.problem, reply.resident_bytes)

    def close(self) -> None:
        self._worker.kill()
        with self._busy:
            self._worker.close()
            shutil.rmtree(self._trial_folder, ignore_errors=True)

    def _renew_trial_folder(self, files: shipping.Changes) -> None:
        shutil.rmtree(self._trial_folder, ignore_errors=True)
        self._trial_folder.mkdir(exist_ok=True)
        shipping.apply_changes(self._trial_folder, files)
        self._at_home = {file.name: file for file in shipping.files_in(self._trial_folder)}
        self._changes_due = 0.0

    def _hear_after(self, unasked: int) -> Reply:
        """A call across Ray costs a third of a small network's epoch, so quick epochs travel together."""
        earlier: list[EpochReport] = []
        due = time.monotonic() + _SECONDS_UNHEARD
        while isinstance((reply := self._with_changes(self._worker.receive())).payload, EpochReport):
            if len(earlier) >= unasked or reply.changes or time.monotonic() >= due:
                break
            earlier.append(reply.payload)
            self._worker.send(Decision.CONTINUE)
        return reply._replace(earlier=earlier)

    def _with_changes(self, reply: Reply) -> Reply:
        if reply.kind == "epoch" and time.monotonic() < self._changes_due:
            return reply
        changes = shipping.take_changes(self._trial_folder, self._at_home)
        if changes and reply.kind == "epoch":
            self._changes_due = time.monotonic() + _SECONDS_BETWEEN_CHANGES
            time.sleep(_FILE_CLOCK_TICK)  # Or the next write could get the same time, and go unseen.
        return reply._replace(changes=changes)
