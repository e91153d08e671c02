"""What runs in worker processes. TensorFlow is imported inside, so that the parent can name these freely."""

import time
from pathlib import Path
from typing import Any

from hpsearch.data.dataset import Dataset
from hpsearch.export.plan import ExportPlan
from hpsearch.spec.config import Config
from hpsearch.spec.settings import Settings
from hpsearch.training.snapshot import Retrained
from hpsearch.trial import Trainer, TrialResult

PRELOAD = ("hpsearch.training.trainer",)


def build_trainer(settings: Settings, dataset: Dataset) -> Trainer:
    from hpsearch.training.trainer import KerasTrainer

    return KerasTrainer(settings, dataset)


def train_once(
    settings: Settings, dataset: Dataset, config: Config, seed: int, deadline: float | None
) -> TrialResult:
    """A trial outside any study. At the deadline, a `time.time()`, it ends as pruned."""
    from hpsearch.training.trainer import KerasTrainer

    return KerasTrainer(settings, dataset).train(
        config, seed, lambda _: not deadline or time.time() < deadline
    )


def retrain(config: Config, dataset: Dataset, **options: Any) -> Retrained:
    from hpsearch.training import retraining

    return retraining.retrain(config, dataset, **options)


def write_export(plan: ExportPlan, folder: Path) -> dict[str, Any]:
    from hpsearch.export import writing

    return writing.write_export(plan, folder)
