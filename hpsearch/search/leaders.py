"""After an edit: which of the earlier trials run again, and whether the rest may guide the sampler."""

import statistics
from collections.abc import Iterable

from hpsearch.storage.observation import Observation

LEADERS = 3


class Leaders:
    def __init__(self) -> None:
        self._outdated: dict[int, Observation] = {}
        self._reruns: dict[int, Observation] = {}
        """By the number of the outdated trial."""
        self._current: list[Observation] = []
        self._best: list[Observation] | None = []
        """None while they have yet to be worked out."""
        self._has_guided = False

    def tell(self, trial: Observation) -> None:
        if trial.is_outdated:
            if trial.costs and trial.is_inside:
                self._outdated[trial.number], self._best = trial, None
        elif trial.rerun_of is not None:
            self._reruns[trial.rerun_of] = trial
        elif trial.costs:
            self._current.append(trial)

    def best(self) -> list[Observation]:
        """Of the latest version first, since scores compare only within one."""
        if self._best is None:
            latest = self._outdated[max(self._outdated)].version
            ranked = sorted(
                self._outdated.values(),
                key=lambda each: (each.version != latest, not each.is_complete, each.costs[0], each.number),
            )
            self._best = []
            for trial in ranked:
                is_wanted = len(self._best) < LEADERS and (trial.is_complete or not self._best)
                if is_wanted and trial.params not in [each.params for each in self._best]:
                    self._best.append(trial)
        return self._best

    def owed(self) -> list[Observation]:
        """Those that have not begun again. An edit that is undone brings earlier results back."""
        waiting = [each for each in self.best() if each.number not in self._reruns]
        known = [each.params for each in (*self._current, *self._reruns.values())] if waiting else []
        return [each for each in waiting if each.params not in known]

    def take_guides(self) -> Iterable[Observation]:
        """Once: the earlier trials, if their leaders have scored about as they did. Others would mislead."""
        reruns = [self._reruns.get(each.number) for each in self.best()]
        if self._has_guided or not reruns or not all(each and each.outcome for each in reruns):
            return ()
        self._has_guided = True
        earlier = [each for each in self._outdated.values() if each.version == self.best()[0].version]
        shifts = [
            abs(new.costs[0] - old.costs[0])
            for old, new in zip(self.best(), reruns, strict=True)
            if new and new.is_complete
        ]
        costs = [each.costs[0] for each in earlier]
        return earlier if shifts and max(shifts) <= statistics.median(costs) - min(costs) else ()
