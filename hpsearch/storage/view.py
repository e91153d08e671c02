"""What anyone may read of a study, and the few things beside trials that its processes share."""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import optuna
from optuna.trial import TrialState
from sqlalchemy import Connection

from hpsearch.base.errors import InputError
from hpsearch.base.listener import TrialRecord
from hpsearch.base.trial import Stage
from hpsearch.config.objectives import violation
from hpsearch.config.search_space import SearchSpace
from hpsearch.storage import sql
from hpsearch.storage.artifacts import StudyArtifacts
from hpsearch.storage.database import Database
from hpsearch.storage.history import History, lease_of, record_of
from hpsearch.storage.identity import Identity
from hpsearch.storage.orders import Orders, read_orders
from hpsearch.storage.owner import describe, is_known_dead
from hpsearch.storage.spaces import Spaces
from hpsearch.storage.sql import STUDY_SYSTEM, StoredTrial
from hpsearch.storage.versions import Versions


class StudyView:
    """A context manager. Its methods read the database afresh."""

    def __init__(
        self, database: Database, identity: Identity, spaces: Spaces, versions: Versions, is_validated: bool
    ) -> None:
        self.database = database
        self.name, self.objective = identity.name, identity.objectives[0]
        self.objectives, self.fingerprint = identity.objectives, identity.fingerprint
        self.total = identity.total
        """The number of trials planned by the last run to join, or None if only time limits them."""
        self.constraints, self.stored_settings = identity.constraints, identity.settings
        self.is_validated = is_validated
        self.was_warm_started = bool(identity.warm_start.first)
        self.orders = database.read(lambda connection: read_orders(connection, identity.id))
        """Those that `history` has taken in."""
        self.history = History(identity.id, identity.objectives, versions.is_outdated)
        self.versions = versions
        self.artifacts = StudyArtifacts(database, identity.id)
        self.spaces, self.is_defined_by_run = spaces, spaces.is_defined_by_run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.database.close()

    @cached_property
    def optuna(self) -> optuna.Study:
        """The plain study, which stays usable after this one is closed."""
        return optuna.load_study(study_name=self.name, storage=self.database.optuna_storage())

    def trials(self) -> list[TrialRecord]:
        """In order of number, lost and interrupted attempts included."""
        stored = sorted(self._fresh().trials.items())
        return [record_of(trial) for _, trial in stored if trial.state != TrialState.WAITING]

    def listed_trials(self) -> list[TrialRecord]:
        """As `trials`, each also with the fixed values that it had for what other trials' spaces search."""
        records = self.trials()
        stored = [self.history.trials[record.number] for record in records]
        fixed = self.database.read(lambda connection: self.spaces.fixed_elsewhere(connection, stored))
        return [
            replace(each, params={**each.params, **own}) for each, own in zip(records, fixed, strict=True)
        ]

    def ranked(self, *, outdated: bool = False) -> list[TrialRecord]:
        """The complete trials, from the best. The constraints may be newer than they, and leave some out."""
        records = map(record_of, self._fresh().ranked(outdated=outdated))
        return [record for record in records if not violation(self.constraints, record.metrics)]

    def best(self) -> TrialRecord | None:
        return next(iter(self.ranked()), None)

    def done(self) -> int:
        """How much of the budget is spent."""
        return self._fresh().spent

    def workers(self) -> dict[int, str]:
        """By number, who runs each running trial."""
        leases = {trial.number: lease_of(trial) for trial in self._fresh().in_state(TrialState.RUNNING)}
        return {
            number: describe(lease.owner) + (", which has died" * is_known_dead(lease.owner))
            for number, lease in leases.items()
            if lease
        }

    def space(self, number: int) -> SearchSpace:
        """The one that a trial was drawn from, which may not be today's."""
        trial = self.stored(number)
        return self.spaces.known(trial) or self.database.read(lambda each: self.spaces.of(each, trial))

    def config(self, number: int) -> Any:
        """What a trial trained."""
        return self.spaces.current.with_secrets(
            self.space(number).configure(self.history.trials[number].params)
        )

    def lineage(self, number: int) -> tuple[Stage, ...]:
        """The other configurations that trained a trial's weights before its own did."""
        trial = self.history.trials[number]
        return tuple(
            Stage(one.number, one.params, self.config(one.number), max(one.curve, default=0))
            for one, following in pairwise([*self.history.ancestors(trial), trial])
            if one.params != following.params
        )

    def config_today(self, number: int) -> Any:
        """What a trial would train if it were run again."""
        trial = self.stored(number)
        return self.database.read(lambda connection: self.spaces.config_today(connection, trial))

    def ran_other_code(self, number: int) -> bool:
        """Another fixed value outdates a trial too, but its score still holds for its own configuration."""
        trial = self.stored(number)
        return trial.is_outdated and self.versions.conditions(trial).version != self.versions.current

    def attach(self, trial_number: int, path: Path) -> None:
        """Show a small file in the dashboard, as an artifact of the trial and of the study."""
        self.artifacts.attach(self.stored(trial_number).id, path)

    def agree(self, key: str, proposal: str | None, instead_of: str | None) -> str | None:
        """Settle one value for all processes, such as the id of the study's run in a tracker.

        The proposal is stored if the value is still `instead_of`. Returns the value that stands.
        """
        id, key = self.history.study_id, f"hpsearch:agreed:{key}"

        def swap(connection: Connection) -> str | None:
            sql.lock_study(connection, id)
            current: str | None = sql.study_attribute(connection, STUDY_SYSTEM, id, key)
            if proposal is None or current != instead_of:
                return current
            sql.set_study_attribute(connection, STUDY_SYSTEM, id, key, proposal)
            return proposal

        return self.database.write(swap)

    def latest_report(self, number: int) -> tuple[int, float] | None:
        """The step and the value, also of a running trial."""
        id = self.stored(number).id
        return max(self.database.read(lambda each: sql.curve_so_far(each, id)).items(), default=None)

    def heed_orders(self, orders: Orders | None = None) -> bool:
        """Whether trials have been discarded since the last look. Then the history is read anew."""
        before = self.orders
        self.orders = orders or self.database.read(lambda each: read_orders(each, self.history.study_id))
        if has_discards := self.orders.discards != before.discards:
            self._after_discards()
        return has_discards

    def _after_discards(self) -> None:
        self.history = History(self.history.study_id, self.objectives, self.versions.is_outdated)

    def _fresh(self) -> History:
        self.heed_orders()
        self.database.read(self.history.refresh)
        return self.history

    def stored(self, number: int) -> StoredTrial:
        trials = (self.history if number in self.history.trials else self._fresh()).trials
        if number not in trials:
            held = f"Its trials are 0 to {len(trials) - 1}" if trials else "It has none yet"
            raise InputError(f'The study "{self.name}" has no trial {number}. {held}.')
        return trials[number]
