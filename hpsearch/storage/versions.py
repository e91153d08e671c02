"""Which results are outdated: those from before an edit of the code, its settings or a fixed value.

An outdated trial stays in the study, and has spent its budget. It cannot win, and prunes no other.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import Connection

from hpsearch.storage import sql
from hpsearch.storage.history import LEASE, VERSION
from hpsearch.storage.spaces import Spaces
from hpsearch.storage.sql import STUDY_SYSTEM, StoredTrial

_KEY = "hpsearch:versions"


class Conditions(NamedTuple):
    """What a trial ran under."""

    version: str | None
    space: str
    """Its digest."""


class Versions:
    def __init__(
        self, connection: Connection, study_id: int, spaces: Spaces, current: str | None = None
    ) -> None:
        """With no `current` version, that of the last run to search."""
        stored = _stored(connection, study_id)
        self.current: str | None = current or stored.get("current")
        self.program: dict[str, Any] | None = stored.get("program")
        """As `Program.as_stored`. None in a study that no run has recorded it in."""
        self._study_id, self._spaces = study_id, spaces
        self._groups: list[Conditions] = []
        self._kept = {
            number: Conditions(each["version"], each["space"])
            for each in stored.get("kept", ())
            for number in each["trials"]
        }
        """By number, the conditions that a trial counts as having run under."""

    def store(self, connection: Connection, program: dict[str, Any]) -> None:
        """Hold the study's lock."""
        groups: dict[Conditions, list[int]] = {}
        for number, conditions in self._kept.items():
            groups.setdefault(conditions, []).append(number)
        kept = [conditions._asdict() | {"trials": numbers} for conditions, numbers in groups.items()]
        stored = {"current": self.current, "program": program, "kept": kept}
        sql.set_study_attribute(connection, STUDY_SYSTEM, self._study_id, _KEY, stored)

    def conditions(self, trial: StoredTrial) -> Conditions:
        return self._kept.get(trial.number) or Conditions(
            trial.system.get(VERSION), trial.system[LEASE]["space"]
        )

    def is_outdated(self, connection: Connection, trial: StoredTrial) -> bool:
        """Never one that another Optuna client added, of which nothing is known."""
        today = Conditions(self.current, self._spaces.digest)
        return bool(self.current) and LEASE in trial.system and not self.holds_under(connection, trial, today)

    def holds_under(self, connection: Connection, trial: StoredTrial, other: Conditions) -> bool:
        own = self.conditions(trial)
        return own.version == other.version and self._spaces.agree_on(
            connection, trial, own.space, other.space
        )

    def group_of(self, connection: Connection, trial: StoredTrial) -> Conditions:
        """The same for trials whose results compare."""
        if not (group := next((g for g in self._groups if self.holds_under(connection, trial, g)), None)):
            self._groups.insert(0, group := self.conditions(trial))
        return group

    def keep(self, trials: Iterable[StoredTrial], *, in_own_space: bool = False) -> None:
        """From now on they count as results of today's version, and of today's fixed values."""
        for trial in trials:
            space = self.conditions(trial).space if in_own_space else self._spaces.digest
            self._kept[trial.number] = Conditions(self.current, space)

    def keep_those_before_the_last_edit(self, connection: Connection, trials: Iterable[StoredTrial]) -> int:
        """Returns how many. Said twice of one edit, it does not reach back to the edit before."""
        outdated = [trial for trial in trials if self.is_outdated(connection, trial)]
        if not outdated or any(number > outdated[-1].number for number in self._kept):
            return 0
        before = self.conditions(outdated[-1])
        kept = [trial for trial in outdated if self.holds_under(connection, trial, before)]
        self.keep(kept)
        return len(kept)


def stored_program(connection: Connection, study_id: int) -> dict[str, Any] | None:
    program: dict[str, Any] | None = _stored(connection, study_id).get("program")
    return program


def _stored(connection: Connection, study_id: int) -> dict[str, Any]:
    return sql.study_attribute(connection, STUDY_SYSTEM, study_id, _KEY) or {}
