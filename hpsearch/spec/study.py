"""The `study` section."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from hpsearch.errors import SettingError, did_you_mean
from hpsearch.spec.objectives import Constraints
from hpsearch.spec.section import Duration, Location, Section, Whole

DEFAULT_TRIALS = 50

Count = Annotated[Whole, Field(ge=0)]
Positive = Annotated[Whole, Field(ge=1)]


class _Abbreviated(Section):
    """A mapping that may also be written as one string."""

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return {"anyOf": [{"type": "string"}, handler(schema)]}


class _Method(_Abbreviated):
    """A name, with the options that belong to that name."""

    OPTIONS: ClassVar[dict[str, tuple[str, ...]]]
    name: str

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict | None):
            return {"name": cls._known(given, ())}
        given = given or {}
        name = cls._known(given.get("name", cls.model_fields["name"].default), ("name",))
        options = cls.OPTIONS[name]
        for key in given:
            if key != "name" and key not in options:
                hint = did_you_mean(key, options, otherwise="Its options are") if options else "It has none."
                raise SettingError((str(key),), f"{name} has no such option. {hint}")
        return {**given, "name": name}

    @classmethod
    def _known(cls, name: Any, key: tuple[str, ...]) -> str:
        if str(name).lower() not in cls.OPTIONS:
            kind = cls.__name__.removesuffix("Settings").lower()
            raise SettingError(key, f'"{name}" is not a {kind}. {did_you_mean(name, cls.OPTIONS)}')
        return str(name).lower()

    @model_serializer
    def _own_options(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("name", *self.OPTIONS[self.name])}


class SamplerSettings(_Method):
    OPTIONS: ClassVar = {
        "tpe": ("n_startup_trials", "n_ei_candidates", "multivariate"),
        "random": (),
        "grid": (),
        "qmc": ("qmc_type", "scramble"),
    }
    name: Literal["tpe", "random", "grid", "qmc"] = "tpe"
    n_startup_trials: Count = 10
    """tpe: random trials before it starts to model the results."""
    n_ei_candidates: Positive = 24
    """tpe: candidates compared for each draw."""
    multivariate: bool = True
    """tpe: whether to model the parameters together."""
    qmc_type: Literal["sobol", "halton"] = "sobol"
    """qmc: the sequence."""
    scramble: bool = True
    """qmc: whether the seed scrambles the sequence."""


class PrunerSettings(_Method):
    OPTIONS: ClassVar = {
        "median": ("n_startup_trials", "n_warmup_steps", "n_min_trials", "percentile"),
        "asha": ("min_resource", "reduction_factor"),
        "hyperband": ("min_resource", "max_resource", "reduction_factor"),
        "none": (),
    }
    name: Literal["median", "asha", "hyperband", "none"] = "median"
    n_startup_trials: Count = 5
    """median: trials that must complete before any is pruned."""
    n_warmup_steps: Count = 3
    """median: the first epoch after which a trial may be pruned."""
    n_min_trials: Positive = 1
    """median: complete trials that must have reached an epoch before others are judged there."""
    percentile: Annotated[float, Field(ge=0, le=100)] = 50
    """median: the share of trials to keep. Lower prunes harder."""
    min_resource: Positive = 2
    """asha, hyperband: the epoch of the first rung."""
    max_resource: Positive | None = None
    """hyperband: the epochs of a full trial. Default: training.epochs."""
    reduction_factor: Annotated[Whole, Field(ge=2)] = 3
    """asha, hyperband: one trial in this many passes each rung."""

    @model_validator(mode="after")
    def _check_resources(self) -> Self:
        if self.max_resource is not None and self.max_resource < self.min_resource:
            raise SettingError(("max_resource",), f"it is below min_resource, {self.min_resource}.")
        return self


class WarmStart(_Abbreviated):
    name: str | None = None
    """The earlier study. It can be left out when `storage` holds only one."""
    storage: Location | None = Field(default=None, repr=False)
    """Its output folder, SQLite file or database URL. Default: this study's database."""
    trials: Positive = 5
    """How many of its best configurations to try first."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if not self.name and not self.storage:
            raise ValueError("give the earlier study's name or a storage.")
        return self


def _name_or_storage(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    return {"storage" if "/" in given or given.endswith(".db") else "name": given}


class Confirm(Section):
    trials: Annotated[Whole, Field(ge=2)] = 3
    """How many of the best trials to run again."""
    seeds: Positive = 3
    """How many new seeds each gets."""


def _count_of_trials(given: Any) -> Any:
    if isinstance(given, bool):
        return {} if given else None
    return {"trials": given} if isinstance(given, int) else given


class StudySettings(Section):
    name: Annotated[str, Field(min_length=1, max_length=255)] = "study"
    """Default: the space file's stem."""
    storage: Location | None = Field(default=None, repr=False)
    """A database URL, or the path of a SQLite file. Default: HPSEARCH_STORAGE, or else <output>/study.db."""
    trials: Positive | None = None
    """The total over all workers and restarts. Default: 50, or no limit with a timeout or a grid."""
    timeout: Duration | None = None
    """The wall clock of one command, retraining and export included."""
    trial_timeout: Duration | None = None
    """The wall clock of one trial."""
    seed: Count = 0
    sampler: SamplerSettings = Field(default_factory=SamplerSettings)
    """tpe, random, grid or qmc, or {name: ..., OPTION: VALUE}."""
    pruner: PrunerSettings = Field(default_factory=PrunerSettings)
    """median, asha, hyperband or none, or {name: ..., OPTION: VALUE}."""
    workers: Positive | Literal["auto"] = "auto"
    """Trials at a time on this machine."""
    start_with: tuple[dict[str, Any], ...] = ()
    """Configurations to try first, by parameter name. What one leaves out is sampled."""
    warm_start_from: Annotated[WarmStart | None, BeforeValidator(_name_or_storage)] = None
    """An earlier study, by name, output folder or URL, whose best configurations are tried first."""
    constraints: Constraints = Field(default_factory=dict)
    """Limits that rule a trial out, on parameters, latency or a metric: {parameters: {max: 50000}}."""
    confirm: Annotated[
        Confirm | None, BeforeValidator(_count_of_trials, json_schema_input_type=Confirm | int | bool | None)
    ] = None
    """Rerun the best few trials over new seeds before naming the winner: a count, or {trials, seeds}."""
    heartbeat_timeout: Annotated[Duration, Field(ge=1)] = 45
    """How long this command may stay silent before other workers take over its trials."""
    max_consecutive_failures: Positive = 5
    """This many failed trials in a row stop the search."""

    @field_validator("workers", mode="before")
    @classmethod
    def _explain_workers(cls, given: Any) -> Any:
        if given != "auto" and not (type(given) is int and given >= 1):
            raise ValueError(f'expected a whole number of at least 1, or "auto", got {given!r}.')
        return given

    @property
    def budget(self) -> int | None:
        """The number of trials to run, or None when only the time or the grid's size limits it."""
        if self.trials is None and self.timeout is None and self.sampler.name != "grid":
            return DEFAULT_TRIALS
        return self.trials
