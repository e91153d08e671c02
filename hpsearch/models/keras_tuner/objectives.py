"""Who computes a metric: hpsearch, from the model's outputs, or the model itself."""

from dataclasses import dataclass, field

from hpsearch.base.objective import Objective
from hpsearch.base.trial import Scalar
from hpsearch.models.settings.model import ModelSettings

RETURNED = Objective.of("value", "minimize")
"""The objective of a space file that names none, when `fit` returns a number."""


def own_metrics(settings: ModelSettings) -> list[str]:
    """Those written as {name, direction}, which the model logs or its `fit` returns."""
    return [name for name in settings.objectives if isinstance(name, Objective)]


def scored_metrics(settings: ModelSettings) -> list[str]:
    own = own_metrics(settings)
    return [name for name in settings.recorded_metrics if name not in own]


@dataclass
class Rehearsed:
    """What a model did with a few rows."""

    overrides_fit: bool
    drawn: dict[str, Scalar] = field(default_factory=dict)
    returned: dict[str, float] = field(default_factory=dict)
    unfinished: str | None = None
    """Why its fit did not return."""
