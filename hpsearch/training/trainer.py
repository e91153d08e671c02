"""One trial: train, report every epoch, and stop when it diverges, stalls or is told to."""

import math
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from hpsearch.data.dataset import Dataset
from hpsearch.errors import RunError
from hpsearch.metrics import as_cost
from hpsearch.spec.config import Config
from hpsearch.spec.objectives import violation
from hpsearch.spec.settings import Settings
from hpsearch.training.fitting import Fitting
from hpsearch.training.latency import measure_latency
from hpsearch.training.loops import Loops
from hpsearch.training.replicas import Replicas, replicas_for
from hpsearch.training.schedules import first_settled_epoch
from hpsearch.training.size import MAX_PARAMETERS, count_parameters, within_work_limit
from hpsearch.training.snapshot import Snapshot, pack, unpack
from hpsearch.trial import EpochReport, Outcome, Report, Trial, TrialResult

CHECKPOINT_SECONDS = 30.0


class KerasTrainer:
    """Under `multi` every rank makes the same calls, and the chief's answers and checkpoint count."""

    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        self._settings, self._dataset = settings, dataset
        self._replicas = replicas_for(settings.training.distribute_strategy)
        self._loops = Loops(dataset, settings.training)

    def __call__(self, trial: Trial, report: Report) -> TrialResult:
        return self.train(self._settings.space.configure(trial.params), trial.seed, report, trial.checkpoint)

    def train(self, config: Config, seed: int, report: Report, checkpoint: Path | None = None) -> TrialResult:
        settings, replicas = self._settings, self._replicas
        objective, patience = settings.objective, settings.training.early_stopping_epochs
        config = within_work_limit(config, self._dataset)
        size = count_parameters(config, self._dataset.encoding)
        costs: dict[str, float] = {"parameters": size}
        if reason := violation(settings.study.constraints, costs):
            return TrialResult(Outcome.RULED_OUT, metrics=costs, reason=reason)
        if size > MAX_PARAMETERS:
            raise RunError(f"The network would have {size:,} parameters; the limit is {MAX_PARAMETERS:,}.")
        fitting = Fitting(config, self._dataset, seed, settings, loops=self._loops)
        if "latency" in settings.recorded_costs:
            costs["latency"] = replicas.chief_says(measure_latency(fitting.network, fitting.data))
        if reason := violation(settings.study.constraints, costs):
            return TrialResult(Outcome.RULED_OUT, metrics=costs, reason=reason)
        settled = first_settled_epoch(config)
        # A pruner that the user named follows its own options. Its rungs would all lie before that epoch.
        prunable_from = 1 if "pruner" in settings.study.model_fields_set else settled
        done, best = _resume(checkpoint, fitting, replicas)
        saved_at = time.monotonic()

        for epoch in range(done + 1, config.epochs + 1):
            result = fitting.run_epoch(epoch)
            if not result.is_finite:
                report(EpochReport(epoch, math.nan))
                return TrialResult(Outcome.DIVERGED, reason=f"the loss was not finite in epoch {epoch}")
            value = result.metrics[objective]
            if best is None or as_cost(objective, value) < as_cost(objective, best.metrics[objective]):
                best = Snapshot(epoch, result.metrics | costs, fitting.weights(), result.predictions)
            metrics = result.metrics | costs | {"training_loss": result.training_loss}
            is_last = epoch == config.epochs
            go_on = report(
                EpochReport(epoch, value, metrics, prunable=epoch >= prunable_from and not is_last)
            )
            if is_last:
                break
            if not replicas.chief_says(go_on):
                return self._result(Outcome.PRUNED, best)
            if patience and epoch >= settled and epoch - best.epoch >= patience:
                return self._result(Outcome.EARLY_STOPPED, best)
            if checkpoint and replicas.is_chief and time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                _save(checkpoint, epoch, fitting, best)
                saved_at = time.monotonic()
        assert best is not None
        return self._result(Outcome.COMPLETED, best)

    def _result(self, outcome: Outcome, best: Snapshot) -> TrialResult:
        value = best.metrics[self._settings.objective]
        return TrialResult(outcome, value, best.epoch, best.metrics, snapshot=best.to_bytes())


def _save(path: Path, epoch: int, fitting: Fitting, best: Snapshot) -> None:
    content = pack({"epoch": epoch}, [[np.frombuffer(best.to_bytes(), np.uint8)], *fitting.state()])
    partial = path.with_name(f"{path.name}.partial")
    # A checkpoint only saves time, so a full disk must not fail the trial.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _resume(path: Path | None, fitting: Fitting, replicas: Replicas) -> tuple[int, Snapshot | None]:
    """The epochs already done and the best of them; or none, where there is no checkpoint that fits."""
    content = None
    with suppress(OSError):
        content = path.read_bytes() if path and replicas.is_chief else None
    if (content := replicas.chief_says(content)) is None:
        return 0, None
    try:
        facts, (best, *states) = unpack(content)
    except ValueError:
        return 0, None
    if [[a.shape for a in state] for state in states] != [[a.shape for a in s] for s in fitting.state()]:
        return 0, None
    fitting.restore(states)
    return facts["epoch"], Snapshot.from_bytes(best[0].tobytes())
