"""The trials' results as the Gaussian process learns them: one score each, on a scale that it can follow."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import NormalDist, median_high

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.base.trial import Outcome
from hpsearch.config.search_space import SearchSpace
from hpsearch.search.samplers.final_costs import final_costs
from hpsearch.storage.observation import Observation

MOST_SCORED = 96
"""Half of them the latest, and half the best of the others. A fit takes time in the cube of this."""


@dataclass(frozen=True)
class Scores:
    trials: list[Observation]
    values: Array
    earliness: Array
    """From 0 for the result of a whole training to 1 for that of the briefest."""


def scores_of(ended: list[Observation], space: SearchSpace, weights: Array, are_screened: bool) -> Scores:
    """With a weight for each objective."""
    if len(ended) > MOST_SCORED:
        half = MOST_SCORED // 2
        older = final_costs(ended, space, len(weights))[:-half, 0]
        ended = [ended[row] for row in sorted(np.argsort(older, kind="stable")[:half])] + ended[-half:]
    earliness = np.zeros(len(ended))
    stopped = [each.last_epoch for each in ended if each.outcome == Outcome.PRUNED and each.curve]
    lengths = [each.last_epoch for each in ended if each.is_complete]
    if (
        are_screened
        and stopped
        and lengths
        and (last := median_high(lengths)) > (first := max(min(stopped), 1))
    ):
        # Those that went on count as they stood then too, which shows where a quick start misleads.
        ended = ended + [early for each in ended if (early := _as_stopped(each, first))]
        steps = [last if each.outcome != Outcome.PRUNED else each.last_epoch for each in ended]
        earliness = np.log(last / np.clip(steps, first, last)) / math.log(last / first)
    evened = [_evened(each) for each in final_costs(ended, space, len(weights)).T]
    # ParEGO (Knowles, 2006): each draw weighs the objectives anew, to aim at another part of the front.
    weighted = weights * np.transpose(evened)
    return Scores(ended, weighted.max(axis=1) + 0.05 * weighted.sum(axis=1), earliness)


def doubled_ranks(values: Array) -> Array:
    """From 1 for the lowest. Ties share their places, which twice the rank keeps whole."""
    order = np.sort(values)
    ranks: Array = np.searchsorted(order, values) + np.searchsorted(order, values, "right")
    return ranks


def _as_stopped(trial: Observation, step: int) -> Observation | None:
    if trial.last_epoch <= step or len(trial.costs) != 1:
        return None
    curve = {each: cost for each, cost in trial.curve.items() if each <= step and math.isfinite(cost)}
    if not curve:
        return None
    return replace(trial, outcome=Outcome.PRUNED, costs=[min(curve.values())], curve=curve, expense=None)


def _evened(costs: Array) -> Array:
    """Half the rank, which tells close results apart, and half the value, with the worst drawn in."""
    if not len(finite := np.sort(costs[np.isfinite(costs)])):
        return np.zeros(len(costs))
    usual = finite[len(finite) // 2] - finite[0] or finite[-1] - finite[0] or 1
    drawn_in = np.log1p((np.minimum(costs, finite[-1]) - finite[0]) / usual)
    drawn_in = np.where(np.isfinite(costs), drawn_in, drawn_in.max() + 0.5)
    ranks = _normal_scores(len(costs))[doubled_ranks(drawn_in)]
    evened: Array = drawn_in / (drawn_in.std() or 1) + ranks - ranks.min()
    return evened


@lru_cache(2 * MOST_SCORED)
def _normal_scores(count: int) -> Array:
    """By doubled rank."""
    return np.array([math.nan, *(NormalDist().inv_cdf(each / (2 * count)) for each in range(1, 2 * count))])
