"""The space file of a Keras model that hpsearch trains: a built-in one, or the user's."""

from typing import Any, Self

from pydantic import Field

from hpsearch.base.objective import COSTS
from hpsearch.config.code import CodeName
from hpsearch.config.rules import RANGE_KEYS
from hpsearch.config.section import digest
from hpsearch.config.settings import Settings
from hpsearch.models.settings.hidden_units import SHAPE_RULES
from hpsearch.models.settings.space import Space
from hpsearch.models.settings.training import ExportSettings, TrainingSettings
from hpsearch.tabular.settings.data import DataSettings
from hpsearch.tabular.settings.sources import Frame


class ModelSettings(Settings):
    """What depends on the data, such as the default objective, is filled in by the trainable."""

    is_validated = True
    runs_own_code = False
    default_space = "auto"
    space_forms = (*RANGE_KEYS, "default"), SHAPE_RULES
    replaced_whole = ("data", "split"), ("export", "threshold")

    data: DataSettings
    model: CodeName | None = None
    """file.py:name of a KerasTuner HyperModel or build(hp), in place of the built-in network. It is run."""
    space: Space = Field(default_factory=lambda: Space(preset="auto"))
    """What to search. Left out: the built-in space for the task."""
    training: TrainingSettings = Field(default_factory=TrainingSettings)
    export: ExportSettings = Field(default_factory=ExportSettings)

    @property
    def recorded_metrics(self) -> list[str]:
        names = [*self.objectives, *self.training.metrics, *self.study.constraints]
        return [name for name in dict.fromkeys(names) if name not in COSTS]

    def key_of_metric(self, name: str) -> tuple[str, ...]:
        if name in self.objectives:
            return ("objective",)
        return ("training", "metrics") if name in self.training.metrics else ("study", "constraints")

    @property
    def recorded_costs(self) -> list[str]:
        return [name for name in COSTS if name in self.objectives or name in self.study.constraints]

    @property
    def is_defined_by_run(self) -> bool:
        return self.model is not None

    @property
    def epochs(self) -> int:
        return self.training.epochs

    @property
    def checkpoint_name(self) -> str:
        return f"{digest(self.training.model_dump(mode='json'))}.checkpoint"

    def default_methods(self) -> dict[str, Any]:
        """An average needs trials that finish and differ, which `auto` would prune or never draw."""
        methods, starts = super().default_methods(), len(self.space.built_in_starts)
        if starts or self.export.ensemble > 1:
            methods["sampler"] = {"name": "tpe", "n_startup_trials": starts or 10}
            if methods["pruner"] == "auto":
                first = starts if starts and self.space.family.size > 1 else 5
                methods["pruner"] = {"name": "median", "n_startup_trials": first, "wait_for_schedule": True}
        return methods

    def for_far_worker(self) -> Self:
        """It has the encoded rows, and the address of their source may hold a login."""
        data = self.data.model_copy(update={str(key[-1]): Frame(None) for key in self.data.sources})
        return super().for_far_worker().model_copy(update={"data": data})
