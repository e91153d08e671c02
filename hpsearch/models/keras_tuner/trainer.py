"""A user's model, in a worker."""

from functools import cached_property
from pathlib import Path
from typing import Any

from keras_tuner.errors import FatalError

from hpsearch.base.errors import HpsearchError, RunError
from hpsearch.base.trial import Outcome, Scalar, TrialResult
from hpsearch.config.dimensions import Dimension
from hpsearch.models.export.plan import ExportPlan
from hpsearch.models.keras_trainer import KerasTrainer
from hpsearch.models.keras_tuner.building import UserModel
from hpsearch.models.keras_tuner.exporting import write_user_model
from hpsearch.models.keras_tuner.fitting import UserFitting
from hpsearch.networks.replicas import replicas_for
from hpsearch.trials.context import TrialContext
from hpsearch.trials.own_code.importing import describe


class UserTrainer(KerasTrainer):
    def __call__(self, context: TrialContext) -> TrialResult:
        try:
            return super().__call__(context)
        except (HpsearchError, MemoryError):
            raise
        except FatalError as error:
            return TrialResult(Outcome.FAILED, reason=describe(error, self.user.code), is_fatal=True)
        except Exception as error:
            raise RunError(describe(error, self.user.code)) from error

    @cached_property
    def user(self) -> UserModel:
        """Not before the replicas are set up, since the user's file may run TensorFlow's first operation."""
        return UserModel(self.settings, self.dataset)

    def fitting(self, context: TrialContext, *, on_all_rows: bool = False) -> UserFitting:
        replicas = replicas_for(self.settings.training.distribute_strategy)

        def draw(name: str, dimension: Dimension, default: Scalar) -> Scalar:
            return replicas.chief_says(context.suggest(name, dimension) if replicas.is_chief else default)

        folds = self.user.folds(context.config.scaling)
        folds = [folds[0].on_all_rows()] if on_all_rows else folds
        return UserFitting(self.user, draw, context.config, context.seed, folds, replicas)

    def write(self, plan: ExportPlan, folder: Path) -> dict[str, Any]:
        return write_user_model(self.user, plan, folder)
