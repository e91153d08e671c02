"""What a search aims at: metrics and a model's costs, and limits on them."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from hpsearch.base.errors import SettingError
from hpsearch.base.objective import (
    COSTS,
    KNOWN_METRICS,
    LOSS,
    Direction,
    Objective,
    canonical_name,
    direction_of,
)
from hpsearch.config.code import CodeName
from hpsearch.config.rules import inside, wrong
from hpsearch.config.section import OneOrMany, Section

AUTOMATIC = "auto"
"""Stands for the default objective until the trainable has chosen it."""
OWN_METRICS = "own_metrics"
"""The validation context in which the user's code names the metrics, which then stay as written."""


class _Named(Section):
    name: str
    direction: Direction
    function: CodeName | None = None
    """file.py:name of a function(labels, predictions, weights) that computes it for a model. It is run."""


def _measurable(given: Any) -> str:
    return str(given).lower() if str(given).lower() in COSTS else canonical_name(given, also=COSTS)


def _objective(given: Any, info: ValidationInfo) -> str:
    if isinstance(given, Objective):
        return given
    if isinstance(given, dict):
        named = _Named.model_validate(given)
        if named.function and info.context == OWN_METRICS:
            raise SettingError(("function",), "your code reports its own metrics, so this would be ignored.")
        if named.function and named.name in (
            *KNOWN_METRICS,
            *COSTS,
            LOSS,
            "epoch",
            "training_loss",
            AUTOMATIC,
        ):
            raise SettingError(("name",), f'"{named.name}" is taken. Give your metric another name.')
        return Objective.of(named.name, named.direction, named.function)
    if info.context != OWN_METRICS:
        return _measurable(given)
    try:
        return Objective.of(str(given), direction_of(_measurable(given)))
    except ValueError:
        raise wrong(
            f"say which way is better: {{name: {given}, direction: minimize}}, or maximize."
        ) from None


def _metrics_first(names: tuple[str, ...]) -> tuple[str, ...]:
    costs = [name for name in names if name in COSTS and not isinstance(name, Objective)]
    if not (metrics := [name for name in dict.fromkeys(names) if name not in costs]):
        raise ValueError(f"name a metric, beside any of {' and '.join(COSTS)}.")
    return (*metrics, *(name for name in COSTS if name in costs))


_NAME = {"type": "string", "examples": [*KNOWN_METRICS, *COSTS]}
_ONE = [_NAME, _Named.model_json_schema()]
Objectives = Annotated[
    tuple[Annotated[str, PlainValidator(_objective)], ...],
    OneOrMany,
    AfterValidator(_metrics_first),
    WithJsonSchema({"anyOf": [*_ONE, {"type": "array", "items": {"anyOf": _ONE}}]}),
]


class Limit(Section):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min or max, such as {max: 50000}.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:g}) is above max ({self.max:g}).")
        return self


def _by_canonical_name(given: Any, info: ValidationInfo) -> Any:
    if not isinstance(given, dict) or info.context == OWN_METRICS:
        return given
    named = {}
    for name, limit in given.items():
        with inside(name):
            try:
                named[_measurable(name)] = limit
            except ValueError as error:
                raise wrong(str(error)) from None
    return named


Constraints = Annotated[dict[str, Limit], BeforeValidator(_by_canonical_name)]


def violation(constraints: Mapping[str, Limit], measured: Mapping[str, float]) -> str | None:
    """Why these measurements break the constraints, if they do. What is not measured yet passes."""
    for name, limit in constraints.items():
        value = measured.get(name)
        if value is not None and limit.max is not None and value > limit.max:
            return f"{name} is {value:.8g}, above the limit of {limit.max:.8g}."
        if value is not None and limit.min is not None and value < limit.min:
            return f"{name} is {value:.8g}, below the limit of {limit.min:.8g}."
    return None
