"""What the trials say: whether more of them would help, and which settings mattered."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hpsearch.listener import TrialRecord
from hpsearch.metrics import Array, as_cost, direction_of
from hpsearch.spec.dimensions import Dimension, Range
from hpsearch.trial import Outcome

FEWEST_TRIALS = 10
WORTHWHILE_GAIN = 0.01
_MOST_GROUPS = 5
_NORMAL_95 = 1.645


def completed(trials: Sequence[TrialRecord], objective: str) -> list[TrialRecord]:
    """Best first."""
    done = [
        trial for trial in trials if trial.outcome and trial.outcome.is_complete and trial.value is not None
    ]
    return sorted(done, key=lambda trial: as_cost(objective, trial.value or 0))


@dataclass(frozen=True)
class Progress:
    verdict: Literal["too_few", "exhausted", "improving", "slowing", "flat"]
    trials: int = 0
    """How many of the last trials the gain is over."""
    before: float | None = None
    """The best value before those, if any had completed."""
    gain: float = 0.0
    """The share of the error that they removed. For a score, the error is its distance from 1."""


def assess_progress(trials: Sequence[TrialRecord], objective: str, size: float = math.inf) -> Progress:
    """`size` is how many configurations the space has."""
    if len({tuple(sorted(trial.params.items())) for trial in trials}) >= size:
        return Progress("exhausted")
    if len(trials) < FEWEST_TRIALS or not completed(trials, objective):
        return Progress("too_few")
    best = completed(trials, objective)[0].value or 0

    def over_last(count: int) -> tuple[int, float | None, float]:
        if not (earlier := completed(trials[:-count], objective)):
            return count, None, 1.0
        before = earlier[0].value or 0
        error = abs(before if direction_of(objective) == "minimize" else 1 - before)
        return count, before, abs(before - best) / error if error else 0.0

    third, half = over_last(len(trials) // 3), over_last(len(trials) // 2)
    if third[2] >= WORTHWHILE_GAIN:
        return Progress("improving", *third)
    return Progress("slowing" if half[2] >= WORTHWHILE_GAIN else "flat", *half)


@dataclass(frozen=True)
class Effect:
    name: str
    share: float
    """Of the variation in the trials' ranks, what this setting explains alone, beyond chance."""
    is_clear: bool
    """Whether chance would give so much less than one time in twenty."""


def effects(
    trials: Sequence[TrialRecord], objective: str, dimensions: Mapping[str, Dimension]
) -> list[Effect]:
    """A Kruskal-Wallis test for each setting, largest effect first.

    Ranks let pruned and diverged trials count, which is most of what a search learns about bad settings,
    and keep one wild value from deciding everything.
    """
    ranked = [
        (trial, math.inf if trial.value is None else as_cost(objective, trial.value))
        for trial in trials
        if trial.outcome == Outcome.DIVERGED or (trial.value is not None and math.isfinite(trial.value))
    ]
    if len(ranked) < FEWEST_TRIALS:
        return []
    found = []
    for name, dimension in dimensions.items():
        active = [(trial.params[name], cost) for trial, cost in ranked if name in trial.params]
        if effect := _effect(name, dimension, active, len(active) / len(ranked)):
            found.append(effect)
    return sorted(found, key=lambda effect: (not effect.is_clear, -effect.share))


def _effect(
    name: str, dimension: Dimension, active: Sequence[tuple[object, float]], weight: float
) -> Effect | None:
    if len(active) < FEWEST_TRIALS / 2:
        return None
    values, costs = zip(*active, strict=True)
    groups, ranks = _groups(values, dimension), _ranks(np.array(costs))
    sizes, count = np.bincount(groups), len(groups)
    freedom = len(sizes) - 1
    if not 0 < freedom < count - 1 or not ranks.var():
        return None
    means = np.bincount(groups, ranks) / sizes
    statistic = float(sizes @ np.square(means - ranks.mean()) / ranks.var(ddof=1))
    # Wilson and Hilferty's approximation of the chi-squared quantile saves importing SciPy.
    threshold = freedom * (1 - 2 / (9 * freedom) + _NORMAL_95 * math.sqrt(2 / (9 * freedom))) ** 3
    share = max(0.0, (statistic - freedom) / (count - 1 - freedom))
    return Effect(name, weight * share, statistic > threshold)


def _groups(values: Sequence[object], dimension: Dimension) -> Array:
    """Choices, and a few distinct numbers, are groups already. Other numbers go into bands of equal size."""
    count = int(np.clip(len(values) // 8, 2, _MOST_GROUPS))
    keys: Array = np.array([str(value) for value in values])
    if isinstance(dimension, Range) and len(set(values)) > max(count, 4):
        numbers = np.array(values, float)
        keys = np.searchsorted(np.quantile(numbers, np.arange(1, count) / count), numbers)
    return np.unique(keys, return_inverse=True)[1]


def _ranks(costs: Array) -> Array:
    ordered = np.sort(costs)
    return np.asarray((ordered.searchsorted(costs, "left") + ordered.searchsorted(costs, "right")) / 2)
