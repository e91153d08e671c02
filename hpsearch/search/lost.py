"""Finds the running trials whose processes have died or fallen silent."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection

from hpsearch.base.trial import Outcome, TrialResult
from hpsearch.search.ending import Ending
from hpsearch.storage import liveness, sql
from hpsearch.storage.checkpoints import Checkpoints
from hpsearch.storage.database import Database
from hpsearch.storage.history import History, lease_of
from hpsearch.storage.sql import StoredTrial


class Loss(NamedTuple):
    ending: Ending
    why: str

    def __str__(self) -> str:
        fate = "will be tried again" if self.ending.is_owed_a_retry else "is given up"
        return f"Trial {self.ending.trial.number} {fate}: {self.why}."


def find_losses(
    connection: Connection,
    database: Database,
    running: Mapping[int, StoredTrial],
    history: History,
    checkpoints: Checkpoints,
) -> tuple[list[Loss], bool]:
    """Among `running`, by id. Also whether another has missed heartbeats, but is not yet given up."""
    if not running:
        return [], False
    now, losses, is_any_overdue = database.now(connection), [], False
    for id, last_beat in sql.heartbeats(connection, running).items():
        lease = lease_of(trial := running[id])
        if lease and (why := liveness.why_gone(lease.owner, last_beat, now, database)):
            before = max(history.curve_before(trial), default=0)
            has_advanced = (sql.last_step(connection, id) or 0) > before or checkpoints.has_saved(trial)
            lost = TrialResult(Outcome.LOST, reason=f"Its worker was lost: {why}.")
            losses.append(Loss(Ending(trial, lost, has_advanced, lease.losses), why))
        elif lease and liveness.is_overdue(lease.owner, last_beat, now):
            is_any_overdue = True
    return losses, is_any_overdue
