"""A function, as the command sees it. Only workers import it."""

import json
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from hpsearch.base.objective import Objective
from hpsearch.config.code import Code
from hpsearch.config.objectives import AUTOMATIC
from hpsearch.config.program import Program
from hpsearch.config.settings import Settings
from hpsearch.trials.base import JobContext, Plan
from hpsearch.trials.context import TrainerFactory
from hpsearch.trials.own_code.importing import travelling_code
from hpsearch.trials.own_code.trainable import OwnCode

if TYPE_CHECKING:
    from hpsearch.trials.function.trainer import FunctionTrainer


class Function(OwnCode):
    key = "function"
    preload = (f"{__package__}.trainer",)

    def __str__(self) -> str:
        return str(self.settings.function)

    @staticmethod
    def is_named_in(settings: Settings) -> bool:
        return settings.function is not None

    def plan(self, job: JobContext) -> Plan:
        if self.settings.objective == AUTOMATIC:
            self.settings = self.settings.model_copy(
                update={"objectives": (Objective.of("value", "minimize"),)}
            )
        assert self.settings.function is not None
        digest = self.settings.function.digest((self.key,))
        self._code = travelling_code(self.settings.function, self.settings, job)
        trainer = self.trainer()
        job.map([lambda: bool(trainer())])  # It imports the function, and checks its signature.
        return Plan(self.settings, {self.key: str(self)}, code=digest)

    def program(self) -> Program:
        return Program.of_code(self.settings.function, settings=self._written("env"), keeps_best_epoch=False)

    def check(self, job: JobContext) -> dict[str, str]:
        declared = json.dumps(self.settings.space.model_dump(mode="json"), ensure_ascii=False)
        return {"function": str(self), "space": declared}

    def trainer(self, configs: Iterable[Any] = ()) -> TrainerFactory:
        return partial(_build_trainer, self._code, self.settings.objectives, self.variables())


def _build_trainer(code: Code, objectives: tuple[str, ...], variables: dict[str, Any]) -> "FunctionTrainer":
    from hpsearch.trials.function.trainer import FunctionTrainer  # and with it Optuna

    return FunctionTrainer(code, objectives, variables)
