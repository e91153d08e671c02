"""What a kind of trial must provide, and what it is lent.

- A `Trainable` lives in the command's process, so its module imports nothing heavy. Only what `trainer`
  returns, and the jobs that it maps, reach a worker.
- It is called in this order: `plan`, `set_up`, then `trainer` and `publish` any number of times.
- Whatever cannot work raises `SettingError` by the end of `set_up`, before a study exists.
- A trial can be run again with the same parameters and seed. It is then published with its new score.
"""

import hashlib
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from hpsearch.base.listener import Listener, TrialRecord
from hpsearch.base.objective import Array, direction_of
from hpsearch.base.trial import Params, Stage, Trial
from hpsearch.config.program import Program
from hpsearch.config.settings import Settings, Sized
from hpsearch.networks.snapshot import Snapshot
from hpsearch.trials.context import TrainerFactory

T = TypeVar("T")

_REMINDER_SECONDS = 10


class Map(Protocol):
    def __call__(self, jobs: Sequence[Callable[[], T]], /) -> list[T]:
        """Runs picklable functions in worker processes."""


@dataclass(frozen=True)
class JobContext:
    """All that a trainable sees of the command."""

    folder: Path
    """Temporary. A worker on another machine gets a copy."""
    deadline: float
    """The `time.time()` by which the command must be done."""
    map: Map
    """Where trials run."""
    map_here: Map
    """On this machine, for what writes into the output folder."""
    listeners: Sequence[Listener]

    def notice(self, text: str) -> None:
        for listener in self.listeners:
            listener.notice(text)

    @contextmanager
    def step(self, text: str) -> Iterator[None]:
        """Announces work that reports nothing itself, and says every so often that it goes on."""

        def remind() -> None:
            while not ended.wait(_REMINDER_SECONDS):
                self.notice(f"Still at it, after {time.monotonic() - started:.0f} s.")

        self.notice(text)
        started, ended = time.monotonic(), threading.Event()
        threading.Thread(target=remind, daemon=True).start()
        try:
            yield
        finally:
            ended.set()


@dataclass(frozen=True)
class Plan:
    """The settings as written, resolved once against the data."""

    settings: Settings
    fingerprint: Mapping[str, str] = field(default_factory=dict)
    """What must stay the same for trials to be comparable."""
    notes: Sequence[str] = ()
    code: str | None = None
    """A digest of the user's code, if that defines parameters as it runs."""
    sized: Sized | None = None
    """For a space that depends on the time allowed."""


@dataclass(frozen=True)
class Candidate:
    """A finished trial that may be published."""

    record: TrialRecord
    config: Any
    snapshot: Snapshot | None
    """Its weights and validation predictions, where this machine has them."""
    folder: Path | None = None
    """The files that it left, where this machine has them."""
    share: float = 1.0
    lineage: tuple[Stage, ...] = ()
    searched: TrialRecord | None = None
    """If it has been run again, so that `record` has a new score: its record in the study."""

    def trial(self, objective: str, repeat: int = 0) -> Trial:
        """To run it again: as it was, or with its `repeat`th other seed."""
        record, seed = self.record, self.record.seed + repeat
        return Trial(record.number, record.params, seed, None, self.config, objective, self.lineage)

    def lineage_info(self) -> dict[str, Any]:
        """For info.json: each configuration that trained its weights, and until when."""
        last = Stage(self.record.number, self.record.params, self.config, self.record.epochs)
        stages = [
            {"trial": each.number, "last_epoch": each.last_epoch, "params": dict(each.params)}
            for each in (*self.lineage, last)
        ]
        return {"lineage": stages} if self.lineage else {}


@dataclass(frozen=True)
class Selection:
    winner: Candidate
    """The best single trial."""
    members: Sequence[Candidate]
    validation: dict[str, float]
    """The scores of the members together."""
    facts: dict[str, Any] = field(default_factory=dict)
    """More for info.json."""

    @classmethod
    def of_one(cls, winner: Candidate, metrics: Sequence[str]) -> "Selection":
        recorded = winner.record.metrics
        return cls(winner, [winner], {name: recorded[name] for name in metrics if name in recorded})

    def info(self, objective: str) -> dict[str, Any]:
        """What every info.json says."""
        record = self.winner.record
        value = self.validation.get(objective, record.value)
        return {
            "trial": record.number,
            "params": dict(record.params),
            "best_epoch": record.best_epoch,
            **({"epoch_cap": record.epoch_cap} if record.epoch_cap else {}),
            "objective": {"name": objective, "direction": direction_of(objective), "value": value},
            "validation": self.validation,
            **({"version": record.version} if record.version else {}),
            **({"value_in_search": searched.value} if (searched := self.winner.searched) else {}),
            **self.winner.lineage_info(),
            **self.facts,
        }


class Trainable(ABC):
    preload: Sequence[str] = ()
    """What a worker imports as it starts, while the command is still planning."""
    trains_with_keras = False
    """If so, its trials have no use for a GPU that TensorFlow cannot use."""
    retraining_ratio = 0.0
    """How long publishing trains a trial, against the time that the trial took."""

    reads_code_afresh = False
    """Whether each trial does, so that an edit takes effect in the middle of a search."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @staticmethod
    @abstractmethod
    def is_named_in(settings: Settings) -> bool:
        """Whether the space file asks for this kind of trial."""

    @abstractmethod
    def plan(self, job: JobContext) -> Plan: ...

    def program(self) -> Program:
        """After `plan`: what trials run, as it is on the disk now."""
        return Program()

    def set_up(self, job: JobContext) -> None:  # noqa: B027
        """Write what the workers need into `job.folder`, and find what would fail every trial."""

    def after_set_up(self, plan: Plan) -> Plan:
        """With what only `set_up` could find out. The fingerprint stays."""
        return plan

    def check(self, job: JobContext) -> Any:
        """In place of `set_up`, for `hpsearch check`. Returns the table, or a dict that describes a trial."""
        self.set_up(job)

    @abstractmethod
    def trainer(self, configs: Iterable[Any] = ()) -> TrainerFactory:
        """It can also run these configurations, which may come from the study's earlier spaces."""

    def fixed_trial(self, job: JobContext, given: Params) -> Trial:
        """The one trial of `hpsearch train`. `given` has values for what the user's code draws."""
        settings = self.settings
        return Trial(0, {}, settings.study.seed, None, settings.space.configure({}), settings.objective)

    def why_withheld(self, config: Any) -> str | None:
        """Says so if a trial of this configuration may not be published, however good it is."""
        return None

    def lacks_files(self, candidate: Candidate) -> bool:
        """Whether it must run again before it can be published."""
        return False

    def score(self, predictions: Array, metrics: Sequence[str]) -> dict[str, float]:
        """Those metrics that follow from validation predictions. Asked only if trials give snapshots."""
        raise NotImplementedError

    def export_seconds(self, members: int) -> float:
        """An estimate of what publishing takes besides training."""
        return 0.5

    def export_digest(self, *facts: object) -> str:
        """Of the facts, and of whatever else `publish` depends on."""
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    @abstractmethod
    def publish(self, job: JobContext, selection: Selection, folder: Path) -> dict[str, Any]:
        """Fill the empty folder. Returns its info.json, which holds at least `selection.info`."""
