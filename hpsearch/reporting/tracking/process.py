"""The search's end of a tracker's process. Nothing here waits for that process, until `close`."""

import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from hpsearch.reporting.tracking.tracker import Call, StudyFacts, Tracker


class TrackerProcess:
    def __init__(
        self,
        tracker: Tracker,
        study: StudyFacts,
        flush_seconds: float,
        answers: Mapping[str, Callable[..., Any]],
        notice: Callable[[str], None],
    ) -> None:
        """`answers` serve the questions of `tracker.Search`. They and `notice` are called from a thread."""
        self._name, self._answers, self._notice = tracker.name, answers, notice
        self._warned = threading.Lock()
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox.put((tracker, study, flush_seconds))
        self._channel, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hpsearch.reporting.tracking.delivery", str(theirs.fileno())],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # so that Ctrl-C leaves it to record the interruption
            )
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._write, self._read)]
        for thread in self._threads:
            thread.start()

    def send(self, call: Call) -> None:
        if self._threads[0].is_alive():
            self._outbox.put(call)

    def close(self, deadline: float) -> None:
        """Wait, up to this `time.monotonic()`, for all to be delivered. Send `close` first."""
        try:
            self._threads[1].join(max(0, deadline - time.monotonic()))
            if self._threads[1].is_alive():
                self._warn(f"{self._name} had not caught up by the end, so it lacks the latest results.")
        finally:
            self._warned.acquire(blocking=False)
            self._process.kill()
            self._process.wait()
            self._outbox.put(None)
            for thread in self._threads:
                thread.join(1)
            self._channel.close()

    def _write(self) -> None:
        with suppress(OSError):
            while (message := self._outbox.get()) is not None:
                self._channel.send(message)

    def _read(self) -> None:
        try:
            while True:
                match self._channel.recv():
                    case "closed":
                        return
                    case ("warn", problem):
                        self._warn(problem)
                    case (question, *arguments):
                        self._outbox.put(self._answer(question, arguments))
        except (EOFError, OSError):
            self._warn(f"The process that writes to {self._name} has died. The search goes on without it.")

    def _answer(self, question: str, arguments: list[Any]) -> tuple[bool, Any]:
        try:
            return True, self._answers[question](*arguments)
        except Exception as error:
            return False, str(error)

    def _warn(self, problem: str) -> None:
        if self._warned.acquire(blocking=False):
            self._notice(f"Warning: {problem}")
