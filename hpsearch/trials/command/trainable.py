"""A command, as the search's own process sees it."""

import os
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from hpsearch.base.errors import SettingError
from hpsearch.base.redaction import redacted
from hpsearch.config.objectives import AUTOMATIC
from hpsearch.config.program import SCRIPTS, Program
from hpsearch.trials.base import Description, JobContext, Plan
from hpsearch.trials.command.line import CommandLine, Words
from hpsearch.trials.command.reach import refuse_unused_parameters
from hpsearch.trials.command.reports.pattern import check_pattern
from hpsearch.trials.command.reports.settings import ReportSettings
from hpsearch.trials.command.trainer import CommandTrainer, search_path
from hpsearch.trials.context import TrainerFactory
from hpsearch.trials.own_code.importing import travelling_folder
from hpsearch.trials.own_code.settings import OwnCodeSettings
from hpsearch.trials.own_code.trainable import OwnCode


class CommandSettings(OwnCodeSettings):
    command: Words
    """A program for each trial, with {name} for a parameter, {args} for all, {trial_dir} and {seed}."""
    reports: ReportSettings = Field(default_factory=ReportSettings)
    """How a command's reports are read."""


class Command(OwnCode):
    Settings = CommandSettings
    settings: CommandSettings
    reads_code_afresh = True
    key = "command"

    def __init__(self, settings: CommandSettings) -> None:
        super().__init__(settings)
        has_seed = any("seed" in names for names in self.settings.space.names())
        self._line: CommandLine = replace(settings.command, seed_is_parameter=has_seed)

    def __str__(self) -> str:
        return shlex.join(redacted(self._line.words))

    def plan(self, job: JobContext) -> Plan:
        if self.settings.objective == AUTOMATIC:
            problem = "name what the command reports, such as {name: val_loss, direction: minimize}."
            raise SettingError(("objective",), problem)
        self._line.check(*self.settings.space.names())
        if pattern := self.settings.reports.pattern:
            check_pattern(pattern, self._needed())
        if "{" not in self._line.words[0]:
            self._refuse_missing_files(*self._example())
        refuse_unused_parameters(self._line, self.settings.space, search_path(os.environ))
        self._line = replace(self._line, folder=travelling_folder(self._line.folder, self.settings, job))
        return Plan(self.settings, {"trainable": self.key})

    def program(self) -> Program:
        line, written = self.settings.command, self._written("command", "reports", "env")
        return Program.of_command(line.words, line.folder, settings=written, keeps_best_epoch=False)

    def check(self, job: JobContext) -> Description:
        example = shlex.join(redacted(self._example(), self.settings.secrets()))
        return self._described(command=example, folder=str(self._line.folder))

    def trainer(self, configs: Iterable[Any] = ()) -> TrainerFactory:
        settings = self.settings
        return partial(
            CommandTrainer,
            self._line,
            self._needed(),
            settings.reports,
            settings.study.grace,
            self.variables(),
        )

    def _needed(self) -> list[str]:
        return list(dict.fromkeys([*self.settings.objectives, *self.settings.study.constraints]))

    def _example(self) -> list[str]:
        """What a trial from the middle of the space would run."""
        space = self.settings.space
        params = space.configure(space.sample(lambda _, dimension: dimension.at_quantile(0.5)))
        return self._line.arguments(
            params, self.settings.output / "trials" / self.settings.study.name / "0", self.settings.study.seed
        )

    def _refuse_missing_files(self, program: str, *arguments: str) -> None:
        folder = self._line.folder
        if not shutil.which(folder / program if "/" in program else program, path=search_path(os.environ)):
            if (folder / program).is_file():
                hint = (
                    f"Write it as ./{program}."
                    if "/" not in program
                    else "Make it executable, with chmod +x."
                )
            else:
                hint = "To set a variable, start with env." if "=" in program else f"It is run in {folder}."
            raise SettingError((self.key,), f'there is no program "{program}" to run. {hint}')
        script = next((word for word in arguments if not word.startswith("-")), "")
        is_script = (
            Path(script).suffix.lower() in SCRIPTS and script in self._line.words and " " not in script
        )
        if is_script and not (folder / script).exists():
            raise SettingError((self.key,), f"there is no {script} in {folder}, where the command runs.")
