"""Which of an ensemble's members get more seeds, in what is left of a timeout after retraining."""

from collections.abc import Sequence
from typing import NamedTuple

from hpsearch.models.settings.model import ModelSettings

PLANNED_SEEDS, MOST_SEEDS = 3, 4
_SHARE_FOR_SEEDS, _SECONDS_WITHOUT = 0.3, 60
"""Late trials gain little and fit the validation rows' luck, while every seed takes variance out."""


class Member(NamedTuple):
    share: float
    seeds: int
    """How many networks it has so far."""
    to_train: float
    to_export: float
    """Both in seconds, for one more."""


def may_add_seeds(settings: ModelSettings) -> bool:
    """Only to an average, and where the clock is what ends the search."""
    study, export = settings.study, settings.export
    return bool(study.timeout and study.trials is None and export.ensemble > 1 and export.retrain_on == "all")


def seconds_for_seeds(settings: ModelSettings) -> float:
    """The most that the search gives up for them."""
    timeout = settings.study.timeout or 0
    return _SHARE_FOR_SEEDS * max(0, timeout - _SECONDS_WITHOUT) * may_add_seeds(settings)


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
