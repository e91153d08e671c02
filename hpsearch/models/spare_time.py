"""Which of an ensemble's members get more seeds, in what is left of a timeout after retraining."""

from collections.abc import Sequence
from typing import NamedTuple

MOST_SEEDS = 4


class Member(NamedTuple):
    share: float
    seeds: int
    """How many networks it has so far."""
    to_train: float
    to_export: float
    """Both in seconds, for one more."""


def worth_another_seed(members: Sequence[Member], seconds: float, workers: int) -> list[int]:
    """The places of those to train once more, as many as can be trained and exported within `seconds`.

    Averaging k + 1 seeds in place of k removes 1 / (k (k + 1)) of a member's variance.
    """

    def gain(place: int) -> float:
        share, seeds, to_train, to_export = members[place]
        return share**2 / (seeds * (seeds + 1)) / (to_train / workers + to_export)

    chosen: list[int] = []
    busy = [0.0] * workers
    for place in sorted(range(len(members)), key=gain, reverse=True):
        member = members[place]
        after = sorted([busy[0] + member.to_train, *busy[1:]])
        if member.seeds < MOST_SEEDS and after[-1] + member.to_export <= seconds:
            chosen, busy, seconds = [*chosen, place], after, seconds - member.to_export
    return chosen
