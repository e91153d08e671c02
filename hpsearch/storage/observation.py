"""A trial as samplers and pruners see it. They work in memory, and know nothing of the database."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from hpsearch.base.trial import Outcome, Params
from hpsearch.config.dimensions import Dimension


@dataclass(frozen=True)
class Observation:
    """Its values are costs: lower is better, whatever the objective's direction."""

    number: int
    origin: int
    """The number of the first trial that trained these weights: retried and resumed trials keep it."""
    params: Params
    """In the terms of today's space."""
    outcome: Outcome | None = None
    """None while it runs."""
    costs: Sequence[float] = ()
    """By objective, if it completed or the pruner stopped it."""
    curve: Mapping[int, float] = field(default_factory=dict)
    resumed_from: int | None = None
    """The paused trial whose place it took."""
    dimensions: Mapping[str, Dimension] = field(default_factory=dict)
    """In a define-by-run space, where each of `params` was drawn from."""
    is_inside: bool = True
    """Whether today's space has its values."""
    is_exact: bool = True
    """Whether `params` give the very same configuration today."""
    is_outdated: bool = False
    """Whether it ran before an edit. Then it is not exact."""
    version: Hashable = None
    """Equal for trials that ran the same code with the same fixed values."""
    rerun_of: int | None = None
    """The outdated trial that it runs again, outside the budget."""
    epochs: int | None = None
    """The most that it may run, where the settings say so and the space does not."""
    expense: float | None = None
    """What it has cost up to its last step, in the unit of `study.cost`."""

    @property
    def is_complete(self) -> bool:
        return self.outcome is not None and self.outcome.is_complete

    @property
    def is_outside_budget(self) -> bool:
        return self.resumed_from is not None or self.rerun_of is not None

    @property
    def last_epoch(self) -> int:
        return max(self.curve, default=0)

    @property
    def last_cost(self) -> float:
        cost = self.curve.get(self.last_epoch, math.inf)
        return cost if math.isfinite(cost) else math.inf
