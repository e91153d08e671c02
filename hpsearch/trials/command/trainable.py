"""A command, as the search's own process sees it."""

import os
import shlex
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from hpsearch.base.errors import SettingError
from hpsearch.base.redaction import HIDDEN, redacted
from hpsearch.base.trial import Trial
from hpsearch.config.dimensions import Choice
from hpsearch.config.objectives import AUTOMATIC
from hpsearch.config.program import SCRIPTS, Program
from hpsearch.config.settings import Settings as AnySettings
from hpsearch.trials.base import Description, JobContext, Plan, StoredRun
from hpsearch.trials.command.config_file import Config, read_config
from hpsearch.trials.command.line import CommandLine, Words
from hpsearch.trials.command.reach import reads_with_omegaconf, refuse_unused_parameters
from hpsearch.trials.command.repeating import shell_line
from hpsearch.trials.command.reports.pattern import check_pattern
from hpsearch.trials.command.reports.settings import Reports, ReportSettings
from hpsearch.trials.command.spelling import spelt
from hpsearch.trials.command.trainer import CommandTrainer, search_path
from hpsearch.trials.context import TrainerFactory
from hpsearch.trials.needs import Needs
from hpsearch.trials.own_code.importing import travelling_folder
from hpsearch.trials.own_code.settings import OwnCodeSettings
from hpsearch.trials.own_code.trainable import OwnCode

_MOST_VALUES_TRIED = 100


class CommandSettings(OwnCodeSettings):
    command: Words
    """A program for each trial, with {name} for a parameter, {trial_dir} and {seed}.
    {flags}, {overrides}, {args} and {config} pass all parameters."""
    config: Config | None = None
    """The program's YAML, JSON or TOML file. {config} is a copy with the trial's values set in it."""
    reports: Reports = Field(default_factory=ReportSettings)
    """The files that have a command's metrics, or how its reports are read."""

    @model_validator(mode="before")
    @classmethod
    def _read_groups_by_config(cls, given: Any) -> Any:
        with suppress(ValueError):  # The field says what is wrong with the file.
            if given.get("config") and isinstance(given.get("space"), dict):
                config = read_config(given["config"])
                return given | {"config": config, "space": config.with_groups(given["space"])}
        return given

    def secrets(self) -> set[str]:
        return super().secrets() | (self.config.secrets() if self.config else set())


class Command(OwnCode):
    Settings = CommandSettings
    settings: CommandSettings
    reads_code_afresh = True
    key = "command"

    def __init__(self, settings: CommandSettings) -> None:
        super().__init__(settings)
        names = frozenset(name for names in settings.space.names() for name in names)
        line = replace(settings.command, parameters=names, config=settings.config)
        is_interpolated = line.uses("config") and reads_with_omegaconf(line, search_path(os.environ))
        self._line: CommandLine = replace(line, is_config_interpolated=is_interpolated)

    @property
    def needs(self) -> Needs:
        return replace(super().needs, may_fork=True)

    def __str__(self) -> str:
        return shlex.join(redacted(self._line.words))

    def plan(self, job: JobContext) -> Plan:
        if self.settings.objective == AUTOMATIC:
            problem = "name what the command reports, such as {name: val_loss, direction: minimize}."
            raise SettingError(("objective",), problem)
        self._line.check(*self.settings.space.names())
        self._refuse_values_without_a_spelling()
        if pattern := self.settings.reports.pattern:
            check_pattern(pattern, self._needed())
        if "{" not in self._line.words[0]:
            self._refuse_missing_files(*self._example())
        refuse_unused_parameters(self._line, self.settings.space, search_path(os.environ))
        self._line = replace(self._line, folder=travelling_folder(self._line.folder, self.settings, job))
        return Plan(self.settings, {"trainable": self.key})

    def program(self) -> Program:
        line, written = self.settings.command, self._written("command", "reports", "env")
        if self.settings.config:
            written["config"] = self.settings.config.digest
        return Program.of_command(line.words, line.folder, settings=written, keeps_best_epoch=False)

    def check(self, job: JobContext) -> Description:
        example = shlex.join(redacted(self._example(), self.settings.secrets()))
        facts = {"command": example, "folder": str(self._line.folder)}
        if self._line.uses("config"):
            config, values = self.settings.config, redacted(self._example_values(), self.settings.secrets())
            changes = (f"{k}={spelt(v)}" for k, v in values.items() if not config or k in config.paths)
            facts["config"] = f"{f'a copy of {config.path}' if config else 'JSON'}, with {', '.join(changes)}"
        if files := self.settings.reports.files:
            facts["reports"] = ", ".join(files)
        return self._described(**facts)

    def trainer(self, configs: Iterable[Any] = ()) -> TrainerFactory:
        settings = self.settings
        return partial(
            CommandTrainer,
            self._line,
            self._needed(),
            settings.reports,
            settings.study.grace,
            self.variables(),
            settings.study.cost.metric if settings.study.cost else None,
        )

    @classmethod
    def line_to_repeat(cls, trial: Trial, run: StoredRun, settings: AnySettings) -> str:
        """The words are the study's, since the space file may have been edited since."""
        if isinstance(settings, CommandSettings):
            folder, config, env = settings.command.folder, settings.config, settings.env
        else:
            folder = Path(run.program.get("folder") or Path(run.program.get("file") or ".").parent)
            env = dict.fromkeys(run.program.get("env", ()), HIDDEN)
            try:
                config = run.settings.get("config") and read_config(run.settings["config"])
            except ValueError as error:
                raise SettingError(("config",), f"{error} Give the space file, not the folder.") from None
        line = CommandLine(tuple(run.settings["command"]), folder)
        own: dict[str, Any] = dict(settings) | {"command": line, "config": config, "space": run.space}
        secrets = settings.secrets() | (config.secrets() if config else set())
        return shell_line(cls(CommandSettings.model_construct(**own))._line, trial, env, secrets)

    def _needed(self) -> list[str]:
        return list(dict.fromkeys([*self.settings.objectives, *self.settings.study.constraints]))

    def _example_values(self, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The defaults, and else the middle of the space."""
        space = self.settings.space
        return space.configure(space.middle({**space.defaults(), **(given or {})}))

    def _example(self) -> list[str]:
        folder = self.settings.output / "trials" / self.settings.study.name / "0"
        return self._line.arguments(self._example_values(), folder, self.settings.study.seed)

    def _refuse_values_without_a_spelling(self) -> None:
        """Now, and not in the first trial that draws one. Numbers always have one."""
        choices = [
            {name: value}
            for name, each in self.settings.space.dimensions().items()
            for value in (each.values if isinstance(each, Choice) else ())
            if isinstance(value, str)
        ]
        for given in [{}, *choices[:_MOST_VALUES_TRIED]]:
            values = self._example_values(given)
            self._line.arguments(values, self.settings.output, 0)
            if self._line.uses("config"):
                self._line.config_text(values, self.settings.output)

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
