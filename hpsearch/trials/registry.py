"""The kinds of trial."""

from hpsearch.config.settings import Settings
from hpsearch.models.built_in.trainable import Mlp
from hpsearch.models.keras_tuner.trainable import KerasTunerModel
from hpsearch.trials.base import Trainable
from hpsearch.trials.command.trainable import Command
from hpsearch.trials.function.trainable import Function

TRAINABLES: list[type[Trainable]] = [Function, Command, KerasTunerModel, Mlp]
"""The first that a space file names is the one."""


def trainable_for(settings: Settings) -> Trainable:
    return next(kind for kind in TRAINABLES if kind.is_named_in(settings))(settings)
