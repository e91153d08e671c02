"""What any space file has. Each kind of trial adds its own keys, in a subclass."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from hpsearch.base.errors import KeyPath, SettingError
from hpsearch.base.objective import COSTS, Objective
from hpsearch.base.redaction import secrets_in
from hpsearch.base.trial import Params
from hpsearch.base.trial_folder import as_folder_name
from hpsearch.config.free_space import FreeSpace
from hpsearch.config.objectives import AUTOMATIC, Objectives
from hpsearch.config.ray import RaySettings
from hpsearch.config.requirements import Requirements
from hpsearch.config.resources import Resources
from hpsearch.config.rules import RANGE_KEYS
from hpsearch.config.search_space import SearchSpace
from hpsearch.config.section import LocalPath, Section
from hpsearch.config.slurm import SlurmSettings
from hpsearch.config.study import PRUNERS, SAMPLERS, StudySettings
from hpsearch.config.tracking import TrackingSettings


class Settings(Section):
    """By itself, it is enough to find a study and read it."""

    is_validated: ClassVar[bool] = False
    """Whether hpsearch measures the objective itself, on rows that it holds out."""
    runs_own_code: ClassVar[bool] = True
    """Whether the user's code names the metrics, prints a log and fills the trial's folder."""
    default_space: ClassVar[str | None] = None
    """The preset that is searched where the file has no `space`."""
    space_forms: ClassVar[tuple[Collection[str], ...]] = (RANGE_KEYS,)
    """The keys of each way to write one setting. A later file may change one key, and keep the others."""
    replaced_whole: ClassVar[Collection[KeyPath]] = ()
    """The mappings that a later file replaces, and does not merge with."""

    objectives: Objectives = Field(default=(AUTOMATIC,), alias="objective")
    """The metric that ranks, prunes and stops trials. Default for a table: rmse, or log_loss for classes.
    {name, direction} names a metric of your own. A list searches the trade-off between several."""
    space: SearchSpace = Field(default_factory=FreeSpace)
    study: StudySettings = Field(default_factory=StudySettings)
    resources: Resources = Field(default_factory=Resources)
    ray: RaySettings = Field(default_factory=RaySettings)
    slurm: SlurmSettings = Field(default_factory=SlurmSettings)
    tracking: TrackingSettings = Field(default_factory=TrackingSettings)
    output: LocalPath = Field(default_factory=lambda done: Path("runs", done["study"].name).resolve())
    """The folder for the results. Default: runs/<study name>, in the working directory."""

    @model_validator(mode="before")
    @classmethod
    def _ignore_empty_keys(cls, given: Any) -> Any:
        given = {key: value for key, value in given.items() if value is not None}
        if len(named := [key for key in ("model", "function", "command") if key in given]) > 1:
            raise SettingError((named[1],), f"a trial runs one thing, and {named[0]} is given too.")
        return given

    @property
    def storage_url(self) -> str:
        return self.study.storage or os.environ.get("HPSEARCH_STORAGE") or f"sqlite:///{self.output}/study.db"

    @property
    def is_on_cluster(self) -> bool:
        return bool(self.ray.address or self.slurm.enabled)

    @property
    def slurm_folder(self) -> Path:
        """It exists from the start of a search on Slurm until its last job has gone."""
        return self.output / "slurm" / as_folder_name(self.study.name)

    @property
    def objective(self) -> str:
        """The first, which names the best trial."""
        return self.objectives[0]

    @property
    def recorded_metrics(self) -> list[str]:
        return [
            name for name in dict.fromkeys([*self.objectives, *self.study.constraints]) if name not in COSTS
        ]

    @property
    def is_defined_by_run(self) -> bool:
        """Whether a trial may ask for parameters that `space` does not declare."""
        return False

    @property
    def epochs(self) -> int | None:
        """The most that a trial runs, where that is known and the space does not say."""
        return None

    @property
    def checkpoint_name(self) -> str:
        """Differs for settings under which a retry could not go on from it."""
        return "trial.checkpoint"

    def rules(self) -> Requirements:
        return Requirements(self.study.require, self.space)

    def last_epoch(self, params: Params) -> int | None:
        return self.space.epochs_of(params, self.epochs or 0) or self.epochs

    def default_methods(self) -> dict[str, Any]:
        """The sampler and pruner of a new study, where the file names none."""
        # A pruner sees one objective. Of the others, only a model's size and speed are known before the end.
        is_blind = any(name not in COSTS or isinstance(name, Objective) for name in self.objectives[1:])
        return {"sampler": "auto", "pruner": "none" if is_blind else "auto"}

    def with_methods(self, defaults: Mapping[str, Any]) -> Self:
        methods = {
            "sampler": SAMPLERS.parse(defaults["sampler"]),
            "pruner": PRUNERS.parse(defaults["pruner"]),
        }
        return self.model_copy(update={"study": self.study.with_defaults(**methods)})

    def secrets(self) -> set[str]:
        """The texts to hide wherever a trial repeats them. PWD is the working directory."""
        return secrets_in({name: value for name, value in os.environ.items() if not name.endswith("PWD")})

    def for_far_worker(self) -> Self:
        """It reaches no database or tracker, and the address of each may hold a login."""
        study = self.study.model_copy(update={"storage": None, "warm_start_from": ()})
        return self.model_copy(update={"study": study, "tracking": TrackingSettings()})
