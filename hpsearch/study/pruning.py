"""Median, ASHA and Hyperband pruning, decided from sorted lists in memory.

Optuna's pruners read every trial at every epoch. These give the same answers, which a test holds them to, at
a cost that does not grow with the study. All values here are costs: lower is better.
"""

import math
import zlib
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Mapping

from hpsearch.spec.study import PrunerSettings

Curve = Mapping[int, float]


class Pruner:
    """Never prunes. `origin` is the number of a trial's first attempt."""

    def learn(self, origin: int, curve: Curve, complete: bool) -> None:
        """Take in a finished trial, from any worker."""

    def should_prune(self, origin: int, epoch: int, cost: float, best_cost: float) -> bool:
        return False

    def could_prune(self, origin: int, epoch: int, best_cost: float) -> bool:
        """Whether a later epoch could be the last of a trial that has been this good."""
        return False


class Median(Pruner):
    def __init__(self, settings: PrunerSettings) -> None:
        self._settings = settings
        self._completed = 0
        self._at_epoch: defaultdict[int, list[float]] = defaultdict(list)

    def learn(self, origin: int, curve: Curve, complete: bool) -> None:
        if complete:
            self._completed += 1
            for epoch, cost in curve.items():
                if math.isfinite(cost):
                    insort(self._at_epoch[epoch], cost)

    def should_prune(self, origin: int, epoch: int, cost: float, best_cost: float) -> bool:
        settings, others = self._settings, self._at_epoch[epoch]
        too_soon = self._completed < settings.n_startup_trials or epoch < settings.n_warmup_steps
        if too_soon or len(others) < settings.n_min_trials:
            return False
        position = (len(others) - 1) * settings.percentile / 100
        below, above = others[math.floor(position)], others[math.ceil(position)]
        return best_cost > below + (above - below) * (position % 1)

    def could_prune(self, origin: int, epoch: int, best_cost: float) -> bool:
        return self.should_prune(origin, epoch, best_cost, best_cost)


class SuccessiveHalving(Pruner):
    def __init__(self, first_rung: int, factor: int) -> None:
        self._factor = factor
        self._rungs: dict[int, list[float]] = {first_rung * factor**rung: [] for rung in range(32)}
        self._entered: set[tuple[int, int]] = set()

    def learn(self, origin: int, curve: Curve, complete: bool) -> None:
        for epoch in self._rungs.keys() & curve.keys():
            self._enter(origin, epoch, curve[epoch])

    def should_prune(self, origin: int, epoch: int, cost: float, best_cost: float) -> bool:
        if epoch not in self._rungs:
            return False
        self._enter(origin, epoch, cost)
        rivals = self._rungs[epoch]
        return bisect_left(rivals, cost) >= max(len(rivals) // self._factor, 1)

    def could_prune(self, origin: int, epoch: int, best_cost: float) -> bool:
        return epoch in self._rungs

    def _enter(self, origin: int, epoch: int, cost: float) -> None:
        if (origin, epoch) not in self._entered and math.isfinite(cost):
            self._entered.add((origin, epoch))
            insort(self._rungs[epoch], cost)


class Hyperband(Pruner):
    def __init__(self, settings: PrunerSettings, epochs: int, seed: int) -> None:
        first, factor = settings.min_resource, settings.reduction_factor
        starts = [first]
        while starts[-1] * factor <= (settings.max_resource or epochs):
            starts.append(starts[-1] * factor)
        self._brackets = [SuccessiveHalving(start, factor) for start in starts]
        self._shares = [math.ceil(len(starts) * factor**s / (s + 1)) for s in reversed(range(len(starts)))]
        self._seed = seed

    def learn(self, origin: int, curve: Curve, complete: bool) -> None:
        self._bracket(origin).learn(origin, curve, complete)

    def should_prune(self, origin: int, epoch: int, cost: float, best_cost: float) -> bool:
        return self._bracket(origin).should_prune(origin, epoch, cost, best_cost)

    def could_prune(self, origin: int, epoch: int, best_cost: float) -> bool:
        return self._bracket(origin).could_prune(origin, epoch, best_cost)

    def _bracket(self, origin: int) -> Pruner:
        # Optuna hashes the study's name here, so that renaming a study changes its results.
        ticket = zlib.crc32(f"{self._seed}_{origin}".encode()) % sum(self._shares)
        for bracket, share in zip(self._brackets, self._shares, strict=True):
            if (ticket := ticket - share) < 0:
                return bracket
        raise AssertionError


def make_pruner(settings: PrunerSettings, epochs: int, seed: int) -> Pruner:
    match settings.name:
        case "median":
            return Median(settings)
        case "asha":
            return SuccessiveHalving(settings.min_resource, settings.reduction_factor)
        case "hyperband":
            return Hyperband(settings, epochs, seed)
        case "none":
            return Pruner()
