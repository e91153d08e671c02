"""The Pareto front of a study with several objectives."""

import math
from collections.abc import Iterable, Sequence

from hpsearch.listener import TrialRecord
from hpsearch.metrics import as_cost


def pareto_front(trials: Iterable[TrialRecord], objectives: Sequence[str]) -> list[TrialRecord]:
    """The complete trials that no other matches on every objective, from the best by the metric down."""

    def costs(trial: TrialRecord) -> list[float]:
        others = (trial.metrics.get(name, math.inf) for name in objectives[1:])
        return [as_cost(objectives[0], trial.value or 0), *others]

    front: list[TrialRecord] = []
    for trial in sorted((each for each in trials if each.outcome and each.outcome.is_complete), key=costs):
        if not any(is_no_dearer(costs(kept), costs(trial)) for kept in front):
            front.append(trial)
    return front


def is_no_dearer(costs: Sequence[float], other: Sequence[float]) -> bool:
    return all(first <= second for first, second in zip(costs, other, strict=True))
