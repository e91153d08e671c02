"""The study's trials in memory. A refresh reads only what changed, so its cost does not grow."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from optuna.trial import TrialState
from sqlalchemy import Connection

from hpsearch.listener import TrialRecord
from hpsearch.metrics import as_cost
from hpsearch.study import tables
from hpsearch.study.tables import StoredTrial
from hpsearch.trial import Outcome

LEASE = "hpsearch:lease"
AGAIN = "hpsearch:again"
"""Set on an unfinished attempt whose configuration is owed another."""
UNSPENT = (Outcome.LOST, Outcome.INTERRUPTED)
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
    """The number of the first attempt."""
    losses: int = 0
    """How many earlier attempts were lost."""
    requested: str | None = None
    """The digest of the `start_with` or warm-start entry that asked for it."""

    def as_attribute(self) -> dict[str, Any]:
        return {LEASE: asdict(self)}


def lease_of(trial: StoredTrial) -> Lease | None:
    """None for a trial that another Optuna client wrote."""
    return Lease(**trial.system[LEASE]) if LEASE in trial.system else None


def outcome_of(trial: StoredTrial) -> Outcome | None:
    if not trial.state.is_finished():
        return None
    written = trial.user.get("outcome")
    return Outcome(written) if written in tuple(Outcome) else _PLAIN_OUTCOMES[trial.state]


def record_of(trial: StoredTrial) -> TrialRecord:
    return TrialRecord(
        number=trial.number,
        params=dict(trial.params),
        seed=trial.user.get("seed", 0),
        outcome=outcome_of(trial),
        value=trial.values[0] if trial.values else None,
        best_epoch=trial.user.get("best_epoch"),
        metrics=dict(trial.user.get("metrics", {})),
        reason=trial.user.get("reason"),
        seconds=trial.user.get("seconds"),
        epochs=max(trial.curve, default=0),
        retry_of=trial.user.get("retry_of"),
    )


class History:
    def __init__(self, study_id: int, objectives: Sequence[str]) -> None:
        self.study_id = study_id
        self.objectives = objectives
        self.trials: dict[int, StoredTrial] = {}
        """By number."""
        self.results: list[StoredTrial] = []
        """The finished trials that spent budget. Only ever appended to, so a reader can keep its place."""
        self.owed: dict[int, StoredTrial] = {}
        """By number, the attempts that await their retry."""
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

    def refresh(self, connection: Connection) -> None:
        """Call it before a transaction's own writes, which might be rolled back."""
        first = min(self._unfinished, default=self._last_id + 1)
        changed = [
            id
            for id, state in tables.states_since(connection, self.study_id, first).items()
            if id > self._last_id or (id in self._unfinished and self._unfinished[id].state != state)
        ]
        self._absorb(tables.read_trials(connection, changed))

    def _absorb(self, trials: Iterable[StoredTrial]) -> None:
        for trial in trials:
            self._last_id = max(self._last_id, trial.id)
            self.trials[trial.number] = trial
            self.owed.pop(trial.user.get("retry_of", -1), None)
            if requested := trial.system.get(LEASE, {}).get("requested"):
                self.requested.add(requested)
            if not trial.state.is_finished():
                self._unfinished[trial.id] = trial
                continue
            self._unfinished.pop(trial.id, None)
            if trial.system.get(AGAIN):
                self.owed[trial.number] = trial
            if outcome_of(trial) not in UNSPENT:
                self.results.append(trial)
            if trial.state == TrialState.COMPLETE:
                self.best = min(self.best or trial, trial, key=self.cost)
