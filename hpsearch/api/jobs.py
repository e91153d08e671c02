"""What runs in worker processes. TensorFlow is imported inside, so that the parent can name these freely."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from hpsearch.data.dataset import Dataset
from hpsearch.data.loaded import Loaded
from hpsearch.export.plan import ExportPlan
from hpsearch.spec.config import Config
from hpsearch.spec.data import DataSettings
from hpsearch.spec.settings import Settings
from hpsearch.training.snapshot import Retrained
from hpsearch.trial import Report, Trial, TrialResult


def preload(settings: Settings) -> list[str]:
    """What a worker imports as it starts."""
    is_plain = settings.model is None and settings.training.precision == "float32"
    return ["hpsearch.training.without_onednn"] * is_plain + ["hpsearch.training.trainer"]


class ConfigTrainer(Protocol):
    """A `Trainer` that can also train a configuration outside any study."""

    def __call__(self, trial: Trial, report: Report) -> TrialResult: ...

    def train(self, config: Config, seed: int, report: Report) -> TrialResult: ...


@dataclass(frozen=True)
class _Kind:
    """All in which the built-in network and a user's model differ."""

    trainer: Callable[[Settings, Dataset], ConfigTrainer]
    retrain: Callable[..., Retrained]
    write_export: Callable[[ExportPlan, Path], dict[str, Any]]


def _kind(settings: Settings) -> _Kind:
    if settings.model:
        from hpsearch.export import user_model
        from hpsearch.training.user_models import trainer

        return _Kind(
            trainer.UserTrainer, trainer.retrain, partial(user_model.write_export, settings=settings)
        )
    from hpsearch.export import writing
    from hpsearch.training import retraining
    from hpsearch.training.trainer import KerasTrainer

    return _Kind(KerasTrainer, retraining.retrain, writing.write_export)


def build_trainer(settings: Settings, dataset: Dataset) -> ConfigTrainer:
    return _kind(settings).trainer(settings, dataset)


def train_once(
    settings: Settings, dataset: Dataset, config: Config, seed: int, deadline: float | None
) -> TrialResult:
    """A trial outside any study. At the deadline, a `time.time()`, it ends as pruned."""
    return build_trainer(settings, dataset).train(
        config, seed, lambda _: not deadline or time.time() < deadline
    )


def retrain(config: Config, dataset: Dataset, *, settings: Settings, **options: Any) -> Retrained:
    return _kind(settings).retrain(config, dataset, settings=settings, **options)


def write_export(settings: Settings, plan: ExportPlan, folder: Path) -> dict[str, Any]:
    return _kind(settings).write_export(plan, folder)


def describe_loaded(data: DataSettings) -> Loaded:
    from hpsearch.training.user_models import loading

    return loading.describe_loaded(data)


def check_user_model(settings: Settings, dataset: Dataset) -> None:
    from hpsearch.training.user_models.building import UserModel

    UserModel(settings, dataset).check()
