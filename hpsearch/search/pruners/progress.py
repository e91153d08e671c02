"""Learning curves by the share of their schedule, which makes short and long trials comparable."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

from hpsearch.config.search_space import SearchSpace
from hpsearch.storage.observation import Observation


def share_of(epoch: int, length: int | None) -> float:
    """Code that counts its steps from 0 has trained for one by then, which is less than at its step 1."""
    return max(epoch, 0.5) / (length or 1)


def length_of(trial: Observation, space: SearchSpace, epochs: int = 1) -> int | None:
    return space.epochs_of(trial.params, epochs) or trial.epochs


@dataclass(frozen=True)
class Progress:
    """Where the lengths of trials are unknown, they all count as 1, and a share is an epoch."""

    shares: list[float]
    lowest: list[float]
    """The best cost up to each share."""

    @classmethod
    def of(cls, trial: Observation, space: SearchSpace, epochs: int = 1) -> Self:
        length = length_of(trial, space, epochs)
        points = sorted(point for point in trial.curve.items() if math.isfinite(point[1]))
        return cls(
            [share_of(epoch, length) for epoch, _ in points],
            list(accumulate((cost for _, cost in points), min)),
        )

    def at(self, share: float) -> float:
        """Before its first report, a trial counts as it was then."""
        return self.lowest[max(0, bisect_right(self.shares, share) - 1)]
