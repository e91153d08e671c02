"""The study's trials in memory. A refresh reads only what changed, so its cost does not grow."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from optuna.trial import TrialState
from sqlalchemy import Connection

from hpsearch.base.listener import TrialRecord
from hpsearch.base.objective import as_cost
from hpsearch.base.redaction import redacted
from hpsearch.base.trial import UNSPENT, Outcome
from hpsearch.storage import sql
from hpsearch.storage.sql import StoredTrial

LEASE = "hpsearch:lease"
VERSION = "hpsearch:version"
OWN_ATTRIBUTES = {
    "seed",
    "outcome",
    "reason",
    "best_epoch",
    "metrics",
    "seconds",
    "retry_of",
    "resumed_from",
    "parent",
    "epoch_cap",
    "rerun_of",
}
GIVEN = "fixed_params"
"""Optuna's attribute for the values that a trial was queued with."""
AGAIN = "hpsearch:again"
"""Set on an unfinished attempt whose configuration is owed another."""
ADVANCED = "hpsearch:advanced"
"""Set on a lost attempt that got further than those before it."""
EXCUSED = "hpsearch:excused"
"""Set on the failures that stopped a run. Their cause is more likely the setup than their parameters."""
_PLAIN_OUTCOMES = {
    TrialState.COMPLETE: Outcome.COMPLETED,
    TrialState.PRUNED: Outcome.PRUNED,
    TrialState.FAIL: Outcome.FAILED,
}


@dataclass(frozen=True)
class Lease:
    """Who runs a trial, and where it stands among the attempts at its configuration."""

    owner: dict[str, Any]
    space: str
    """The digest of the space that it was drawn from."""
    origin: int
    """The number of the first attempt, which a paused trial keeps when it goes on."""
    losses: int = 0
    """How many earlier attempts were lost, since it last got further than before."""
    requested: str | None = None
    """The digest of the `start_with` or warm-start entry that asked for it."""


def lease_of(trial: StoredTrial) -> Lease | None:
    """None for a trial that another Optuna client wrote."""
    return Lease(**trial.system[LEASE]) if LEASE in trial.system else None


def origin_of(trial: StoredTrial) -> int:
    return int(trial.system.get(LEASE, {}).get("origin", trial.number))


def outcome_of(trial: StoredTrial) -> Outcome | None:
    if not trial.state.is_finished():
        return None
    written = trial.user.get("outcome")
    return Outcome(written) if written in tuple(Outcome) else _PLAIN_OUTCOMES[trial.state]


def is_spent(trial: StoredTrial) -> bool:
    """Whether a finished trial counts against the budget."""
    is_extra = "resumed_from" in trial.user or "rerun_of" in trial.user
    return not (outcome_of(trial) in UNSPENT or EXCUSED in trial.system or is_extra)


def record_of(trial: StoredTrial) -> TrialRecord:
    """Earlier releases stored secrets."""
    cap = trial.user.get("epoch_cap")
    return TrialRecord(
        number=trial.number,
        params=redacted(trial.params) | ({"epochs": cap} if cap else {}),
        seed=trial.user.get("seed", 0),
        outcome=outcome_of(trial),
        value=trial.values[0] if trial.values else None,
        best_epoch=trial.user.get("best_epoch"),
        metrics=dict(trial.user.get("metrics", {})),
        reason=redacted(trial.user.get("reason")),
        seconds=trial.user.get("seconds"),
        epochs=max(trial.curve, default=0),
        retry_of=trial.user.get("retry_of"),
        resumed_from=trial.user.get("resumed_from"),
        epoch_cap=cap,
        version=trial.system.get(VERSION),
        is_outdated=trial.is_outdated,
        rerun_of=trial.user.get("rerun_of"),
        attributes={key: value for key, value in trial.user.items() if key not in OWN_ATTRIBUTES},
    )


class History:
    def __init__(
        self, study_id: int, objectives: Sequence[str], is_outdated: Callable[[Connection, StoredTrial], bool]
    ) -> None:
        self.study_id, self._is_outdated = study_id, is_outdated
        self.objectives = objectives
        self.trials: dict[int, StoredTrial] = {}
        """By number."""
        self.latest: dict[int, StoredTrial] = {}
        """By origin, the last attempt."""
        self.spent = 0
        """How much of the budget."""
        self.news: deque[StoredTrial] = deque()
        """The trials that have started, grown or ended, until a reader takes them."""
        self.requested: set[str] = set()
        self.best: StoredTrial | None = None
        self._unfinished: dict[int, StoredTrial] = {}
        self._last_id = 0

    def in_state(self, state: TrialState) -> list[StoredTrial]:
        """The RUNNING or the WAITING trials."""
        return [trial for trial in self._unfinished.values() if trial.state == state]

    def cost(self, trial: StoredTrial) -> tuple[float, int]:
        """Sorts complete trials from the best, with ties to the earliest."""
        return as_cost(self.objectives[0], trial.values[0]), trial.number

    def rank(self, trial: StoredTrial) -> tuple[bool, bool, float, int]:
        """Sorts any trials: those that can win first."""
        cost = self.cost(trial) if trial.values else (math.inf, -trial.number)
        is_out = trial.is_outdated or outcome_of(trial) == Outcome.DISCARDED
        return is_out, trial.state != TrialState.COMPLETE, *cost

    def ranked(self, *, outdated: bool = False) -> list[StoredTrial]:
        """The complete trials that can win, or else the outdated ones."""
        complete = (each for each in self.trials.values() if each.state == TrialState.COMPLETE)
        return sorted((each for each in complete if each.is_outdated == outdated), key=self.cost)

    def curve_before(self, trial: StoredTrial) -> dict[int, float]:
        """That of the attempts that the trial repeats, and of the paused one that it goes on from."""
        curve, user = dict[int, float](), trial.user
        while earlier := self.trials.get(user.get("retry_of", user.get("parent", -1))):
            if "retry_of" in user and origin_of(earlier) != origin_of(trial):
                break  # It began anew, in a folder of its own.
            trial = earlier
            curve, user = earlier.curve | curve, earlier.user
        return curve

    def ancestors(self, trial: StoredTrial) -> list[StoredTrial]:
        """The paused trials that trained its weights before it, from the first."""
        found = [trial]
        while "parent" in found[-1].user:
            found.append(self.trials[found[-1].user["parent"]])
        return found[:0:-1]

    def refresh(self, connection: Connection, reread: Collection[int] = ()) -> None:
        """Call it before a transaction's own writes, which might be rolled back."""
        first = min(self._unfinished, default=self._last_id + 1)
        changed = [
            id
            for id, state in sql.states_since(connection, self.study_id, first).items()
            if id > self._last_id
            or id in reread
            or (id in self._unfinished and self._unfinished[id].state != state)
        ]
        trials = sql.read_trials(connection, changed)
        for trial in trials:
            trial.is_outdated = self._is_outdated(connection, trial)
        self.add(trials)

    def add(self, trials: Iterable[StoredTrial]) -> None:
        for trial in trials:
            self._last_id = max(self._last_id, trial.id)
            self.trials[trial.number] = self._unfinished[trial.id] = trial
            if trial.state != TrialState.WAITING:
                self.news.append(trial)
                if trial.number >= self.latest.get(origin := origin_of(trial), trial).number:
                    self.latest[origin] = trial
            if requested := trial.system.get(LEASE, {}).get("requested"):
                self.requested.add(requested)
            if trial.state.is_finished():
                del self._unfinished[trial.id]
                self.spent += is_spent(trial)
            if trial.state == TrialState.COMPLETE and not trial.is_outdated:
                self.best = min(self.best or trial, trial, key=self.cost)
