"""A trial of a user's model, and its retraining. They answer as those of the built-in network do."""

import math
import time
from collections.abc import Callable
from typing import Any, cast

from hpsearch.data.dataset import Dataset
from hpsearch.errors import HpsearchError, RunError
from hpsearch.metrics import as_cost
from hpsearch.spec.config import Config
from hpsearch.spec.objectives import violation
from hpsearch.spec.settings import Settings
from hpsearch.spec.user_model import Ask
from hpsearch.training.fitting import Epoch
from hpsearch.training.snapshot import Retrained, Snapshot
from hpsearch.training.user_models.building import UserModel, replaying
from hpsearch.training.user_models.fitting import UserFitting
from hpsearch.training.user_models.hyperparameters import Draw
from hpsearch.training.user_models.importing import describe
from hpsearch.trial import EpochReport, Outcome, Report, Scalar, Trial, TrialResult


class UserTrainer:
    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        self._settings, self._user = settings, UserModel(settings, dataset)

    def __call__(self, trial: Trial, report: Report) -> TrialResult:
        ask = cast(Callable[[Ask], Scalar], report)
        config = self._settings.space.configure(trial.params)
        try:
            return self._train(
                config, lambda name, dimension, _: ask(Ask(name, dimension)), trial.seed, report
            )
        except (HpsearchError, MemoryError):
            raise
        except Exception as error:
            raise RunError(describe(error, self._user.code)) from error

    def train(self, config: Config, seed: int, report: Report) -> TrialResult:
        """An earlier trial's configuration, again."""
        return self._train(config, replaying(config), seed, report)

    def _train(self, config: Config, draw: Draw, seed: int, report: Report) -> TrialResult:
        built = self._user.build(draw, config.scaling, seed)
        costs: dict[str, float] = {"parameters": built.model.count_params()}
        if reason := violation(self._settings.study.constraints, costs):
            return TrialResult(Outcome.RULED_OUT, metrics=costs, reason=reason)
        judge = _Judge(self._settings, config, built.model, costs, report)
        UserFitting(self._user, built, config, judge.watch).run(seed)
        return judge.result()


class _Judge:
    """Reports each epoch, keeps the best, and stops a trial that diverges, stalls or is told to."""

    def __init__(
        self, settings: Settings, config: Config, model: Any, costs: dict[str, float], report: Report
    ) -> None:
        self._objective, self._patience = settings.objective, settings.training.early_stopping_epochs
        self._last, self._model, self._costs, self._report = config.epochs, model, costs, report
        self._outcome, self._epoch = Outcome.COMPLETED, 0
        self._best: Snapshot | None = None

    def watch(self, epoch: int, result: Epoch) -> bool:
        self._epoch, name = epoch, self._objective
        if not result.is_finite:
            self._report(EpochReport(epoch, math.nan))
            self._outcome = Outcome.DIVERGED
            return False
        value, metrics = result.metrics[name], result.metrics | self._costs
        if self._best is None or as_cost(name, value) < as_cost(name, self._best.metrics[name]):
            self._best = Snapshot(epoch, metrics, [self._model.get_weights()], result.predictions)
        logged = {"training_loss": result.training_loss} if math.isfinite(result.training_loss) else {}
        go_on = self._report(EpochReport(epoch, value, metrics | logged, prunable=epoch != self._last))
        if epoch == self._last:  # Its own fit may still go on, into a second phase.
            return True
        if not go_on:
            self._outcome = Outcome.PRUNED
        elif self._patience and epoch - self._best.epoch >= self._patience:
            self._outcome = Outcome.EARLY_STOPPED
        return self._outcome == Outcome.COMPLETED

    def result(self) -> TrialResult:
        if self._outcome == Outcome.DIVERGED or (best := self._best) is None:
            return TrialResult(Outcome.DIVERGED, reason=f"the loss was not finite in epoch {self._epoch}")
        value = best.metrics[self._objective]
        return TrialResult(self._outcome, value, best.epoch, best.metrics, snapshot=best.to_bytes())


def retrain(
    config: Config,
    dataset: Dataset,
    *,
    seed: int,
    epochs: int,
    settings: Settings,
    on_all_rows: bool,
    deadline: float | None = None,
) -> Retrained:
    """`fit` is called as in the trial, and stopped after `epochs`. `deadline` is a `time.time()`."""
    out_of_time = "there was no time left to retrain it"
    if deadline is not None and time.time() >= deadline:
        return Retrained(None, {}, out_of_time)
    user = UserModel(settings, dataset)
    built = user.build(replaying(config), config.scaling, seed)
    prefix = "" if on_all_rows else "val_"
    history: dict[str, list[float]] = {}
    ending = Retrained(None, history)

    def watch(epoch: int, result: Epoch) -> bool:
        nonlocal ending
        if not result.is_finite:
            ending = Retrained(None, history, f"retraining diverged in epoch {epoch}")
            return False
        measured = {prefix + name: value for name, value in result.metrics.items()}
        logged = {"loss": result.training_loss} if math.isfinite(result.training_loss) else {}
        for name, value in {"epoch": epoch, **measured, **logged}.items():
            history.setdefault(name, []).append(value)
        if epoch < epochs and deadline is not None and time.time() >= deadline:
            ending = Retrained(None, history, out_of_time)
            return False
        snapshot = Snapshot(epoch, result.metrics, [built.model.get_weights()], result.predictions)
        ending = Retrained(snapshot, history)
        return epoch < epochs

    UserFitting(user, built, config, watch).run(seed, on_all_rows=on_all_rows)
    return ending
