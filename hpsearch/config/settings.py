"""A whole space file."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from hpsearch.base.errors import SettingError
from hpsearch.base.objective import COSTS
from hpsearch.base.redaction import SHORTEST_KNOWN, secrets_in
from hpsearch.base.trial import Params
from hpsearch.config.code import CodeName
from hpsearch.config.free_space import FreeSpace
from hpsearch.config.objectives import AUTOMATIC, Objectives
from hpsearch.config.ray import RaySettings
from hpsearch.config.section import LocalPath, Section
from hpsearch.config.study import StudySettings
from hpsearch.config.tracking import TrackingSettings
from hpsearch.models.settings.space import Space
from hpsearch.models.settings.training import ExportSettings, TrainingSettings
from hpsearch.tabular.settings.data import DataSettings
from hpsearch.trials.command.line import Command
from hpsearch.trials.command.reports.settings import ReportSettings

VariableName = Annotated[str, Field(pattern=r"^[^=\x00]+$")]


def _as_text(given: Any) -> Any:
    if isinstance(given, str) and "\0" in given:
        raise ValueError("a variable cannot hold a null character.")
    return json.dumps(given) if isinstance(given, int | float) else given


class Settings(Section):
    """What depends on the data, such as the default objective, is filled in by the trainable."""

    data: DataSettings
    model: CodeName | None = None
    """file.py:name of a KerasTuner HyperModel or build(hp), in place of the built-in network. It is run."""
    function: CodeName | None = None
    """file.py:name of an Optuna objective(trial), in place of a network and its data. It is run."""
    command: Command | None = None
    """A program for each trial, with {name} for a parameter, {args} for all, {trial_dir} and {seed}."""
    reports: ReportSettings = Field(default_factory=ReportSettings)
    """How a command's reports are read."""
    env: dict[VariableName, Annotated[str, BeforeValidator(_as_text)]] = Field(
        default_factory=dict, repr=False
    )
    """Environment variables for a function or a command. Their values are never stored."""
    objectives: Objectives = Field(default=(AUTOMATIC,), alias="objective")
    """The validation metric that ranks, prunes and stops trials. Default: rmse, or log_loss for classes.
    {name, direction} names a metric of your own. A list, also of parameters or latency, searches
    the trade-off."""
    space: Space = Field(default_factory=lambda: Space(preset="auto"))
    """What to search. Left out: the built-in space for the task."""
    training: TrainingSettings = Field(default_factory=TrainingSettings)
    study: StudySettings = Field(default_factory=StudySettings)
    ray: RaySettings = Field(default_factory=RaySettings)
    export: ExportSettings = Field(default_factory=ExportSettings)
    tracking: TrackingSettings = Field(default_factory=TrackingSettings)
    output: LocalPath = Field(default_factory=lambda done: Path("runs", done["study"].name).resolve())
    """The folder for the results. Default: runs/<study name>, in the working directory."""

    @model_validator(mode="before")
    @classmethod
    def _ignore_empty_keys(cls, given: Any) -> Any:
        given = {key: value for key, value in given.items() if value is not None}
        if len(named := [key for key in ("model", "function", "command") if key in given]) > 1:
            raise SettingError((named[1],), f"a trial runs one thing, and {named[0]} is given too.")
        if "reports" in given and "command" not in given:
            raise SettingError(("reports",), "this says how to read a command, and none is given.")
        if "env" in given and not has_own_code(given):
            raise SettingError(("env",), "this is for a function or a command, and none is given.")
        return given

    def secrets(self) -> set[str]:
        """The texts to hide wherever a trial repeats them."""
        written = [
            self.command and self.command.words,
            self.space.model_extra,
            self.study.start_with,
            self.env,
        ]
        values = {value for value in self.env.values() if len(value) >= SHORTEST_KNOWN}
        # PWD is the working directory.
        return values | secrets_in([*written, {k: v for k, v in os.environ.items() if not k.endswith("PWD")}])

    @property
    def storage_url(self) -> str:
        return self.study.storage or os.environ.get("HPSEARCH_STORAGE") or f"sqlite:///{self.output}/study.db"

    @property
    def objective(self) -> str:
        """The first, which names the best trial."""
        return self.objectives[0]

    def last_epoch(self, params: Params) -> int | None:
        """Of a trial with these parameters, where that is known."""
        return self.space.epochs_of(params, self.training.epochs) or self.written_epochs

    @property
    def written_epochs(self) -> int | None:
        return self.training.epochs if "epochs" in self.training.model_fields_set else None

    @property
    def recorded_metrics(self) -> list[str]:
        names = [*self.objectives, *self.training.metrics, *self.study.constraints]
        return [name for name in dict.fromkeys(names) if name not in COSTS]

    @property
    def recorded_costs(self) -> list[str]:
        return [name for name in COSTS if name in self.objectives or name in self.study.constraints]


def _refuse_data(_: object) -> None:
    raise ValueError("a function or a command reads its own data, so this would be ignored.")


class OwnCodeSettings(Settings):
    """With a `function` or a `command`, which reads its own data and names its own parameters and metrics."""

    data: Annotated[None, BeforeValidator(_refuse_data)] = None  # type: ignore[assignment]
    space: FreeSpace = Field(default_factory=FreeSpace)  # type: ignore[assignment]


def has_own_code(written: Mapping[str, Any]) -> bool:
    return written.get("function") is not None or written.get("command") is not None


EDITION = 2
"""Of the defaults. A study keeps those it began with. The first had TPE, the median pruner and only MLPs."""

Sized = Callable[[float | None, int], Settings]
"""Gives completed settings with the built-in space for a timeout, in an edition."""
