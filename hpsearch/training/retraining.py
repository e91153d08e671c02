"""Trains a chosen trial again, for the epochs that it found best."""

import time

from hpsearch.data.dataset import Dataset
from hpsearch.spec.config import Config
from hpsearch.spec.settings import Settings
from hpsearch.training.fitting import Fitting
from hpsearch.training.replicas import replicas_for
from hpsearch.training.size import within_work_limit
from hpsearch.training.snapshot import Retrained, Snapshot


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
    """The schedule is the trial's own, left at the same point. `deadline` is a `time.time()`."""
    replicas = replicas_for(settings.training.distribute_strategy)

    def is_late() -> bool:
        return deadline is not None and replicas.chief_says(time.time() >= deadline)

    out_of_time = "there was no time left to retrain it"
    if is_late():
        return Retrained(None, {}, out_of_time)
    fitting = Fitting(within_work_limit(config, dataset), dataset, seed, settings, on_all_rows=on_all_rows)
    # As in Keras: a name with no prefix was measured on rows that the model trains on.
    prefix = "" if on_all_rows else "val_"
    history: dict[str, list[float]] = {}
    for epoch in range(1, epochs + 1):
        result = fitting.run_epoch(epoch)
        if not result.is_finite:
            return Retrained(None, history, f"retraining diverged in epoch {epoch}")
        measured = {prefix + name: value for name, value in result.metrics.items()}
        for name, value in {"epoch": epoch, **measured, "loss": result.training_loss}.items():
            history.setdefault(name, []).append(value)
        if epoch < epochs and is_late():
            return Retrained(None, history, out_of_time)
    return Retrained(Snapshot(epochs, result.metrics, fitting.weights(), result.predictions), history)
