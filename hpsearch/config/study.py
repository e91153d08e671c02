"""The `study` section."""

import pkgutil
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from hpsearch.base.errors import SettingError, did_you_mean
from hpsearch.config.expressions import Expression
from hpsearch.config.objectives import Constraints
from hpsearch.config.section import Duration, Location, OneOrMany, Section, Whole, switch

DEFAULT_TRIALS = 50
SECONDS, STEPS = "seconds", "steps"

Count = Annotated[Whole, Field(ge=0)]
Positive = Annotated[Whole, Field(ge=1)]


class Method(Section):
    """A sampler's or pruner's name. Each that has options adds them in a subclass, its `Options`."""

    name: str


@dataclass(eq=False)
class Methods:
    """The classes of one kind by name, and the annotation of the setting that picks one.

    As with entry points, a class is given by its path and loaded when a space file names it.
    """

    kind: str
    paths: dict[str, str]

    def method(self, name: str) -> Any:
        return pkgutil.resolve_name(self.paths[name])

    def parse(self, given: Any) -> Method:
        if isinstance(given, Method):
            return given
        is_name = not isinstance(given, dict)
        written = {"name": given or "auto"} if is_name else given
        if "name" not in written:
            raise SettingError(
                (),
                f"say which {self.kind} these options are for, as in {{name: {list(self.paths)[1]}, ...}}.",
            )
        if (name := str(written["name"]).lower()) not in self.paths:
            problem = f'"{written["name"]}" is not a {self.kind}. {did_you_mean(written["name"], self.paths)}'
            raise SettingError(() if is_name else ("name",), problem)
        options: type[Method] = self.method(name).Options
        known = [key for key in options.model_fields if key != "name"]
        for key in written:
            if key not in options.model_fields:
                hint = did_you_mean(key, known, otherwise="Its options are") if known else "It has none."
                raise SettingError((str(key),), f"{name} has no such option. {hint}")
        return options.model_validate(written | {"name": name})

    def __get_pydantic_core_schema__(self, *_: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self.parse)

    def __get_pydantic_json_schema__(self, _: CoreSchema, handler: Any) -> JsonSchemaValue:
        forms: list[JsonSchemaValue] = [{"type": "string"}]
        for name in self.paths:
            options = self.method(name).Options.__pydantic_core_schema__
            described = handler.resolve_ref_schema(handler.generate_json_schema.generate_inner(options))
            properties = described["properties"] | {"name": {"const": name}}
            forms.append({"type": "object", "properties": properties, "additionalProperties": False})
        return {"anyOf": forms}


SAMPLERS = Methods(
    "sampler",
    {
        "auto": "hpsearch.search.samplers.auto:Auto",
        "tpe": "hpsearch.search.samplers.tpe:Tpe",
        "gp": "hpsearch.search.samplers.gp:Gp",
        "random": "hpsearch.search.samplers.base:Sampler",
        "grid": "hpsearch.search.samplers.grid:Grid",
        "qmc": "hpsearch.search.samplers.qmc:Qmc",
        "cmaes": "hpsearch.search.samplers.cmaes:Cmaes",
        "nsga2": "hpsearch.search.samplers.nsga2:Nsga2",
    },
)
PRUNERS = Methods(
    "pruner",
    {
        "auto": "hpsearch.search.pruners.auto:Auto",
        "median": "hpsearch.search.pruners.median:Median",
        "asha": "hpsearch.search.pruners.asha:Asha",
        "hyperband": "hpsearch.search.pruners.hyperband:Hyperband",
        "pbt": "hpsearch.search.pruners.pbt:Pbt",
        "none": "hpsearch.search.pruners.base:NoPruning",
    },
)


class EarlierStudy(Section):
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


_Earlier = Annotated[
    EarlierStudy, BeforeValidator(_name_or_storage, json_schema_input_type=EarlierStudy | str)
]


def _studies(given: Any) -> Any:
    return () if given is None else given if isinstance(given, list | tuple) else [given]


class Cost(Section):
    name: Annotated[str, Field(min_length=1)]
    """seconds, steps, or a metric that each trial reports."""
    budget: Duration | None = None
    """The search ends when its trials have cost so much, over all workers and restarts."""

    @property
    def metric(self) -> str | None:
        return None if self.name in (SECONDS, STEPS) else self.name

    @model_validator(mode="before")
    @classmethod
    def _read_unit(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(name := given.get("name"), str):
            return given
        name = name.lower() if name.lower() in (SECONDS, STEPS) else name
        if name != SECONDS and isinstance(budget := given.get("budget"), str):
            try:
                given = given | {"budget": float(budget)}
            except ValueError:
                raise SettingError(
                    ("budget",), f'expected a number of {name}, such as 5e6, got "{budget}".'
                ) from None
        return given | {"name": name}


def _named(given: Any) -> Any:
    if isinstance(given, int | float):
        raise ValueError(f"say what is counted, as in {{name: seconds, budget: {given}}}.")
    return {"name": given} if isinstance(given, str) else given


class Confirm(Section):
    trials: Annotated[Whole, Field(ge=2)] = 3
    """How many of the best trials to run again."""
    seeds: Positive = 3
    """How many new seeds each gets."""


Rule = Annotated[str, AfterValidator(lambda text: Expression(text).text)]


class StudySettings(Section):
    name: Annotated[str, Field(min_length=1, max_length=255)] = "study"
    """Default: the space file's stem."""
    storage: Location | None = Field(default=None, repr=False)
    """A database URL, or the path of a SQLite file. Default: HPSEARCH_STORAGE, or else <output>/study.db."""
    trials: Positive | None = None
    """The total over all workers and restarts. Default: 50, unless a grid or another key limits them."""
    timeout: Duration | None = None
    """The wall clock of one run, retraining and export included."""
    cost: Annotated[Cost | None, BeforeValidator(_named, json_schema_input_type=Cost | str | None)] = None
    """What a trial costs: seconds, steps or a metric, or {name, budget}. It is spent for the most gain."""
    trial_timeout: Duration | None = None
    """The wall clock of one trial."""
    grace: Duration = 30
    """How long a program that is told to stop may take to save its work, before it is killed."""
    keep: Positive | None = None
    """Keep only the folders of this many of the best trials of a function or a command. Default: all."""
    patience: Positive | None = None
    """No new trial starts after this many results in a row with no gain."""
    seed: Count = 0
    sampler: Annotated[Method, SAMPLERS] = Field(default_factory=lambda: SAMPLERS.parse("auto"))
    """auto, tpe, gp, cmaes, nsga2, random, grid or qmc, or {name: ..., OPTION: VALUE}."""
    pruner: Annotated[Method, PRUNERS] = Field(default_factory=lambda: PRUNERS.parse("auto"))
    """auto, median, asha, hyperband, pbt or none, or {name: ..., OPTION: VALUE}."""
    workers: Positive | Literal["auto"] = "auto"
    """Trials at a time on this machine."""
    require: Annotated[tuple[Rule, ...], OneOrMany] = ()
    """Rules between parameters, such as "width % heads == 0". What breaks one never becomes a trial."""
    start_with: tuple[dict[str, Any], ...] = ()
    """Configurations to try first, by parameter name. What one leaves out is sampled."""
    warm_start_from: Annotated[
        tuple[_Earlier, ...],
        BeforeValidator(_studies, json_schema_input_type=_Earlier | list[_Earlier] | None),
    ] = ()
    """Earlier studies, by name, output folder or URL. Their best configurations are tried first."""
    constraints: Constraints = Field(default_factory=dict)
    """Limits that rule a trial out, on parameters, latency or a metric: {parameters: {max: 50000}}."""
    confirm: Annotated[Confirm | None, switch(Confirm, "trials", int)] = None
    """Rerun the best few trials over new seeds before naming the winner: a count, or {trials, seeds}."""
    heartbeat_timeout: Annotated[Duration, Field(ge=1)] = 45
    """How long this process may stay silent before other workers take over its trials."""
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
        """The number of trials to run, or None when only time, cost, patience or a grid limits it."""
        has_other_limit = self.timeout or self.patience or (self.cost and self.cost.budget)
        if not (self.trials or has_other_limit or self.sampler.name == "grid"):
            return getattr(self.pruner, "population", DEFAULT_TRIALS)
        return self.trials
