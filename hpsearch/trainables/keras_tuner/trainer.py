"""A user's model, in a worker."""

from pathlib import Path
from typing import Any

from hpsearch.data.dataset import Dataset
from hpsearch.errors import HpsearchError, RunError
from hpsearch.export.plan import ExportPlan
from hpsearch.spec.settings import Settings
from hpsearch.trainables.context import TrialContext
from hpsearch.trainables.importing import describe
from hpsearch.trainables.keras_trainer import KerasTrainer
from hpsearch.trainables.keras_tuner.building import UserModel
from hpsearch.trainables.keras_tuner.exporting import write_export
from hpsearch.trainables.keras_tuner.fitting import UserFitting
from hpsearch.trial import TrialResult


class UserTrainer(KerasTrainer):
    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        super().__init__(settings, dataset)
        self.user = UserModel(settings, dataset)

    def __call__(self, context: TrialContext) -> TrialResult:
        try:
            return super().__call__(context)
        except (HpsearchError, MemoryError):
            raise
        except Exception as error:
            raise RunError(describe(error, self.user.code)) from error

    def fitting(self, context: TrialContext, *, on_all_rows: bool = False) -> UserFitting:
        return UserFitting(
            self.user, self.user.build_trial(context), context.config, context.seed, on_all_rows
        )

    def write(self, plan: ExportPlan, folder: Path) -> dict[str, Any]:
        return write_export(self.user, plan, folder)
