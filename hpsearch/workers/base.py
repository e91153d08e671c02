"""What the scheduler needs from a place that runs trials.

- A worker runs one trial at a time, and is never asked to before it is idle.
- After each `Reported` event the trial waits for `answer`, unless an earlier answer covers it.
- Every started trial ends in exactly one `Finished` or `Crashed` event, unless it is killed: then in none.
- A worker that dies or is killed is replaced.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from hpsearch.spec.dimensions import Ask
from hpsearch.trainables.context import TrainerFactory
from hpsearch.trial import EpochReport, Scalar, Trial, TrialResult

T = TypeVar("T")


@dataclass(frozen=True)
class Reported:
    number: int
    report: EpochReport | Ask


@dataclass(frozen=True)
class Finished:
    number: int
    result: TrialResult
    """An exception in the trainer arrives as `Outcome.FAILED`."""


@dataclass(frozen=True)
class Crashed:
    number: int
    reason: str
    from_outside: bool
    """Whether the worker was taken away, so that a second attempt might succeed."""


Event = Reported | Finished | Crashed


class Executor(Protocol):
    def load(self, trainer: TrainerFactory) -> None:
        """Have every worker, present and future, build its trainer. `poll` raises if they cannot."""

    def has_idle_worker(self) -> bool: ...

    def start(self, trial: Trial) -> None: ...

    def answer(self, number: int, reply: Scalar) -> None:
        """For an `Ask`, the value. For an epoch, 0 to stop, or else how many more need no further leave.

        A far worker may run those without waiting, and report them together a moment later.
        """

    def kill(self, number: int) -> None: ...

    def poll(self, timeout: float) -> list[Event]:
        """Wait until something happens. A worker turning idle ends the wait too."""

    def map(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Run picklable jobs in parallel. `HpsearchError` passes through; other failures are `RunError`."""
