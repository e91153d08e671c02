"""What every pruner does: after a report, it lets the trial continue, pauses it or stops it.

- All values are costs: lower is better.
- Every process has its own pruner, and tells it of the trials of all. Another process's trial counts for
  comparison once it has ended or paused.
- A paused trial holds no worker. It goes on as a new trial, which spends no more budget.
- `resume` changes nothing, since its transaction may be tried again.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from hpsearch.base.errors import SettingError
from hpsearch.base.trial import Decision, Outcome, Params
from hpsearch.config.search_space import SearchSpace
from hpsearch.config.settings import Settings
from hpsearch.config.study import Method
from hpsearch.search.spending import Spending
from hpsearch.storage.observation import Observation


@dataclass(frozen=True)
class Standing:
    """A running trial, at one of its reports."""

    origin: int
    epoch: int
    cost: float
    best_cost: float
    epochs: int | None = None
    """The most that it may run, where that is known."""
    since: int | None = None
    """The epoch of its report before. A program may report only every so many steps."""
    requested: Params | None = None
    """Its parameters, if the user or an earlier study asked for them and the sampler did not."""

    def has_reached(self, epoch: int) -> bool:
        """Whether this is its first report at or after that epoch."""
        return (self.epoch - 1 if self.since is None else self.since) < epoch <= self.epoch


@dataclass(frozen=True)
class Resume:
    paused: int
    """The number of the trial that goes on, or whose place is taken."""
    parent: Observation | None = None
    """The paused trial whose checkpoint it goes on from a copy of. Otherwise it keeps its own."""
    params: Params | None = None
    """In place of those that the checkpoint was trained with."""


class Pruner:
    """Lets every trial run its course."""

    Options: ClassVar[type[Method]] = Method
    pauses = False
    hears_all = False
    """Whether it also decides at step 0, on values that are not finite, and on those too early to compare."""

    def __init__(
        self, options: Any, space: SearchSpace, epochs: int, seed: int, spending: Spending | None = None
    ) -> None:
        self.options, self.space, self.epochs, self.seed = options, space, epochs, seed
        self.spending = spending or Spending()
        self.paused: dict[int, Observation] = {}
        """By number, the trials that wait and could go on."""

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Refuse what the method cannot do, before a study exists."""

    def tell(self, trial: Observation) -> None:
        """Take in a trial of any worker, when it starts and when it ends."""
        if trial.resumed_from is not None:
            self.paused.pop(trial.resumed_from, None)
        if trial.outcome == Outcome.PAUSED and trial.is_exact and self.pauses:
            self.paused[trial.number] = trial

    def decide(self, trial: Standing) -> Decision:
        return Decision.CONTINUE

    def could_stop(self, trial: Standing) -> bool:
        """Whether a trial that has been this good might stop or pause at this epoch, which is yet to come."""
        return True

    def resume(self, running: Sequence[Observation], can_start: bool) -> Resume | None:
        """What a free worker should go on with. `can_start` is whether a new trial could have it instead."""
        return None

    def unfinished(self) -> int:
        """How many of the paused trials are sure to go on."""
        return 0

    def checkpoints(self) -> Collection[int]:
        """The paused trials whose checkpoints are worth their disk."""
        return self.paused


def require_last_epoch(settings: Settings) -> None:
    """A trial that was paused at its last report would go on with nothing left to report."""
    if settings.last_epoch(next(settings.space.every_configuration())) is None:
        problem = "to pause a trial, it must know when that ends. Set training.epochs to the last step."
        raise SettingError(("study", "pruner"), problem)


class NoPruning(Pruner):
    def could_stop(self, trial: Standing) -> bool:
        return False
