"""Steering a study from outside its search, for the commands and for Python alike. None of it reads data."""

from collections.abc import Iterator, Mapping
from typing import Any

from hpsearch.base.errors import InputError
from hpsearch.config.settings import Settings
from hpsearch.job.watching import RunningTrial, TrialDetails, Watcher
from hpsearch.search.additions import checked_params
from hpsearch.storage import steering
from hpsearch.storage.reading import read_study


class Steering:
    """Each method reads the study afresh."""

    _settings: Settings

    def add(self, params: Mapping[str, Any] | None = None, /, **more: Any) -> int:
        """Queue a configuration to run next, and return its trial's number. Missing values are drawn."""
        with read_study(self._settings) as study:
            return steering.enqueue(study, checked_params(study, {**(params or {}), **more}))

    def stop(self, *numbers: int) -> list[int]:
        """Stop those trials for good, and return the ones that had not yet ended.

        With no number, end the search in every worker once the running trials have ended.
        """
        with read_study(self._settings) as study:
            if not numbers:
                steering.end_search(study)
            return steering.stop_trials(study, numbers) if numbers else []

    def discard(self, *numbers: int, again: bool = False) -> list[int]:
        """Take those trials out of the ranking, the sampler, the pruner and the budget.

        With `again`, queue each to run anew, and return the new trials' numbers.
        """
        if not numbers:
            raise InputError("Give the number of at least one trial to discard.")
        with read_study(self._settings) as study:
            queued = steering.discard_trials(study, numbers, again=again)
        return [number for number in queued.values() if number is not None]

    def running(self) -> list[RunningTrial]:
        """Each with its `number`, `params`, `step`, latest `value`, `log` and `worker`."""
        with read_study(self._settings) as study:
            return Watcher(study, self._settings).running()

    def show(self, number: int | None = None) -> TrialDetails:
        """That trial, or the best: its `record`, `folder`, `log`, and the `command` that repeats it."""
        with read_study(self._settings) as study:
            return Watcher(study, self._settings).details(number)

    def logs(self, number: int, *, follow: bool = False) -> Iterator[str]:
        """The lines that a trial printed. With `follow`, also those to come, until it ends."""
        with read_study(self._settings) as study:
            yield from Watcher(study, self._settings).log_lines(number, follow=follow)
