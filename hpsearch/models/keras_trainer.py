"""The worker's side of a `KerasTrainable`: a trial, and its retraining, on the one epoch driver."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hpsearch.base.trial import Decision, Outcome, Trial, TrialResult
from hpsearch.config.objectives import violation
from hpsearch.models.export.plan import ExportPlan
from hpsearch.models.settings.model import ModelSettings
from hpsearch.networks.driver import EpochDriver, Fitting
from hpsearch.networks.replicas import replicas_for
from hpsearch.networks.snapshot import Retrained
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.trials.context import TrialContext, run_with_lineage


class KerasTrainer(ABC):
    """Under `multi` every rank makes the same calls, and the chief's answers and checkpoint count."""

    def __init__(self, settings: ModelSettings, dataset: Dataset) -> None:
        self.settings, self.dataset = settings, dataset

    @abstractmethod
    def fitting(self, context: TrialContext, *, on_all_rows: bool = False) -> Fitting:
        """The trial's network, built and ready for its first epoch."""

    @abstractmethod
    def write(self, plan: ExportPlan, folder: Path) -> dict[str, Any]:
        """Fill the empty folder, and return what went into info.json."""

    def __call__(self, context: TrialContext) -> TrialResult:
        settings, fitting = self.settings, self.fitting(context)
        costs = fitting.costs()
        if reason := violation(settings.study.constraints, costs):
            return TrialResult(Outcome.RULED_OUT, metrics=costs, reason=reason)
        return EpochDriver(
            fitting,
            settings.objective,
            context.report,
            costs=costs,
            patience=settings.training.early_stopping_epochs,
            prunable_from=fitting.settled_epoch
            if getattr(settings.study.pruner, "wait_for_schedule", False)
            else 1,
            checkpoint=context.checkpoint,
        ).run()

    def retrain(
        self,
        trial: Trial,
        epochs: int,
        *,
        on_all_rows: bool,
        latest_start: float = math.inf,
        deadline: float = math.inf,
        fitting: Fitting | None = None,
    ) -> Retrained:
        """The schedule is the trial's own, left at the same point.

        It gives up once it cannot end by the `deadline`. That and `latest_start` are as `time.time()`.
        """
        history: dict[str, list[float]] = {}
        ends = [started := time.time()]
        out_of_time = Retrained(None, history, "there was no time left to retrain it")
        if replicas_for(self.settings.training.distribute_strategy).chief_says(started >= latest_start):
            return out_of_time

        def record(epoch: int, metrics: Mapping[str, float]) -> Decision:
            # As in Keras: a name with no prefix was measured on rows that the model trains on.
            prefix = "" if on_all_rows else "val_"
            named = {prefix + name.removeprefix("val_"): value for name, value in metrics.items()}
            if "training_loss" in metrics:
                named["loss"] = named.pop(f"{prefix}training_loss")
            for name, value in ({"epoch": epoch, **named} if named else {}).items():
                history.setdefault(name, []).append(value)
            ends.append(time.time())
            # The first epoch also compiles, so it only stands for the next one.
            ahead = (epochs - epoch if len(ends) > 2 else 1) * (ends[-1] - ends[-2])
            return Decision(epoch < epochs and ends[-1] + ahead < deadline)

        def train(context: TrialContext) -> TrialResult:
            def report(epoch: int, metrics: Mapping[str, float], *, prunable: bool = True) -> Decision:
                return record(epoch, metrics) and context.report(epoch, metrics)

            own, objective = (
                fitting or self.fitting(context, on_all_rows=on_all_rows),
                self.settings.objective,
            )
            drivers.append(
                EpochDriver(own, objective, report, checkpoint=context.checkpoint, keeps_last=True)
            )
            return drivers[-1].run()

        drivers: list[EpochDriver] = []
        outcome, driver = run_with_lineage(train, trial, TrialContext.alone).outcome, drivers[-1]
        if outcome == Outcome.DIVERGED:
            return Retrained(None, history, f"retraining diverged in epoch {driver.epoch}")
        return (
            out_of_time
            if outcome == Outcome.PRUNED and driver.epoch < epochs
            else Retrained(driver.best, history, seconds=time.time() - started)
        )
