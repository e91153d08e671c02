"""Prunes as hard as the budget calls for.

Where only the number of trials is limited, a trial that is stopped buys nothing, so only hopeless ones are.
Where their expense is limited, it screens: most get a step or so, and the best get the rest.
Trials are compared at the same share of their schedule, so that long and short ones compare fairly.
"""

import math
from bisect import bisect_left, insort
from typing import Annotated, Any

from pydantic import Field

from hpsearch.base.trial import UNSPENT, Decision
from hpsearch.config.study import Method
from hpsearch.search.pruners.base import Pruner, Standing
from hpsearch.search.pruners.ladder import USUAL_AGREEMENT, Ladder, Rung
from hpsearch.search.pruners.progress import Progress, share_of
from hpsearch.storage.observation import Observation

_LEADERS = 5
_HOPELESS_FROM, _HOPELESS_BELOW = 1 / 8, 2 / 3
_SCREENING_FROM = 1 / 64
_PASSING_FIRST, _PASSING_LATER, _PASSING_AT_MOST = 0.18, 0.3, 0.7
_QUOTA = 1.5
"""A sampler that learns makes most new trials rank well. So a rung passes at most this times its share."""
_SCOUTS, _SCOUTING_SHARE = 6, 0.05
"""So many trials only set the bar for the first whole training, within this share of the budget."""
_IMPATIENT_SHARE = 0.12
"""From this share of the budget on, one trial is sure to be on its way to a result."""


class AutoOptions(Method):
    min_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """How much of a usual trial's length every trial gets. Default: 1/8, or 1/64 when screening."""
    percentile: Annotated[float, Field(ge=0, le=100)] | None = None
    """Screen whatever the budget, and let this share of the trials pass each rung. Lower prunes harder."""


class Auto(Pruner):
    Options = AutoOptions
    options: AutoOptions

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._gentle, self._screening = Ladder(1), Ladder(2)
        self._lengths: list[float] = []
        """The shares at which the complete trials ended, sorted. Early stopping leaves them below 1."""
        self._leaders: list[Progress] = []
        self._defaults = self.space.defaults()
        self._survivors: set[int] = set()
        """The running trials that have passed a test."""
        self._unjudged: set[int] = set()
        self._has_curves = False
        """Whether any trial has reported twice. Until then, a first report may be a whole result."""

    def tell(self, trial: Observation) -> None:
        if trial.outcome is None or trial.outcome in UNSPENT:
            return
        self._survivors.discard(trial.origin)
        progress = Progress.of(trial, self.space, self.epochs)
        self._unjudged.discard(trial.origin)
        self._has_curves |= len(trial.curve) > 1
        self._gentle.tell(trial, progress)
        self._screening.tell(trial, progress)
        if trial.is_complete and progress.shares:
            insort(self._lengths, progress.shares[-1])
            self._leaders = sorted([*self._leaders, progress], key=lambda each: each.lowest[-1])[:_LEADERS]

    def decide(self, trial: Standing) -> Decision:
        could_stop, share = self.could_stop(trial), share_of(trial.epoch, trial.epochs)
        gentle, screening = (each.rungs[each.below(share)] for each in (self._gentle, self._screening))
        gentle.enter(trial.origin, trial.best_cost)
        screening.enter(trial.origin, trial.best_cost)
        self._has_curves |= trial.origin in self._unjudged
        self._unjudged.discard(trial.origin)
        if could_stop and not (self._has_curves or trial.epochs):
            self._unjudged.add(trial.origin)
            return Decision.CONTINUE
        if could_stop and (
            not self._passes(trial, screening) if self._screens() else self._is_hopeless(trial, gentle)
        ):
            return Decision.STOP
        screening.passed.add(trial.origin)
        if could_stop:
            self._survivors.add(trial.origin)
        return Decision.CONTINUE

    def could_stop(self, trial: Standing) -> bool:
        if (
            self._defaults
            and trial.requested is not None
            and self._defaults.items() <= trial.requested.items()
        ):
            return False  # The winner is measured against the defaults.
        screens = self._screens()
        ladder = self._screening if screens else self._gentle
        share = ladder.below(share_of(trial.epoch, trial.epochs))
        has_entered = share in ladder.rungs and trial.origin in ladder.rungs[share].entries
        if has_entered and trial.origin not in self._unjudged:
            return False
        if not (lengths := self._lengths or ([1] if trial.epochs else [])):
            return screens
        least = self.options.min_share or (_SCREENING_FROM if screens else _HOPELESS_FROM)
        return bool(lengths[len(lengths) // 2] * least <= share <= lengths[-1] / 2)

    def _screens(self) -> bool:
        """Once no new trial could finish in time, a worker that is freed would only idle."""
        return self.options.percentile is not None or (self.spending.is_scarce and self.spending.has_time())

    def _is_hopeless(self, trial: Standing, rung: Rung) -> bool:
        share = share_of(trial.epoch, trial.epochs)
        is_behind = len(self._leaders) == _LEADERS and all(
            trial.best_cost > each.at(share) for each in self._leaders
        )
        return is_behind and bisect_left(rung.costs, trial.best_cost) >= _HOPELESS_BELOW * len(rung.costs)

    def _passes(self, trial: Standing, rung: Rung) -> bool:
        place, count = rung.place_of(trial.origin), len(rung.costs)
        if self.options.percentile is not None:
            return place < max(1, count * self.options.percentile / 100)
        is_first = trial.origin not in self._survivors
        if not rung.passed:
            if (spent := self.spending.share_spent()) >= _IMPATIENT_SHARE:
                return True
            if is_first and trial.requested is None and count <= _SCOUTS and spent < _SCOUTING_SHARE:
                return False
        # The less a rung has said about what came later, the more it lets through.
        usual = _PASSING_FIRST if is_first else _PASSING_LATER
        room = count * min(_PASSING_AT_MOST, usual * math.exp(2.5 * (USUAL_AGREEMENT - rung.agreement())))
        return place == 0 or (place < room and len(rung.passed) < room * _QUOTA)
