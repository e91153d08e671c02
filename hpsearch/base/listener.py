"""How the display, the trackers and others follow a search."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hpsearch.base.trial import EpochReport, Outcome, Params, Trial, TrialResult


@dataclass(frozen=True)
class TrialRecord:
    """One trial as the study holds it."""

    number: int
    params: Params
    """As it ran: where there is an `epoch_cap`, that is its `epochs`."""
    seed: int
    outcome: Outcome | None
    """None while the trial runs."""
    value: float | None = None
    best_epoch: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    reason: str | None = None
    seconds: float | None = None
    epochs: int = 0
    """The last epoch that it reported."""
    retry_of: int | None = None
    """The lost or interrupted trial that this one repeats."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Those that the trial's own code set."""
    resumed_from: int | None = None
    """The paused trial whose place it took."""
    epoch_cap: int | None = None
    """The epochs that `max_teraflops` paid for, if the configuration asked for more."""
    version: str | None = None
    """A digest of the code that it ran, and of the settings that change results."""
    is_outdated: bool = False
    """Whether it ran before an edit, so that it cannot win."""
    rerun_of: int | None = None
    """The outdated trial that it runs again."""

    @property
    def can_win(self) -> bool:
        return self.outcome is not None and self.outcome.is_complete and not self.is_outdated


class Listener:
    """Override what you need. Calls come from the search's own loop, so they must return quickly.

    Every `trial_started` is followed by one `trial_ended`, also when the search is interrupted.
    """

    def trial_started(self, trial: Trial) -> None:
        pass

    def epoch_ended(self, trial: Trial, report: EpochReport) -> None:
        pass

    def trial_ended(self, trial: Trial, result: TrialResult) -> None:
        """The result is stored by now."""

    def progress(self, done: int, total: int | None, best: TrialRecord | None) -> None:
        """Called at the start and on every change. It covers all the workers that share the study."""

    def notice(self, text: str) -> None:
        """Something that the user should read, such as a wait for the database."""
