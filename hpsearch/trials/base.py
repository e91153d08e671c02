"""What a kind of trial must provide, and what it is lent.

- A `Trainable` lives in the process that the user started, so its module imports nothing heavy.
  Only what `trainer` returns, and the jobs that it maps, reach a worker.
- It is called in this order: `plan`, `set_up`, then `trainer` and `publish` any number of times.
- Whatever cannot work raises `SettingError` by the end of `set_up`, before a study exists.
- A trial can be run again with the same parameters and seed. It is then published with its new score.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from hpsearch.base.listener import Listener, TrialRecord
from hpsearch.base.objective import direction_of
from hpsearch.base.trial import Params, Stage, Trial, TrialResult
from hpsearch.config.kinds import kind_named_in
from hpsearch.config.program import Program
from hpsearch.config.search_space import SearchSpace
from hpsearch.config.settings import Settings as AnySettings
from hpsearch.trials.context import TrainerFactory
from hpsearch.trials.needs import Needs

T = TypeVar("T")

_REMINDER_SECONDS = 10


class Map(Protocol):
    def __call__(self, jobs: Sequence[Callable[[], T]], /) -> list[T]:
        """Runs picklable functions in worker processes."""


@dataclass(frozen=True)
class JobContext:
    """All that a trainable sees of the job."""

    folder: Path
    """Temporary. A worker on another machine gets a copy."""
    deadline: float
    """The `time.time()` by which the job must be done."""
    map: Map
    """Where trials run."""
    map_here: Map
    """On this machine, for what writes into the output folder."""
    listeners: Sequence[Listener]
    is_remote: bool = field(default=False, kw_only=True)
    """Whether workers see only copies of `folder`, and of their trials' folders."""
    exports: bool = field(default=True, kw_only=True)

    @property
    def worker_count(self) -> int:
        """How many of `map`'s functions run at once."""
        return 1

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

    settings: AnySettings
    fingerprint: Mapping[str, str] = field(default_factory=dict)
    """What must stay the same for trials to be comparable."""
    notes: Sequence[str] = ()
    code: str | None = None
    """A digest of the user's code, if that defines parameters as it runs."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Those that a study must keep once it has begun, as JSON."""
    resolve: Callable[[Mapping[str, Any]], AnySettings] | None = None
    """Gives the settings under the defaults that a study has kept."""


@dataclass(frozen=True)
class Candidate:
    """A finished trial that may be published."""

    record: TrialRecord
    config: Any
    snapshot: Any
    """As `Trainable.snapshot_of` gives it."""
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
    standing: Mapping[str, Any] | None = None
    """The info.json of a model that may stay if this one would be worse. `publish` then raises `StepBack`."""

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


class StepBack(Exception):
    """What would be published is worse than `Selection.standing`."""


class Description(NamedTuple):
    """What `hpsearch check` shows."""

    facts: dict[str, Any]
    text: str


class StoredRun(NamedTuple):
    """What a study knows of how a trial ran. None of it holds a secret."""

    settings: Mapping[str, Any]
    program: Mapping[str, Any]
    """As `Program.as_stored`. Like `settings`, of the last command to search."""
    space: SearchSpace


RERUN_MARGIN = 1.15
"""On the time of a training that has run before."""


class Timed(NamedTuple):
    """A complete trial, and how long it took."""

    params: Params
    seconds: float
    best_epoch: int | None
    epochs: int

    @classmethod
    def of(cls, record: TrialRecord) -> "Timed":
        return cls(record.params, record.seconds or 0, record.best_epoch, record.epochs)

    @property
    def seconds_to_best(self) -> float:
        """What retraining it would repeat."""
        return self.seconds * (
            min(1, self.best_epoch / self.epochs) if self.best_epoch and self.epochs else 1
        )


class Rivals(Protocol):
    """The trials that could have won."""

    records: Sequence[TrialRecord]
    """From the best."""

    def candidate(self, record: TrialRecord) -> Candidate | None:
        """None if it turns out to break a constraint."""

    def run_again(self, runs: Sequence[tuple[Candidate, int]]) -> list[TrialResult]:
        """Each with its nth other seed. With its own, the 0th, it is left at its best epoch."""


class Presentation:
    """How a published folder is shown. It needs no settings and no data."""

    templates: Sequence[Path] = ()
    """Folders of templates that take the place of the report's own."""

    def summary_rows(self, info: Mapping[str, Any], folder: str) -> list[tuple[str, str]]:
        return [("Files", folder)]

    def report_facts(self, folder: Path, info: Mapping[str, Any]) -> dict[str, Any]:
        names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
        return {"files": {"folder": folder.as_posix(), "info": info, "names": names}}

    def log_to_mlflow(
        self, client: Any, experiment: str, run: str, folder: Path, info: Mapping[str, Any]
    ) -> str:
        """Returns the URI to find it by."""
        client.log_artifacts(run, str(folder), "best")
        return f"runs:/{run}/best"


class Trainable(ABC):
    """A kind of trial gives `Settings`, `plan`, `trainer` and `publish`. The rest is optional."""

    Settings: ClassVar[type[AnySettings]] = AnySettings
    presentation: ClassVar[Presentation] = Presentation()
    reads_code_afresh = False
    """Whether each trial does, so that an edit takes effect in the middle of a search."""

    def __init__(self, settings: AnySettings) -> None:
        self.settings = settings

    @property
    def needs(self) -> Needs:
        return Needs()

    @abstractmethod
    def plan(self, job: JobContext) -> Plan: ...

    def program(self) -> Program:
        """After `plan`: what trials run, as it is on the disk now."""
        return Program()

    def set_up(self, job: JobContext) -> None:  # noqa: B027
        """Write what the workers need into `job.folder`, and find what would fail every trial."""

    def check(self, job: JobContext) -> Description:
        """In place of `set_up`, for `hpsearch check`."""
        self.set_up(job)
        return Description({}, "The space file is in order.")

    @abstractmethod
    def trainer(self, configs: Iterable[Any] = ()) -> TrainerFactory:
        """It can also run these configurations, which may come from the study's earlier spaces."""

    def listeners(self, trials: Callable[[], Sequence[TrialRecord]]) -> list[Listener]:
        """Those that follow the search on its behalf. `trials` reads the study so far."""
        return []

    def snapshot_of(self, record: TrialRecord) -> Any:
        """The `TrialResult.snapshot` that its listeners kept of a trial, if any."""
        return None

    def publishing_seconds(self, best: Sequence[Timed], workers: int) -> float:
        """An estimate, given the best trials so far. With none, of the part that is not training."""
        return 0.5

    def why_withheld(self, config: Any) -> str | None:
        """Says so if a trial of this configuration may not be published, however good it is."""
        return None

    def lacks_files(self, candidate: Candidate) -> bool:
        """Whether it must run again before it can be published."""
        return False

    def combine(self, job: JobContext, single: Selection, rivals: Rivals) -> Selection:
        """Something better than the winner alone, if it can be made of several trials."""
        return single

    def export_facts(self) -> object:
        """Whatever `publish` depends on besides the trials. If its repr changes, `best/` is out of date."""
        return None

    @abstractmethod
    def publish(self, job: JobContext, selection: Selection, folder: Path) -> dict[str, Any]:
        """Fill the empty folder. Returns its info.json, which holds at least `selection.info`."""

    @classmethod
    def line_to_repeat(cls, trial: Trial, run: StoredRun, settings: AnySettings) -> str | None:
        """For a shell, if there is one. `settings` are of no kind where only the output folder was given."""
        return None

    def refuse_incomplete(self, info: Mapping[str, Any], folder: Path) -> None:  # noqa: B027
        """Raises if what was published lacks something that was asked for."""


def trainable_for(settings: AnySettings) -> Trainable:
    trainable: Trainable = kind_named_in(dict(settings))(settings)
    return trainable


def presentation_of(info: Mapping[str, Any]) -> Presentation:
    """An info.json has the key that asked for its kind of trial, unless that is a table's."""
    presentation: Presentation = (kind_named_in(info) or kind_named_in({"data": True})).presentation
    return presentation
