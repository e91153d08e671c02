"""How long retraining and the export will take, so that a timeout can leave room for them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hpsearch.models.export.conversion import converted
from hpsearch.models.export.formats import FORMATS
from hpsearch.trials.base import RERUN_MARGIN, Timed

_SECONDS, _SECONDS_A_NETWORK, _SECONDS_A_LOOKUP = 2.4, 0.65, 0.08
"""A second of the first weighs the columns, and 0.3 writes the report."""
_SECONDS_A_TEST_ROW, _SECONDS_A_TEST_TEXT = 1e-5, 1.5e-6
"""To send it to a worker, encode it, and resample its error for the interval."""
_SECONDS_TO_CHOOSE = 2.0
"""For an ensemble, the last trials must end, and the candidates be loaded and compared."""
_GAUGE_STEPS, _GAUGE_SECONDS = 2_000_000, 0.14
"""The second is the most that the first take on a machine where the estimates above hold."""
SCORING_A_ROW = 0.35
"""Its time, against that of training on the row for an epoch."""
UNTIMED = Timed({}, 0, None, 0)
"""Stands for a trial that has yet to run."""


@dataclass(frozen=True)
class PublishingTime:
    """In seconds. What depends on a model's size is scaled from how long its trial took."""

    retraining_ratio: float
    """How long retraining a trial takes, against the time that the trial took."""
    trained_rows: int
    """In an epoch of a trial, over all its folds."""
    test_rows: int
    lookups: int
    formats: Sequence[str]
    slowness: float = 1

    def gauged(self) -> "PublishingTime":
        """An export is mostly Python, so on a slow or busy machine it takes as much longer as Python does."""
        started = time.perf_counter()
        sum(step * step for step in range(_GAUGE_STEPS))
        return replace(self, slowness=max(1, (time.perf_counter() - started) / _GAUGE_SECONDS))

    def to_retrain(self, trial: Timed) -> float:
        return trial.seconds_to_best * self.retraining_ratio

    def to_export(self, networks: Sequence[Timed] = ()) -> float:
        """With each network's trial."""
        formats = (FORMATS[name] for name in converted(self.formats))
        converting = sum(each.seconds_to_convert(len(networks), self.lookups) for each in formats)
        writing = _SECONDS + _SECONDS_A_NETWORK * len(networks) + _SECONDS_A_LOOKUP * self.lookups
        an_epoch = sum(each.seconds / max(each.epochs, 1) for each in networks)
        a_row = _SECONDS_A_TEST_ROW + _SECONDS_A_TEST_TEXT * self.lookups
        a_row += SCORING_A_ROW * an_epoch / self.trained_rows
        return self.slowness * (writing + converting) + a_row * self.test_rows

    def to_add(self, network: Timed) -> float:
        """To an export."""
        return self.to_export([network]) - self.to_export()

    def in_all(self, members: Sequence[Timed], workers: int) -> float:
        each = list(map(self.to_retrain, members))
        training, choosing = max([*each, sum(each) / workers]), _SECONDS_TO_CHOOSE * (len(members) > 1)
        return choosing + RERUN_MARGIN * training + self.to_export(members)
