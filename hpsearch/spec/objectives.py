"""What a search aims at besides its metric: a model's costs, and limits on them."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema, model_validator

from hpsearch.metrics import COSTS, METRICS, canonical_name
from hpsearch.spec.rules import inside, wrong
from hpsearch.spec.section import OneOrMany, Section

AUTOMATIC = "auto"
"""Stands for the task's default metric until the data is read."""


def _measurable(given: Any) -> str:
    return str(given).lower() if str(given).lower() in COSTS else canonical_name(given, also=COSTS)


def _metric_first(names: tuple[str, ...]) -> tuple[str, ...]:
    metrics = [name for name in dict.fromkeys(names) if name not in COSTS]
    if len(metrics) != 1:
        raise ValueError(
            f"name exactly one metric, and beside it only {' or '.join(COSTS)}. "
            "Other metrics can be recorded under training.metrics."
        )
    return (*metrics, *(name for name in COSTS if name in names))


_NAME = {"type": "string", "examples": [*METRICS, *COSTS]}
Objectives = Annotated[
    tuple[Annotated[str, BeforeValidator(_measurable)], ...],
    OneOrMany,
    AfterValidator(_metric_first),
    WithJsonSchema({"anyOf": [_NAME, {"type": "array", "items": _NAME}]}),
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


def _by_canonical_name(given: Any) -> Any:
    if not isinstance(given, dict):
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
