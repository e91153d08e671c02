"""Starts, messages and kills workers, wherever they run.

A worker replies once when it has started, with sentences for the user, and then once to each `Request`. A
trial sends its epochs before that, and reads an answer after each. An `Ask` travels as an epoch does, and is
answered with its value.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Literal, NamedTuple, cast

import cloudpickle

from hpsearch.base.trial import EpochReport, Outcome, Scalar, Trial, TrialResult

Request = tuple[Literal["load", "trial", "job"], Any]
Answer = Scalar | list[Any]


class Reply(NamedTuple):
    kind: Literal["done", "epoch", "error", "crashed", "lost", "interrupted"]
    """The last three are deaths, and their payload is a sentence. `lost` is one from outside, which the work
    may have caused. `interrupted` is one that it cannot have, such as a preemption."""
    payload: Any = None
    resident_bytes: int = 0
    changes: Mapping[Any, bytes | None] = {}
    """From a far worker: what has changed in the trial's folder."""
    earlier: Sequence[EpochReport] = ()
    """From a far worker: the epochs that ran before this reply, and needed no answer of their own."""
    seconds: float | None = None
    """How long the work has run, from a worker whose messages may be long on their way."""

    @property
    def problem(self) -> str | None:
        if isinstance(self.payload, TrialResult) and self.payload.outcome == Outcome.FAILED:
            return self.payload.reason
        return None if self.kind in ("done", "epoch") else str(self.payload)


class Worker(ABC):
    channel: Connection
    """A worker without one overrides the methods that use it, and its launcher's `wait`."""

    def is_worn_out(self) -> bool:
        """Asked after each trial: whether it should be replaced."""
        return False

    def send(self, message: Request | Answer) -> None:
        with suppress(OSError):  # `receive` reports the death.
            self.channel.send(message)

    def receive(self) -> Reply:
        try:
            return cast(Reply, self.channel.recv())
        except (EOFError, OSError):
            return self._death()

    @abstractmethod
    def kill(self) -> None:
        """End it and anything that it started, without waiting."""

    def close(self) -> None:
        self.kill()
        self.channel.close()

    @abstractmethod
    def _death(self) -> Reply: ...


class Survivor(NamedTuple):
    """A trial that has outlived the process that started it. Its worker repeats all its replies."""

    worker: Worker
    trial: Trial
    seconds: float
    """How long it has run."""
    replies: int
    """How many are waiting."""


class Launcher(ABC):
    is_on_demand = False
    """Whether a worker should exist only while there is work for it."""
    outlives_us = False
    """Whether trials go on when this process is gone."""

    def size(self) -> int:
        """How many workers there should be by now."""
        return 1

    @abstractmethod
    def launch(self) -> Worker:
        """Does not wait for it to start."""

    def wait(self, workers: Collection[Worker], timeout: float) -> Collection[Worker]:
        """Those that have a reply, as soon as any has."""
        ready = wait([worker.channel for worker in workers], timeout)
        return [worker for worker in workers if worker.channel in ready]

    def survivors(self) -> list[Survivor]:
        """Takes charge of what an earlier process left running."""
        return []

    def let_go(self) -> None:  # noqa: B027
        """If it `outlives_us`: from now on, leave all that runs to a later process."""

    def explain_standstill(self, reason: str) -> str:
        """Why a worker was lost, with any advice for a trial that got no further than its last attempt."""
        return reason

    def pack(self, work: object) -> bytes:
        return bytes(cloudpickle.dumps(work))

    def join(self) -> None:  # noqa: B027
        """Wait until the workers, which are all closed, have left their machines."""
