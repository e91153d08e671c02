"""An open study: what anyone may read, and what a process that has joined it may do."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import optuna
from optuna.trial import TrialState

from hpsearch.errors import InputError
from hpsearch.listener import TrialRecord
from hpsearch.spec.config import Config
from hpsearch.spec.objectives import violation
from hpsearch.spec.settings import Settings
from hpsearch.study import liveness
from hpsearch.study.artifacts import StudyArtifacts
from hpsearch.study.checkpoints import Checkpoints
from hpsearch.study.database import Database
from hpsearch.study.export_claim import ExportClaim, ExportTurns
from hpsearch.study.history import History, lease_of, record_of
from hpsearch.study.identity import Identity
from hpsearch.study.ledger import Ledger
from hpsearch.study.sampling import planned_trials
from hpsearch.study.spaces import Spaces
from hpsearch.study.tables import StoredTrial
from hpsearch.trial import Params


class StudyView:
    """A context manager. Its methods read the database afresh."""

    def __init__(self, database: Database, identity: Identity, spaces: Spaces) -> None:
        self.database = database
        self.name, self.objective = identity.name, identity.objectives[0]
        self.objectives = identity.objectives
        self.total = identity.total
        """The number of trials planned by the last command to join, or None if only time limits them."""
        self.constraints = identity.constraints
        self.was_warm_started = bool(identity.warm_start)
        self.history = History(identity.id, identity.objectives)
        self.artifacts = StudyArtifacts(database, identity.id)
        self._spaces, self.is_defined_by_run = spaces, spaces.is_defined_by_run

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
        fixed = self.database.read(lambda connection: self._spaces.fixed_elsewhere(connection, stored))
        return [
            replace(each, params={**each.params, **own}) for each, own in zip(records, fixed, strict=True)
        ]

    def ranked(self) -> list[TrialRecord]:
        """The complete trials, from the best. The constraints may be newer than they, and leave some out."""
        history = self._fresh()
        complete = [trial for trial in history.results if trial.state == TrialState.COMPLETE]
        records = map(record_of, sorted(complete, key=history.cost))
        return [record for record in records if not violation(self.constraints, record.metrics)]

    def best(self) -> TrialRecord | None:
        return next(iter(self.ranked()), None)

    def done(self) -> int:
        """How much of the budget is spent."""
        return len(self._fresh().results)

    def workers(self) -> dict[int, str]:
        """By number, who runs each running trial."""
        leases = {trial.number: lease_of(trial) for trial in self._fresh().in_state(TrialState.RUNNING)}
        return {
            number: liveness.describe(lease.owner)
            + (", which has died" * liveness.is_known_dead(lease.owner))
            for number, lease in leases.items()
            if lease
        }

    def config(self, number: int) -> Config:
        """What a trial trained, by the space that it was drawn from, which may not be today's."""
        trial = self._stored(number)
        return self.database.read(lambda connection: self._spaces.config_of(connection, trial))

    def _fresh(self) -> History:
        self.database.read(self.history.refresh)
        return self.history

    def _stored(self, number: int) -> StoredTrial:
        trials = self._fresh().trials
        if number not in trials:
            held = f"Its trials are 0 to {len(trials) - 1}" if trials else "It has none yet"
            raise InputError(f'The study "{self.name}" has no trial {number}. {held}.')
        return trials[number]


class SharedStudy(StudyView):
    def __init__(
        self,
        database: Database,
        identity: Identity,
        spaces: Spaces,
        settings: Settings,
        first: Sequence[Params],
    ) -> None:
        super().__init__(database, identity, spaces)
        database.longest_gap = settings.study.heartbeat_timeout / 3
        self.settings, self.constraints = settings, settings.study.constraints
        self.total = planned_trials(settings.study, spaces)
        self.ledger = Ledger(
            settings, database, self.history, spaces, Checkpoints(settings, identity.uid), first
        )
        self._exports = ExportTurns(
            database, identity.id, settings.study.heartbeat_timeout, str(settings.output)
        )

    def is_of_current_space(self, number: int) -> bool:
        """For a user's model, its file is part of the space."""
        lease = lease_of(self._stored(number))
        return lease is None or lease.space == self._spaces.digest

    def attach(self, trial_number: int, path: Path) -> None:
        """Show a small file in the dashboard, as an artifact of the trial and of the study."""
        self.artifacts.attach(self._stored(trial_number).id, path)

    def claim_export(self, what: str, *, have_copy: bool) -> AbstractContextManager[ExportClaim]:
        """Export inside the block if the claim is `mine`. Leaving it without an error marks `what` as done.

        `what` names the result: the trial and the export settings. This waits while another process exports,
        and takes over if that one fails or dies. An export finished since this study was opened counts
        wherever it was written. An older one counts only with `have_copy`: when our own folder holds it.
        """
        return self._exports.claim(what, have_copy)
