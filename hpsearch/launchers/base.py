"""Starts, messages and kills workers, wherever they run.

A worker replies once when it has started, with sentences for the user, and then once to each `Request`. A
trial sends its epochs before that, and reads an answer after each. An `Ask` travels as an epoch does, and is
answered with its value.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Literal, NamedTuple, cast

import cloudpickle

from hpsearch.base.trial import EpochReport, Outcome, Scalar, TrialResult

Request = tuple[Literal["load", "trial", "job"], Any]
Answer = Scalar | list[Any]


class Reply(NamedTuple):
    kind: Literal["done", "epoch", "error", "crashed", "lost"]
    """The last two are deaths, `lost` one from outside. Their payload is a sentence."""
    payload: Any = None
    resident_bytes: int = 0
    changes: Mapping[Any, bytes | None] = {}
    """From a far worker: what has changed in the trial's folder."""
    earlier: Sequence[EpochReport] = ()
    """From a far worker: the epochs that ran before this reply, and needed no answer of their own."""

    @property
    def problem(self) -> str | None:
        if isinstance(self.payload, TrialResult) and self.payload.outcome == Outcome.FAILED:
            return self.payload.reason
        return None if self.kind in ("done", "epoch") else str(self.payload)


class Worker(ABC):
    channel: Connection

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


class Launcher(ABC):
    def size(self) -> int:
        """How many workers there should be by now."""
        return 1

    @abstractmethod
    def launch(self) -> Worker:
        """Does not wait for it to start."""

    def pack(self, work: object) -> bytes:
        return bytes(cloudpickle.dumps(work))

    def join(self) -> None:  # noqa: B027
        """Wait until the workers, which are all closed, have left their machines."""
