"""What the trials cost in the unit of `study.cost`, and how much there is left to spend.

Samplers and pruners call the objective a cost, so what a trial has cost is its *expense* here.
"""

import math
from collections.abc import Callable
from typing import Any

from hpsearch.base.trial import UNSPENT
from hpsearch.config.study import DEFAULT_TRIALS, SECONDS, STEPS, StudySettings
from hpsearch.storage.history import History, origin_of, outcome_of
from hpsearch.storage.sql import StoredTrial

_FEWEST_TIMED = 3
"""So many complete trials show whether the rest of `study.trials` fits into the timeout."""


class Spending:
    def __init__(
        self,
        study: StudySettings | None = None,
        seconds_left: Callable[[], float] = lambda: math.inf,
    ) -> None:
        self._study = study = study or StudySettings()
        self.seconds_left = seconds_left
        self._unit = study.cost.name if study.cost else SECONDS
        self._budget = (study.cost and study.cost.budget) or math.inf
        self.spent = 0.0
        self.running = 0
        """How many trials are in progress, on any worker."""
        self._ended = self._complete = self._steps = 0
        self._spent_on_complete = 0.0
        self._cheapest = self._quickest = math.inf
        """Of the complete trials: the least expense, and the fewest seconds."""

    def tell(self, trial: StoredTrial, history: History) -> float | None:
        """Take in a trial that has ended. Returns the expense of its training from the first step on."""
        if (outcome := outcome_of(trial)) is None or outcome in UNSPENT:
            return None
        expense, steps = _measured(self._unit, trial, history), max(trial.curve, default=1)
        if expense is None:  # A function that is pruned may not get as far as saying.
            expense = steps * self.spent / (self._steps or 1)
        parent = history.trials.get(trial.user.get("parent", -1))
        self.spent += max(0, expense - ((parent and _measured(self._unit, parent, history)) or 0))
        self._steps += steps
        self._ended += "resumed_from" not in trial.user
        if outcome.is_complete:
            self._complete, self._spent_on_complete = self._complete + 1, self._spent_on_complete + expense
            self._cheapest = min(self._cheapest, expense)
            self._quickest = min(self._quickest, _measured(SECONDS, trial, history) or 0)
        return expense

    @property
    def is_scarce(self) -> bool:
        """Whether the expense is what limits the search, and not the number of trials."""
        study = self._study
        if study.cost or not (study.timeout and study.trials):
            return bool(study.cost or study.timeout)
        needed = (study.trials - self._ended) * self._spent_on_complete / (self._complete or 1)
        return self._complete >= _FEWEST_TIMED and needed > self.seconds_left() * (self.running + 1)

    def left(self) -> float:
        """The most that the next trial can spend. It shares a budget with those in progress."""
        in_time = self.seconds_left() if self._unit == SECONDS else math.inf
        return max(0, min(in_time, (self._budget - self.spent) / (self.running + 1)))

    def share_spent(self) -> float:
        """Of the nearest limit. Where only patience ends the search, it goes in rounds."""
        study = self._study
        of_time = 1 - self.seconds_left() / study.timeout if study.timeout else 0
        of_trials = (self._ended + self.running) / (study.budget or math.inf)
        if not (study.budget or study.timeout) and self._budget == math.inf:
            return self._ended % DEFAULT_TRIALS / DEFAULT_TRIALS
        return min(1, max(0, of_time, of_trials, self.spent / self._budget))

    def total(self) -> float:
        """What the search will have spent by its end, as things are going."""
        if self._unit == SECONDS and self._study.timeout:
            return min(self._budget, self._study.timeout * (self.running + 1))
        return min(self._budget, self.spent / max(self.share_spent(), 0.01))

    def has_budget(self) -> bool:
        """Whether it pays for a trial as cheap as the cheapest, after those in progress."""
        left = self._budget - self.spent - self.running * self.spent / (self._ended or 1)
        return left > 0 and (left >= self._cheapest or not self._complete)

    def has_time(self) -> bool:
        """Whether a trial as quick as the quickest would finish, or is so long that it needs several runs."""
        return self._quickest <= self.seconds_left() or self._quickest >= (self._study.timeout or 0)


def _measured(unit: str, trial: StoredTrial, history: History) -> float | None:
    if unit == STEPS:
        return max([1, *trial.curve])
    value = trial.user.get(unit, trial.user.get("metrics", {}).get(unit))
    if not is_expense(value):
        return None
    earlier = history.trials.get(trial.user.get("retry_of", -1))
    if unit == SECONDS and earlier and origin_of(earlier) == origin_of(trial):
        # It went on from that attempt's checkpoint, and both count the time before a pause.
        parent = history.trials.get(trial.user.get("parent", -1))
        value += (_measured(unit, earlier, history) or 0) - (parent.user.get(SECONDS, 0) if parent else 0)
    return max(0, float(value))


def is_expense(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def spent_on(study: StudySettings, history: History) -> dict[str, Any] | None:
    """For users: `study.cost`, with the sum so far."""
    if not study.cost:
        return None
    spending = Spending(study)
    for _, trial in sorted(history.trials.items()):
        spending.tell(trial, history)
    return study.cost.model_dump() | {"spent": round(spending.spent, 6)}
