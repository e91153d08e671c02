"""What the trials cost in the unit of `study.cost`, and how much there is left to spend.

Samplers and pruners call the objective a cost, so what a trial has cost is its *expense* here.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from hpsearch.config.study import DEFAULT_TRIALS, SECONDS, StudySettings

_FEWEST_TIMED = 3
"""So many complete trials show whether the rest of `study.trials` fits into the timeout."""


class Bill(NamedTuple):
    """For a trial that has ended."""

    expense: float | None
    """From its first step on, if that is known."""
    paid: float
    """Of that, by the paused trial that it went on from."""
    seconds: float
    steps: int
    is_new: bool
    """Whether it counts towards `study.trials`."""
    is_complete: bool


class Spending:
    def __init__(
        self,
        study: StudySettings | None = None,
        seconds_left: Callable[[], float] = lambda: math.inf,
    ) -> None:
        self._study = study = study or StudySettings()
        self.seconds_left = seconds_left
        self.unit = study.cost.name if study.cost else SECONDS
        self._budget = (study.cost and study.cost.budget) or math.inf
        self.spent = 0.0
        self.running = 0
        """How many trials are in progress, on any worker."""
        self._ended = self._complete = self._steps = 0
        self._spent_on_complete = 0.0
        self._cheapest = self._quickest = math.inf
        """Of the complete trials: the least expense, and the fewest seconds."""

    def add(self, bill: Bill | None) -> float | None:
        """Returns the trial's expense."""
        if bill is None:
            return None
        # A function that is pruned may not get as far as saying.
        expense = bill.steps * self.spent / (self._steps or 1) if bill.expense is None else bill.expense
        self.spent += max(0, expense - bill.paid)
        self._steps, self._ended = self._steps + bill.steps, self._ended + bill.is_new
        if bill.is_complete:
            self._complete, self._spent_on_complete = self._complete + 1, self._spent_on_complete + expense
            self._cheapest, self._quickest = min(self._cheapest, expense), min(self._quickest, bill.seconds)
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
        in_time = self.seconds_left() if self.unit == SECONDS else math.inf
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
        if self.unit == SECONDS and self._study.timeout:
            return min(self._budget, self._study.timeout * (self.running + 1))
        return min(self._budget, self.spent / max(self.share_spent(), 0.01))

    def has_budget(self) -> bool:
        """Whether it pays for a trial as cheap as the cheapest, after those in progress."""
        left = self._budget - self.spent - self.running * self.spent / (self._ended or 1)
        return left > 0 and (left >= self._cheapest or not self._complete)

    def has_time(self) -> bool:
        """Whether a trial as quick as the quickest would finish, or is so long that it needs several runs."""
        return self._quickest <= self.seconds_left() or self._quickest >= (self._study.timeout or 0)


def is_expense(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf
