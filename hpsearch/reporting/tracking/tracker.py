"""What a tracker implements, and what it is told.

- It runs in a process of its own, so it may import anything, block, or crash.
- Calls come in order, but maybe late: each carries its own `time`, in seconds since 1970.
- A call that raises is made again until it succeeds, so it must be safe to repeat. `Refused` skips it.
- `open` comes first and `close` last, even if calls between were given up. Otherwise every `trial_started`
  is followed by one `trial_ended`.
- If the run is about to stop waiting, `close` is also called early, on a thread beside the call at hand.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from hpsearch.base.listener import TrialRecord
from hpsearch.base.redaction import redacted
from hpsearch.base.trial import Trial, TrialResult

Status = Literal["finished", "failed", "interrupted"]
_INTERRUPTED_FLUSH_SECONDS = 10.0


def patience(status: Status, flush_seconds: float) -> float:
    """How long a run that ended so waits for its trackers."""
    return min(flush_seconds, _INTERRUPTED_FLUSH_SECONDS) if status == "interrupted" else flush_seconds


class Refused(Exception):
    """The service answered no, and would do so again."""


@dataclass(frozen=True)
class StudyFacts:
    name: str
    objective: str
    fixed: Mapping[str, Any]
    """The settings that all of this run's trials share, nested as in the space file."""
    has_late_params: bool
    """Whether a trial may gain parameters until it ends, as those of a user's model do."""


class Call(NamedTuple):
    """Of a tracker's method, on its way to the tracker's process."""

    method: str
    arguments: tuple[Any, ...]


Point = tuple[Mapping[str, float], float, int]
"""An epoch's metrics, time and number."""


class Search(Protocol):
    """What a tracker may ask of the run that it follows."""

    def warn(self, problem: str) -> None:
        """Only a tracker's first warning is shown."""

    def agree(self, key: str, proposal: str | None, instead_of: str | None) -> str | None:
        """See `study.agreement`."""

    def standing(self) -> tuple[Sequence[TrialRecord], TrialRecord | None]:
        """Every trial of the study, and the best. For `close` only."""


class Tracker(Protocol):
    """Picklable until it is opened."""

    name: str

    def open(self, study: StudyFacts, search: Search) -> None: ...

    def trial_started(self, trial: Trial, time: float) -> None: ...

    def params_changed(self, trial: Trial) -> None:
        """The trial has all its parameters so far."""

    def epochs_ended(self, number: int, points: Sequence[Point]) -> None: ...

    def trial_ended(self, trial: Trial, result: TrialResult, time: float) -> None: ...

    def exported(self, model: Path, info: Mapping[str, Any], time: float) -> None: ...

    def close(self, status: Status, time: float) -> None: ...


def cause_of(error: BaseException) -> str:
    """One short line, without the login that a URL may hold."""
    root = error
    while inner := root.__cause__ or root.__context__:
        root = inner
    text = str(root) if isinstance(root, OSError) else str(error)
    return str(redacted(" ".join(text.split())))[:300].rstrip(".") or type(error).__name__
