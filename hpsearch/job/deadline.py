"""How `study.timeout` is shared out: what the search must leave for confirming, retraining and export."""

import math
import time
from bisect import insort
from collections import defaultdict
from itertools import chain, zip_longest

from hpsearch.base.listener import Listener, TrialRecord
from hpsearch.base.objective import as_cost
from hpsearch.base.trial import EpochReport, Trial, TrialResult
from hpsearch.job.planning import Job

_MARGIN = 1.15
_LARGEST_SHARE = 0.45
_SECONDS_TO_CHOOSE = 2.0
"""For an ensemble: the last trials must end, and the candidates be loaded and compared."""


class SearchDeadline(Listener):
    """Estimates it from how long the best trials took."""

    def __init__(self, job: Job, *, exports: bool) -> None:
        self._job = job
        self._most = _LARGEST_SHARE * (job.settings.study.timeout or math.inf) if exports else 0
        self._started: dict[int, float] = {}
        self._epochs: dict[int, int] = {}
        """The latest of each running trial."""
        self._trials: set[int] = set()
        self._ranked: defaultdict[str, list[tuple[float, float, float]]] = defaultdict(list)
        """By family, best first: each trial's cost, its seconds, and those up to its best epoch."""
        self._needed = job.trainable.export_seconds(1)

    def seconds_left(self) -> float:
        # Until a trial has a value there is nothing to export, and no reason to keep time for it.
        kept = min(self._needed, self._most) if self._started or self._trials else 0
        return self._job.deadline - time.time() - kept

    def trial_started(self, trial: Trial) -> None:
        self._started[trial.number] = time.monotonic() - trial.seconds_before

    def epoch_ended(self, trial: Trial, report: EpochReport) -> None:
        self._epochs[trial.number] = report.epoch

    def trial_ended(self, trial: Trial, result: TrialResult) -> None:
        seconds, epochs = (
            time.monotonic() - self._started.pop(trial.number),
            self._epochs.pop(trial.number, 0),
        )
        if result.outcome.is_complete and result.value is not None:
            self._add(trial, result.value, seconds, _share(result.best_epoch, epochs))

    def progress(self, done: int, total: int | None, best: TrialRecord | None) -> None:
        if best and best.value is not None and best.seconds and best.number not in self._trials:
            self._add(best, best.value, best.seconds, _share(best.best_epoch, best.epochs))

    def _add(self, trial: Trial | TrialRecord, value: float, seconds: float, retrained: float) -> None:
        settings, trainable, workers = self._job.settings, self._job.trainable, self._job.workers.count
        self._trials.add(trial.number)
        ranked = self._ranked[settings.space.family_of(trial.params)]
        insort(ranked, (as_cost(settings.objective, value), seconds, seconds * retrained))
        # An average draws on the best of every family.
        best = list(filter(None, chain.from_iterable(zip_longest(*self._ranked.values()))))
        members = [each * trainable.retraining_ratio for *_, each in best[: settings.export.ensemble]]
        training = max(*members, sum(members) / workers)
        if confirm := settings.study.confirm:
            training += sum(each for _, each, _ in sorted(best)[: confirm.trials]) * confirm.seeds / workers
        choosing = _SECONDS_TO_CHOOSE * (len(members) > 1)
        self._needed = _MARGIN * training + trainable.export_seconds(len(members)) + choosing


def _share(best_epoch: int | None, epochs: int | None) -> float:
    return min(1, best_epoch / epochs) if best_epoch and epochs else 1
