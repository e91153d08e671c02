"""Optuna's pruners read every trial at every epoch. Ours give the same answers from sorted lists."""

import math
from bisect import insort
from collections import defaultdict
from typing import Annotated, Any

from pydantic import Field

from hpsearch.base.trial import Decision
from hpsearch.config.study import Count, Method, Positive
from hpsearch.search.pruners.base import Pruner, Standing
from hpsearch.storage.observation import Observation


class MedianOptions(Method):
    n_startup_trials: Count = 5
    """Trials that must complete before any is pruned."""
    n_warmup_steps: Count = 3
    """The first epoch after which a trial may be pruned."""
    n_min_trials: Positive = 1
    """Complete trials that must have reached an epoch before others are compared there."""
    percentile: Annotated[float, Field(ge=0, le=100)] = 50
    """The share of trials to keep. Lower prunes harder."""
    wait_for_schedule: bool = False
    """Whether a network that hpsearch trains is spared until its learning rate has made 95% of its fall."""


class Median(Pruner):
    Options = MedianOptions
    options: MedianOptions

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._completed = 0
        self._at_epoch: defaultdict[int, list[float]] = defaultdict(list)

    def tell(self, trial: Observation) -> None:
        if trial.is_complete:
            self._completed += 1
            for epoch, cost in trial.curve.items():
                if math.isfinite(cost):
                    insort(self._at_epoch[epoch], cost)

    def decide(self, trial: Standing) -> Decision:
        return Decision.STOP if self.could_stop(trial) else Decision.CONTINUE

    def could_stop(self, trial: Standing) -> bool:
        options, others = self.options, self._at_epoch[trial.epoch]
        too_soon = self._completed < options.n_startup_trials or trial.epoch < options.n_warmup_steps
        if too_soon or len(others) < options.n_min_trials:
            return False
        position = (len(others) - 1) * options.percentile / 100
        below, above = others[math.floor(position)], others[math.ceil(position)]
        return trial.best_cost > below + (above - below) * (position % 1)
