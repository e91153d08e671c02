"""One task in a job, and how long its reports wait for their answers."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path

from hpsearch.base.trial import Decision, EpochReport
from hpsearch.launchers.base import Answer
from hpsearch.launchers.resources import memory_kills
from hpsearch.launchers.slurm.mail import Order

_PATIENCE = 5.0
"""A trial waits so long for a decision. Then it trains on, and a late one holds for its next report."""


@dataclass
class Task:
    number: int
    kind: str
    folder: Path | None = None
    """A trial's."""
    started: float = field(default_factory=time.monotonic)
    kills_before: int = field(default_factory=memory_kills)
    nth: int = 0
    has_reported: bool = False
    is_done: bool = False
    asks: bool = False
    """Whether it waits for the answer to a question, which only the command can give."""
    halt: int | None = None
    _answer: list[Answer] = field(default_factory=list)
    _waits_until: float | None = None
    _unasked_until: int = 0
    _is_ahead: bool = False
    """Whether decisions come too late to be worth waiting for."""

    @property
    def is_waiting(self) -> bool:
        """For the next order."""
        return self.is_done or self.asks or self._waits_until is not None

    def sends(self, message: object) -> None:
        self.nth, self.asks = self.nth + 1, not isinstance(message, EpochReport)
        self.has_reported |= not self.asks
        self._waits_until = (
            None if self.asks else -math.inf if self._is_ahead else time.monotonic() + _PATIENCE
        )

    def hears(self, order: Order) -> None:
        """A command that takes over answers all that came before once more."""
        task, nth = order.to
        if task != self.number:
            return
        if order.kind == "decision":
            self.halt = order.payload if order.payload < Decision.CONTINUE else self.halt
            self._unasked_until, self._is_ahead = nth + order.payload, self._is_ahead and nth < self.nth
        elif self.asks and nth == self.nth:
            self.asks, self._answer = False, [order.payload]

    def end(self) -> None:
        self.is_done, self.asks, self._waits_until, self._answer = True, False, None, []

    def due_answers(self) -> list[Answer]:
        """The one that the worker is to get now, if any."""
        if self._waits_until is not None:
            is_decided = self.halt is not None or self.nth < self._unasked_until
            if is_decided or time.monotonic() >= self._waits_until:
                self._is_ahead |= not is_decided
                self._waits_until, self._answer = (
                    None,
                    [Decision.CONTINUE if self.halt is None else self.halt],
                )
        due, self._answer = self._answer, []
        return due
