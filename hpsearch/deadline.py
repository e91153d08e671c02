"""How `study.timeout` is shared out: what the search must leave for confirming, retraining and export."""

import math
import time
from bisect import insort

from hpsearch.job import Job
from hpsearch.listener import Listener, TrialRecord
from hpsearch.metrics import as_cost
from hpsearch.trial import Trial, TrialResult

_MARGIN = 1.15
_LARGEST_SHARE = 0.45


class SearchDeadline(Listener):
    """Estimates it from how long the best trials took."""

    def __init__(self, job: Job, *, exports: bool) -> None:
        self._job = job
        self._most = _LARGEST_SHARE * (job.settings.study.timeout or math.inf) if exports else 0
        self._started: dict[int, float] = {}
        self._trials: set[int] = set()
        self._ranked: list[tuple[float, float]] = []
        """The cost and the seconds of those trials, best first."""
        self._needed = job.trainable.export_seconds(1)

    def seconds_left(self) -> float:
        # Until a trial has a value there is nothing to export, and no reason to keep time for it.
        kept = min(self._needed, self._most) if self._started or self._trials else 0
        return self._job.deadline - time.time() - kept

    def trial_started(self, trial: Trial) -> None:
        self._started[trial.number] = time.monotonic() - trial.seconds_before

    def trial_ended(self, trial: Trial, result: TrialResult) -> None:
        seconds = time.monotonic() - self._started.pop(trial.number)
        if result.outcome.is_complete and result.value is not None:
            self._add(trial.number, result.value, seconds)

    def progress(self, done: int, total: int | None, best: TrialRecord | None) -> None:
        if best and best.value is not None and best.seconds and best.number not in self._trials:
            self._add(best.number, best.value, best.seconds)

    def _add(self, number: int, value: float, seconds: float) -> None:
        settings, trainable, workers = self._job.settings, self._job.trainable, self._job.workers.count
        self._trials.add(number)
        insort(self._ranked, (as_cost(settings.objective, value), seconds))
        members = [each * trainable.retraining_ratio for _, each in self._ranked[: settings.export.ensemble]]
        training = max(*members, sum(members) / workers)
        if confirm := settings.study.confirm:
            once = sum(seconds for _, seconds in self._ranked[: confirm.trials])
            training += once * confirm.seeds / workers
        self._needed = _MARGIN * training + trainable.export_seconds(len(members))
