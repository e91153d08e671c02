"""How many results have come since the last gain: a new best, or a new member of the Pareto front."""

from bisect import bisect_right, insort
from datetime import datetime

from hpsearch.base.trial import UNSPENT
from hpsearch.storage.front import Front
from hpsearch.storage.observation import Observation

Place = tuple[datetime, int]
"""When a trial ended, and its number. Every process then counts alike, in whatever order it hears of them."""


class Patience:
    def __init__(self, objectives: int) -> None:
        self._front = Front[Place](objectives)
        self._results: list[Place] = []
        self._last_gain: Place | None = None

    def tell(self, trial: Observation, ended: datetime) -> None:
        place = ended, trial.number
        if trial.outcome not in UNSPENT and trial.resumed_from is None:
            insort(self._results, place)
        if trial.is_complete and self._front.add(place, trial.costs):
            self._last_gain = max(self._front.members)

    def results_without_gain(self) -> int:
        return len(self._results) - (bisect_right(self._results, self._last_gain) if self._last_gain else 0)
