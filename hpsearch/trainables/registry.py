"""The kinds of trial."""

from hpsearch.spec.settings import Settings
from hpsearch.trainables.base import Trainable
from hpsearch.trainables.command.trainable import Command
from hpsearch.trainables.function.trainable import Function
from hpsearch.trainables.keras_tuner.trainable import KerasTunerModel
from hpsearch.trainables.mlp.trainable import Mlp

TRAINABLES: list[type[Trainable]] = [Function, Command, KerasTunerModel, Mlp]
"""The first that a space file names is the one."""


def trainable_for(settings: Settings) -> Trainable:
    return next(kind for kind in TRAINABLES if kind.is_named_in(settings))(settings)
