"""A whole space file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from hpsearch.metrics import COSTS
from hpsearch.spec.code import CodeName
from hpsearch.spec.data import DataSettings
from hpsearch.spec.objectives import AUTOMATIC, Objectives
from hpsearch.spec.ray import RaySettings
from hpsearch.spec.section import LocalPath, Section
from hpsearch.spec.space import Space
from hpsearch.spec.study import StudySettings
from hpsearch.spec.tracking import TrackingSettings
from hpsearch.spec.training import ExportSettings, TrainingSettings


class Settings(Section):
    """What depends on the data, such as the default objective, is filled in by the trainable."""

    data: DataSettings
    model: CodeName | None = None
    """file.py:name of a KerasTuner HyperModel or build(hp), in place of the built-in network. It is run."""
    objectives: Objectives = Field(default=(AUTOMATIC,), alias="objective")
    """The validation metric that ranks, prunes and stops trials. Default: rmse, or log_loss for classes.
    A list may add parameters or latency, to search for the trade-off."""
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
        return {key: value for key, value in given.items() if value is not None}

    @property
    def storage_url(self) -> str:
        return self.study.storage or os.environ.get("HPSEARCH_STORAGE") or f"sqlite:///{self.output}/study.db"

    @property
    def objective(self) -> str:
        """The metric among the objectives."""
        return self.objectives[0]

    @property
    def recorded_metrics(self) -> list[str]:
        names = [self.objective, *self.training.metrics, *self.study.constraints]
        return [name for name in dict.fromkeys(names) if name not in COSTS]

    @property
    def recorded_costs(self) -> list[str]:
        return [name for name in COSTS if name in self.objectives or name in self.study.constraints]


Sized = Callable[[float | None], Settings]
"""Gives completed settings whose space is sized for a timeout."""
