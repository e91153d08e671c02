"""A function, as the searching process sees it. Only workers import it."""

import json
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from hpsearch.base.errors import SettingError
from hpsearch.base.objective import Objective
from hpsearch.config.code import Code, CodeName
from hpsearch.config.objectives import AUTOMATIC
from hpsearch.config.program import Program
from hpsearch.trials.base import Description, JobContext, Plan
from hpsearch.trials.context import TrainerFactory
from hpsearch.trials.own_code.importing import travelling_code
from hpsearch.trials.own_code.settings import OwnCodeSettings
from hpsearch.trials.own_code.trainable import OwnCode

if TYPE_CHECKING:
    from hpsearch.trials.function.trainer import FunctionTrainer


class FunctionSettings(OwnCodeSettings):
    function: CodeName
    """file.py:name of an Optuna objective(trial). It is run."""

    @property
    def is_defined_by_run(self) -> bool:
        return True


class Function(OwnCode):
    Settings = FunctionSettings
    settings: FunctionSettings
    key = "function"

    def __str__(self) -> str:
        return str(self.settings.function)

    def plan(self, job: JobContext) -> Plan:
        if self.settings.resources.nodes > 1:
            raise SettingError(("resources", "nodes"), "a function runs on one node. Make it a command.")
        if self.settings.objective == AUTOMATIC:
            self.settings = self.settings.model_copy(
                update={"objectives": (Objective.of("value", "minimize"),)}
            )
        digest = self.settings.function.digest((self.key,))
        self._code = travelling_code(self.settings.function, self.settings, job)
        trainer = self.trainer()
        job.map([lambda: bool(trainer())])  # It imports the function, and checks its signature.
        return Plan(self.settings, {self.key: str(self)}, code=digest)

    def program(self) -> Program:
        return Program.of_code(self.settings.function, settings=self._written("env"), keeps_best_epoch=False)

    def check(self, job: JobContext) -> Description:
        declared = json.dumps(self.settings.space.model_dump(mode="json"), ensure_ascii=False)
        facts, text = self._described(function=str(self))
        return Description(facts | {"space": declared}, text)

    def trainer(self, configs: Iterable[Any] = ()) -> TrainerFactory:
        return partial(_build_trainer, self._code, self.settings.objectives, self.variables())


def _build_trainer(code: Code, objectives: tuple[str, ...], variables: dict[str, Any]) -> "FunctionTrainer":
    from hpsearch.trials.function.trainer import FunctionTrainer  # and with it Optuna

    return FunctionTrainer(code, objectives, variables)
