"""What every source of reports does.

- It gives the needed metrics under their own spelling, in the order in which they were reported.
- Where it cannot tell which number is meant, it says so, and gives none.
- One is made for each attempt. What the next must know goes through `memory`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from hpsearch.trials.command.output import Shown
from hpsearch.trials.command.reports.words import spelt_as

_MOST_NAMES = 50


class Written(NamedTuple):
    """By the program, since the last time."""

    lines: Sequence[Shown]
    piped: bytes = b""
    """By `cloudml-hypertune`."""
    is_last: bool = False
    has_ended_well: bool = False
    """Then a file's last line is whole, even with no line ending."""


class Entry(NamedTuple):
    """Some or all of a report."""

    metrics: dict[str, float]
    step: float | None = None
    """As the program numbers it."""
    position: tuple[float, ...] = ()
    """How far training has come, as far as that is known: it only grows, unless the program starts over."""
    replaces_all: bool = False
    """Whether what came before has turned out to be another metric."""


class Nulls:
    """A null is how JSON writes NaN, and also how programs say that a step had no evaluation."""

    def __init__(self) -> None:
        self._in_a_row = self._longest_gap = 0

    def note(self, is_null: bool) -> None:
        self._longest_gap = self._longest_gap if is_null else max(self._longest_gap, self._in_a_row)
        self._in_a_row = self._in_a_row + 1 if is_null else 0

    @property
    def end_in_nan(self) -> bool:
        """Whether a number is overdue: there are more at the end than ever came before a number."""
        return self._in_a_row > self._longest_gap


class Ambiguity(Protocol):
    @property
    def is_fully_seen(self) -> bool:
        """Whether to stop now. Until then, the line that the user wants may still come."""

    def message(self) -> str: ...


class Source(ABC):
    def __init__(self, needed: Sequence[str]) -> None:
        self.needed = needed
        self._names: dict[str, str] = {}
        self._origins: dict[str, str] = {}
        """Where the last value of each needed metric came from."""

    @abstractmethod
    def entries(self, written: Written) -> Iterator[Entry]: ...

    def begin_attempt(self) -> None:  # noqa: B027
        """Just before the program starts. Without this call, it reads what the attempt before has left."""

    def found(self) -> dict[str, str]:
        """The metrics so far, the needed ones first, each with the line or the file that it came from."""
        others = {k: v for k, v in self._names.items() if spelt_as(k, self._origins) not in self._origins}
        return self._origins | others

    def ambiguity(self) -> Ambiguity | None:
        return None

    def warning(self) -> str | None:
        """The same sentence for every trial, so that it is shown once."""
        return None

    def what_was_seen(self) -> str:
        """For the reason of a failure."""
        return f"The metrics that it printed: {', '.join(self._names) or 'none'}."

    def memory(self) -> Any:
        """A JSON value."""
        return None

    def recall(self, memory: Any) -> None:  # noqa: B027
        """That of the attempt before."""

    def _keeps(self, name: str, origin: str) -> bool:
        """Notes a name. Only the first few go into reports, which bounds their size."""
        if len(self._names) < _MOST_NAMES:
            self._names[name] = origin
        return name in self._names
