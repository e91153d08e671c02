"""The plain types that cross between the study and the training.

A trial is parameters and a seed going in, a report per epoch coming out, and a decision in answer to each.
Everything here is picklable and knows nothing of Optuna.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Any

Scalar = str | int | float | bool | None
Params = Mapping[str, Scalar]
Ranking = Sequence[tuple[Params, float]]
"""An earlier study's configurations from the best on, each with the share of its trials that did better."""


def with_none_as_text(params: Params) -> Params:
    """For a table or a chart, where None would be taken for a parameter that the trial did not have."""
    return {name: "None" if value is None else value for name, value in params.items()}


LOG_FILE = "output.log"
"""What a trial printed, in its folder."""

OUT_OF_TIME = "The study's time ran out"
"""How the reason starts for a trial that `study.timeout` cut short. It is stored as early stopped."""


class Outcome(StrEnum):
    """How a trial ended. A trainer returns the first six; the rest are decided for it."""

    COMPLETED = "completed"
    EARLY_STOPPED = "early_stopped"
    PRUNED = "pruned"
    DIVERGED = "diverged"
    RULED_OUT = "ruled_out"
    PAUSED = "paused"
    FAILED = "failed"
    OUT_OF_MEMORY = "out_of_memory"
    TIMED_OUT = "timed_out"
    LOST = "lost"
    INTERRUPTED = "interrupted"
    STOPPED = "stopped"
    DISCARDED = "discarded"

    @property
    def is_complete(self) -> bool:
        """Whether the trial ran its course, and so may be the best."""
        return self in (Outcome.COMPLETED, Outcome.EARLY_STOPPED)


class StopReason(StrEnum):
    """Why a search ended. Each value is the key of the space file that set the limit, or the command."""

    BUDGET_SPENT = "trials"
    OUT_OF_TIME = "timeout"
    COST_SPENT = "cost"
    NO_GAIN = "patience"
    SPACE_EXHAUSTED = "space"
    TOLD_TO_END = "stop"


LEFT_RUNNING = "It goes on, and the next run takes it over."
"""The reason that listeners get for a trial that outlives this process."""
UNSPENT = (Outcome.LOST, Outcome.INTERRUPTED, Outcome.DISCARDED)
"""These attempts spend no budget."""

MAX_RETRIES = 2
"""How often a trial or a job is run again after its worker was taken away."""


@dataclass(frozen=True)
class Stage:
    """A stretch of training with one configuration, which later trials went on from with others."""

    number: int
    """Of the trial that ran its end."""
    params: Params
    config: Any
    last_epoch: int


@dataclass(frozen=True)
class Trial:
    number: int
    params: Params
    """Only the active, searched parameters."""
    seed: int
    checkpoint: Path | None = None
    """Where a long trial saves its progress, and goes on from if the file exists. Retries share it."""
    config: Any = None
    """What `Space.configure` gives for the parameters, in the space that they were drawn from."""
    objective: str = "value"
    lineage: tuple[Stage, ...] = ()
    """What must be trained first, in order, since the checkpoint that it left is not at hand."""
    seconds_before: float = 0.0
    """How long it trained before it was paused."""
    last_known_step: float = math.inf
    """For a retry, where the curve ends that the study has from the attempts before."""


@dataclass(frozen=True)
class WarmStart:
    """What a study has taken from earlier ones."""

    first: Sequence[Params] = ()
    rankings: Sequence[Ranking] = ()


class Decision(IntEnum):
    """The answer to a report. On its way to a worker, a larger number lets so many epochs go unasked."""

    PAUSE = -1
    """Save a checkpoint, and return `Outcome.PAUSED`."""
    STOP = 0
    """Return `Outcome.PRUNED`."""
    CONTINUE = 1


@dataclass(frozen=True)
class EpochReport:
    epoch: int
    """Counts from 1. A trial that goes on from a checkpoint starts higher."""
    value: float
    """The objective on the validation rows; NaN once the trial has diverged."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    prunable: bool = True
    """False while the value says too little to compare, such as before a schedule's decay."""


@dataclass(frozen=True)
class TrialResult:
    outcome: Outcome
    value: float | None = None
    """The objective at the best epoch."""
    best_epoch: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Every recorded metric at the best epoch."""
    reason: str | None = None
    """Why the trial did not complete."""
    snapshot: Any = field(default=None, repr=False)
    """What its kind of trial may need later, such as weights. The study does not store it."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for the study to store with the trial."""
    epoch_cap: int | None = None
    """The epochs that `max_teraflops` paid for, if the configuration asked for more."""
    is_fatal: bool = False
    """Whether the user's code asked, by failing as it did, that the search stop."""
    setting_to_change: tuple[str, ...] = ()
    """The key of a setting that the trial showed to be wrong. The search stops, as for any wrong input."""
