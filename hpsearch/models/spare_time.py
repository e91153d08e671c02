"""Spends what is left of a timeout after retraining on more seeds of an ensemble's members."""

import time
from collections.abc import Sequence
from typing import NamedTuple

MOST_SEEDS = 4
_GAUGE_STEPS, _GAUGE_SECONDS = 2_000_000, 0.14
"""The second is the most that the first take on a machine where the estimates of an export's time hold."""


class Member(NamedTuple):
    share: float
    seeds: int
    """How many networks it has so far."""
    seconds: float
    """To train one more."""


def slowness() -> float:
    """At least 1. An export is mostly Python, so on a slow or busy machine it takes this much longer."""
    started = time.perf_counter()
    sum(step * step for step in range(_GAUGE_STEPS))
    return max(1, (time.perf_counter() - started) / _GAUGE_SECONDS)


def worth_another_seed(
    members: Sequence[Member], seconds: float, workers: int, to_export: float
) -> list[int]:
    """The places of those to train once more, as many as can be trained and exported within `seconds`.

    Averaging k + 1 seeds in place of k removes 1 / (k (k + 1)) of a member's variance.
    """

    def gain(place: int) -> float:
        share, seeds, own = members[place]
        return share**2 / (seeds * (seeds + 1)) / (own / workers + to_export)

    chosen: list[int] = []
    busy = [0.0] * workers
    for place in sorted(range(len(members)), key=gain, reverse=True):
        after = sorted([busy[0] + members[place].seconds, *busy[1:]])
        if members[place].seeds < MOST_SEEDS and after[-1] + to_export * (len(chosen) + 1) <= seconds:
            chosen, busy = [*chosen, place], after
    return chosen
