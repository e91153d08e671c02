"""The main program of a tracker's process: it batches epochs, and repeats what fails."""

import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, cast

from hpsearch.listener import TrialRecord
from hpsearch.reporting.tracking.tracker import (
    Closed,
    EpochEnded,
    Event,
    Exported,
    ParamsDeclared,
    Refused,
    StudyFacts,
    Tracker,
    TrialEnded,
    TrialStarted,
    cause_of,
)
from hpsearch.trial import Outcome, Trial, TrialResult

_BATCH_SECONDS = 2.0
_LONGEST_PAUSE = 15.0
_TRIES_BEFORE_WARNING = 3


class _Link:
    """The connection to the search. If that is killed, the link ends its trials for it."""

    def __init__(self, channel: Connection, flush_seconds: float) -> None:
        self.events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self.closing = threading.Event()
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
                message = self._channel.recv()
                if isinstance(message, tuple):
                    self._answers.put(message)
                    continue
                self.events.put(message)
                match message:
                    case TrialStarted(trial) | ParamsDeclared(trial):
                        running[trial.number] = trial
                    case TrialEnded(trial):
                        running.pop(trial.number, None)
                    case Closed():
                        self.closing.set()
        self._is_orphan = True
        signal.setitimer(signal.ITIMER_REAL, self._flush_seconds)  # nobody else is left to end this process
        for trial in running.values():
            result = TrialResult(Outcome.LOST, reason="The search was killed.")
            self.events.put(TrialEnded(trial, result, time.time()))
        self.events.put(Closed("interrupted", time.time()))
        self._answers.put((False, "the search has ended"))
        self.closing.set()


class _GaveUp(Exception):
    """The command has ended, and the service still fails."""


class _Delivery:
    def __init__(self, tracker: Tracker, link: _Link) -> None:
        self._tracker, self._link = tracker, link
        self._epochs: dict[int, list[EpochEnded]] = {}

    def run(self, study: StudyFacts) -> None:
        if not self._insist(partial(self._tracker.open, study, self._link)):
            return
        try:
            closed = self._deliver_until_closed()
        except _GaveUp:
            # A service that fails at one thing, such as an upload, may still take the study's end.
            closed = next(each for each in iter(self._link.events.get, None) if isinstance(each, Closed))
        self._insist(partial(self._tracker.close, closed))

    def _deliver_until_closed(self) -> Closed:
        tracker = self._tracker
        while True:
            try:
                event = self._link.events.get(timeout=_BATCH_SECONDS)
            except queue.Empty:
                event = None
            match event:
                case TrialStarted():
                    self._insist(partial(tracker.trial_started, event))
                case ParamsDeclared():
                    self._insist(partial(tracker.params_declared, event))
                case EpochEnded(number):
                    self._epochs.setdefault(number, []).append(event)
                case TrialEnded(trial):
                    self._flush(trial.number)
                    self._insist(partial(tracker.trial_ended, event))
                case Exported():
                    self._insist(partial(tracker.exported, event))
                case Closed():
                    return event
            # While we are behind, epochs wait for their trial's end, so that catching up takes few requests.
            if self._link.events.empty():
                for number, epochs in list(self._epochs.items()):
                    if time.time() - epochs[0].time >= _BATCH_SECONDS:
                        self._flush(number)

    def _flush(self, number: int) -> None:
        if epochs := self._epochs.pop(number, None):
            self._insist(partial(self._tracker.epochs_ended, epochs))

    def _insist(self, call: Callable[[], None]) -> bool:
        name, tries = self._tracker.name, 0
        while True:
            is_last_chance = self._link.closing.is_set()
            try:
                call()
            except Refused as error:
                self._link.warn(f"{name} refused a request: {cause_of(error)}. The search is not affected.")
                return False
            except Exception as error:
                tries += 1
                if tries >= _TRIES_BEFORE_WARNING:
                    self._link.warn(
                        f"{name} is failing: {cause_of(error)}. The search is not affected. "
                        f"What {name} has not taken when this command ends will be missing there."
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
    link = _Link(channel, flush_seconds)
    with suppress(_GaveUp):
        _Delivery(tracker, link).run(study)
    link.send(Closed("finished", time.time()))
    os._exit(0)  # a client library's threads must not keep us


if __name__ == "__main__":
    main()
