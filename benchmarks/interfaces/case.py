"""What a case is, and how its two sides are measured."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks.peers.measuring import measure

SIZES = ("small", "large")
PROGRAMS = Path(__file__).resolve().with_name("programs")
"""What a user would have written, for hpsearch or for a peer."""


class Cost(NamedTuple):
    seconds: float
    processor: float = 0
    megabytes: float = 0
    """Sampled, so a process of under a second may have had more."""

    def cells(self) -> list[str]:
        seconds = [f"{each:.3g}" if each else "" for each in self[:2]]
        return [*seconds, f"{self.megabytes:,.0f}" if self.megabytes else ""]


class Row(NamedTuple):
    given: str
    ours: Cost
    beside: str
    theirs: Cost


class Case(NamedTuple):
    run: Callable[[Any], Row]
    sizes: Sequence[str]
    long: Sequence[str]
    """The sizes that run only if the case is asked for."""


CASES: dict[str, Case] = {}


def case(name: str, sizes: Sequence[str] = SIZES, long: Sequence[str] = ()) -> Callable[[Callable], Callable]:
    def register(run: Callable) -> Callable:
        CASES[name] = Case(run, sizes, long)
        return run

    return register


def python(*arguments: object) -> Cost:
    """A whole process, with all that it starts."""
    before = sum(os.times()[2:4])
    measured = measure(*arguments)
    with suppress(ChildProcessError):  # Orphans count once they have been waited for.
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return Cost(measured.seconds, sum(os.times()[2:4]) - before, measured.megabytes)


def command(*arguments: object) -> Cost:
    return python("-m", "hpsearch", *arguments)


def program(name: str, *arguments: object) -> Cost:
    return python(PROGRAMS / f"{name}.py", *arguments)


def warm(call: Callable[[], object], times: int) -> Cost:
    """The median of so many calls in this process, after one that is not counted."""

    def timed() -> tuple[float, float]:
        started, used = time.perf_counter(), time.process_time()
        call()
        return time.perf_counter() - started, time.process_time() - used

    call()
    return Cost(*map(median, zip(*(timed() for _ in range(times)), strict=True)))
