"""How `study.timeout` is shared out: what the search must leave for confirming and publishing."""

import math
import time
from bisect import insort

from hpsearch.base.listener import Listener, TrialRecord
from hpsearch.base.objective import as_cost
from hpsearch.base.trial import EpochReport, Trial, TrialResult
from hpsearch.job.planning import Job
from hpsearch.trials.base import RERUN_MARGIN, Timed

_LARGEST_SHARE = 0.45
_MOST_RANKED = 300


class SearchDeadline(Listener):
    """Estimates it from how long the best trials took."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._most = _LARGEST_SHARE * (job.settings.study.timeout or math.inf) if job.exports else 0
        self._started: dict[int, float] = {}
        self._epochs: dict[int, int] = {}
        """The latest of each running trial."""
        self._trials: set[int] = set()
        self._ranked: list[tuple[float, int, Timed]] = []
        self._needed = job.trainable.publishing_seconds([], job.workers.count)

    def seconds_left(self) -> float:
        # Until a trial has a value there is nothing to export, and no reason to keep time for it.
        kept = min(self._needed, self._most) if self._started or self._trials else 0
        return self._job.deadline - time.time() - kept

    def trial_started(self, trial: Trial) -> None:
        self._started[trial.number] = time.monotonic() - trial.seconds_before

    def epoch_ended(self, trial: Trial, report: EpochReport) -> None:
        self._epochs[trial.number] = report.epoch

    def trial_ended(self, trial: Trial, result: TrialResult) -> None:
        seconds = time.monotonic() - self._started.pop(trial.number)
        epochs = self._epochs.pop(trial.number, 0)
        if result.outcome.is_complete and result.value is not None:
            self._add(trial.number, result.value, Timed(trial.params, seconds, result.best_epoch, epochs))

    def progress(self, done: int, total: int | None, best: TrialRecord | None) -> None:
        if best and best.value is not None and best.seconds and best.number not in self._trials:
            self._add(best.number, best.value, Timed.of(best))

    def _add(self, number: int, value: float, timed: Timed) -> None:
        settings, workers = self._job.settings, self._job.workers.count
        self._trials.add(number)
        insort(self._ranked, (as_cost(settings.objective, value), number, timed))
        del self._ranked[_MOST_RANKED:]
        best = [each for *_, each in self._ranked]
        self._needed = self._job.trainable.publishing_seconds(best, workers)
        if confirm := settings.study.confirm:
            repeated = best[: confirm.trials + bool(settings.space.defaults())]
            self._needed += RERUN_MARGIN * sum(each.seconds for each in repeated) * confirm.seeds / workers
