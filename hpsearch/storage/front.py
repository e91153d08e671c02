"""The Pareto front of a study with several objectives."""

import math
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

import numpy as np

from hpsearch.base.listener import TrialRecord
from hpsearch.base.objective import Array, as_cost

T = TypeVar("T")


def pareto_front(trials: Iterable[TrialRecord], objectives: Sequence[str]) -> list[TrialRecord]:
    """The complete trials that no other matches on every objective, from the best by the first down."""

    def costs(trial: TrialRecord) -> list[float]:
        values = {**trial.metrics, objectives[0]: trial.value or 0}
        return [as_cost(name, values[name]) if name in values else math.inf for name in objectives]

    front = Front[TrialRecord](len(objectives))
    for trial in sorted((each for each in trials if each.can_win), key=costs):
        front.add(trial, costs(trial))
    return front.members


class Front(Generic[T]):
    def __init__(self, objectives: int) -> None:
        self.members: list[T] = []
        self._costs = np.empty((0, objectives))

    def add(self, member: T, costs: Sequence[float]) -> bool:
        """False, and nothing changes, if a member is as good on every objective."""
        if (self._costs <= costs).all(axis=1).any():
            return False
        stays = np.flatnonzero((self._costs < costs).any(axis=1))
        self.members = [*(self.members[index] for index in stays), member]
        self._costs = np.vstack([self._costs[stays], costs])
        return True


def best_first(costs: Sequence[Sequence[float]]) -> list[int]:
    """The indices in NSGA-II's order: by successive fronts, and within one from the least crowded."""
    points = np.array(costs)
    no_dearer = np.asarray((points[:, None] <= points[None]).all(axis=2))
    dominates, left, order = no_dearer & ~no_dearer.T, np.arange(len(points)), list[int]()
    while len(left):
        is_dominated = dominates[left][:, left].sum(axis=0) > 0
        front, left = left[~is_dominated], left[is_dominated]
        order += (
            front[np.argsort(-_room(points[front]), kind="stable")] if len(front) > 2 else front
        ).tolist()
    return order


def _room(points: Array) -> Array:
    """The crowding distance: the gaps between each point's neighbours, summed over the objectives."""
    room = np.zeros(len(points))
    for column in points.clip(-1e300, 1e300).T:
        order = np.argsort(column, kind="stable")
        if span := np.ptp(column):
            room[order[1:-1]] += (column[order[2:]] - column[order[:-2]]) / span
            room[order[[0, -1]]] = math.inf
    return room
