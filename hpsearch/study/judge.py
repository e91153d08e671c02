"""Which pruner a trial answers to, and which finished trials that pruner has seen. All in memory."""

import math
from collections.abc import Mapping, Sequence

from optuna.trial import TrialState

from hpsearch.metrics import as_cost
from hpsearch.spec.settings import Settings
from hpsearch.study.front import is_no_dearer
from hpsearch.study.history import History, lease_of
from hpsearch.study.pruning import Pruner, make_pruner
from hpsearch.study.tables import StoredTrial


class Judge:
    def __init__(self, settings: Settings, history: History) -> None:
        self._settings, self._history = settings, history
        self._pruner = self._new_pruner()
        self._results_learned = 0

    def catch_up(self) -> None:
        """Take in what the history has gained."""
        self._teach(self._pruner, self._history.results[self._results_learned :])
        self._results_learned = len(self._history.results)

    def cost(self, value: float) -> float:
        return as_cost(self._settings.objective, value)

    def other_costs(self, metrics: Mapping[str, float]) -> list[float]:
        """By the objectives after the first."""
        return [metrics.get(name, math.inf) for name in self._settings.objectives[1:]]

    def pruner_for(self, metrics: Mapping[str, float]) -> Pruner:
        """With several objectives, a trial is hopeless only beside those that are no larger or slower."""
        if not (costs := self.other_costs(metrics)):
            return self._pruner
        pruner, valued = self._new_pruner(), [trial for trial in self._history.results if trial.values]
        self._teach(pruner, [trial for trial in valued if is_no_dearer(trial.values[1:], costs)])
        return pruner

    def _new_pruner(self) -> Pruner:
        study = self._settings.study
        return make_pruner(study.pruner, self._settings.training.epochs, study.seed)

    def _teach(self, pruner: Pruner, trials: Sequence[StoredTrial]) -> None:
        for trial in trials:
            lease = lease_of(trial)
            curve = {epoch: self.cost(value) for epoch, value in trial.curve.items()}
            pruner.learn(lease.origin if lease else trial.number, curve, trial.state == TrialState.COMPLETE)
