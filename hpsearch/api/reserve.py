"""How much of `study.timeout` the search must leave for confirming, retraining and export."""

import time
from bisect import insort

from hpsearch.api.workspace import Workspace
from hpsearch.listener import Listener, TrialRecord
from hpsearch.metrics import as_cost
from hpsearch.trial import Trial, TrialResult

_MARGIN = 1.15
_LARGEST_SHARE = 0.45


class Reserve(Listener):
    """Estimates it from how long the best trials took."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._started: dict[int, float] = {}
        self._trials: set[int] = set()
        self._ranked: list[tuple[float, float]] = []
        """The cost and the seconds of those trials, best first."""
        self._seconds = workspace.clock.export_seconds(1)

    def seconds_left(self) -> float:
        """For the search."""
        clock = self._workspace.clock
        # Until a trial has a value there is nothing to export, and no reason to keep time for it.
        reserved = min(self._seconds, _LARGEST_SHARE * clock.timeout) if self._started or self._trials else 0
        return clock.seconds_left() - reserved

    def trial_started(self, trial: Trial) -> None:
        self._started[trial.number] = time.monotonic()

    def trial_ended(self, trial: Trial, result: TrialResult) -> None:
        seconds = time.monotonic() - self._started.pop(trial.number)
        if result.outcome.is_complete and result.value is not None:
            self._add(trial.number, result.value, seconds)

    def progress(self, done: int, total: int | None, best: TrialRecord | None) -> None:
        if best and best.value is not None and best.seconds and best.number not in self._trials:
            self._add(best.number, best.value, best.seconds)

    def _add(self, number: int, value: float, seconds: float) -> None:
        settings, workers = self._workspace.settings, self._workspace.workers
        self._trials.add(number)
        insort(self._ranked, (as_cost(settings.objective, value), seconds))
        ratio = self._retraining_ratio()
        members = [seconds * ratio for _, seconds in self._ranked[: settings.export.ensemble]]
        training = max(*members, sum(members) / workers)
        if confirm := settings.study.confirm:
            once = sum(seconds for _, seconds in self._ranked[: confirm.trials])
            training += once * confirm.seeds / workers
        self._seconds = _MARGIN * training + self._workspace.clock.export_seconds(len(members))

    def _retraining_ratio(self) -> float:
        """Rows in an epoch of retraining, against rows in an epoch of a trial."""
        folds, counts = self._workspace.dataset.fold_count, self._workspace.table.row_counts
        if self._workspace.settings.export.retrain_on == "train":
            return 1.0
        return 1 / (folds - 1) if folds > 1 else 1 + counts["validation"] / counts["train"]
