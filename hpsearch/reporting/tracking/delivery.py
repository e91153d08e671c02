"""The main program of a tracker's process: it batches epochs, and repeats what fails."""

import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, cast

from hpsearch.base.listener import TrialRecord
from hpsearch.base.trial import Outcome, Trial, TrialResult
from hpsearch.reporting.tracking.tracker import Call, Point, Refused, StudyFacts, Tracker, cause_of, patience

_BATCH_SECONDS = 2.0
_LONGEST_PAUSE = 15.0
_TRIES_BEFORE_WARNING = 3
_SECONDS_TO_CLOSE = 10.0
"""Of the run's wait, this much is kept for `close`, or half of a short wait."""


class _SearchConnection:
    """The connection to the search. If that is killed, the link ends its trials for it."""

    def __init__(self, channel: Connection, flush_seconds: float) -> None:
        self.calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self.closing = threading.Event()
        self.overdue: queue.SimpleQueue[Call] = queue.SimpleQueue()
        """Gets the `close` call shortly before this process is ended."""
        self._channel, self._flush_seconds = channel, flush_seconds
        self._answers: queue.SimpleQueue[tuple[bool, Any]] = queue.SimpleQueue()
        self._sending, self._is_orphan = threading.Lock(), False
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, message: Any) -> None:
        with self._sending, suppress(OSError):
            self._channel.send(message)

    def warn(self, problem: str) -> None:
        self.send(("warn", problem))

    def agree(self, key: str, proposal: str | None, instead_of: str | None) -> str | None:
        return cast(str | None, self._ask("agree", key, proposal, instead_of))

    def standing(self) -> tuple[Sequence[TrialRecord], TrialRecord | None]:
        return ((), None) if self._is_orphan else self._ask("standing")

    def _ask(self, *question: Any) -> Any:
        self.send(question)
        answered, answer = self._answers.get()
        if not answered:
            raise RuntimeError(answer)
        return answer

    def _read(self) -> None:
        running: dict[int, Trial] = {}
        with suppress(EOFError, OSError):
            while True:
                if not isinstance(message := self._channel.recv(), Call):
                    self._answers.put(message)
                    continue
                self.calls.put(message)
                match message:
                    case Call("trial_started" | "params_changed", (trial, *_)):
                        running[trial.number] = trial
                    case Call("trial_ended", (trial, *_)):
                        running.pop(trial.number, None)
                    case Call("close"):
                        self._begin_closing(message)
        self._is_orphan = True
        signal.setitimer(signal.ITIMER_REAL, self._flush_seconds)  # nobody else is left to end this process
        for trial in running.values():
            result = TrialResult(Outcome.LOST, reason="The search was killed.")
            self.calls.put(Call("trial_ended", (trial, result, time.time())))
        self.calls.put(close := Call("close", ("interrupted", time.time())))
        self._answers.put((False, "the search has ended"))
        self._begin_closing(close)

    def _begin_closing(self, close: Call) -> None:
        if not self.closing.is_set():
            self.closing.set()
            status, sent = close.arguments
            seconds = patience(status, self._flush_seconds)
            due = sent + seconds - min(_SECONDS_TO_CLOSE, seconds / 2)
            threading.Timer(due - time.time(), self.overdue.put, [close]).start()


class _GaveUp(Exception):
    """The run has ended, and the service still fails."""


class _Delivery:
    def __init__(self, tracker: Tracker, link: _SearchConnection) -> None:
        self._tracker, self._link = tracker, link
        self._epochs: dict[int, list[Point]] = {}
        self._closing = threading.Lock()

    def run(self, study: StudyFacts) -> None:
        if not self._insist(Call("open", (study, self._link))):
            return
        # An upload that hangs must not leave the study open. It still has the rest of the time to end.
        threading.Thread(target=lambda: self._close(self._link.overdue.get()), daemon=True).start()
        try:
            close = self._deliver_until_closed()
        except _GaveUp:
            # A service that fails at one thing, such as an upload, may still take the study's end.
            close = next(call for call in iter(self._link.calls.get, None) if call.method == "close")
        self._close(close)

    def _close(self, close: Call) -> None:
        with self._closing, suppress(_GaveUp):
            self._insist(close)

    def _deliver_until_closed(self) -> Call:
        while True:
            with suppress(queue.Empty):
                match call := self._link.calls.get(timeout=_BATCH_SECONDS):
                    case Call("close"):
                        return call
                    case Call("epochs_ended", (number, points)):
                        self._epochs.setdefault(number, []).extend(points)
                    case _:
                        if call.method == "trial_ended":
                            self._flush(call.arguments[0].number)
                        self._insist(call)
            # While we are behind, epochs wait for their trial's end, so that catching up takes few requests.
            if self._link.calls.empty():
                for number, ((_, oldest, _), *_) in list(self._epochs.items()):
                    if time.time() - oldest >= _BATCH_SECONDS:
                        self._flush(number)

    def _flush(self, number: int) -> None:
        if points := self._epochs.pop(number, None):
            self._insist(Call("epochs_ended", (number, points)))

    def _insist(self, call: Call) -> bool:
        name, tries = self._tracker.name, 0
        while True:
            is_last_chance = self._link.closing.is_set()
            try:
                getattr(self._tracker, call.method)(*call.arguments)
            except Refused as error:
                self._link.warn(f"{name} refused a request: {cause_of(error)}. The search is not affected.")
                return False
            except Exception as error:
                tries += 1
                if tries >= _TRIES_BEFORE_WARNING:
                    self._link.warn(
                        f"{name} is failing: {cause_of(error)}. The search is not affected. "
                        f"What {name} has not taken when this run ends will be missing there."
                    )
                    if is_last_chance:
                        raise _GaveUp from error
                time.sleep(0.2)
                self._link.closing.wait(min(0.25 * 2 ** min(tries, 10), _LONGEST_PAUSE))
            else:
                return True


def main() -> None:
    channel = Connection(int(sys.argv[1]))
    tracker, study, flush_seconds = channel.recv()
    link = _SearchConnection(channel, flush_seconds)
    with suppress(_GaveUp):
        _Delivery(tracker, link).run(study)
    link.send("closed")
    os._exit(0)  # a client library's threads must not keep us


if __name__ == "__main__":
    main()
