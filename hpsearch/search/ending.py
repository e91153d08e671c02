"""Writes how a trial ended into Optuna's tables."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from optuna.trial import TrialState
from sqlalchemy import Connection

from hpsearch.base.objective import as_cost
from hpsearch.base.trial import MAX_RETRIES, Outcome, TrialResult
from hpsearch.storage import sql
from hpsearch.storage.history import ADVANCED, AGAIN, OWN_ATTRIBUTES
from hpsearch.storage.sql import TRIAL_SYSTEM, TRIAL_USER, StoredTrial

_LONGEST_REASON = 2000
# TPE ignores failed trials, so a diverged one is recorded as pruned.
_AS_PRUNED = (Outcome.PRUNED, Outcome.PAUSED, Outcome.DIVERGED, Outcome.RULED_OUT, Outcome.OUT_OF_MEMORY)


class Ending(NamedTuple):
    trial: StoredTrial
    result: TrialResult
    has_advanced: bool
    """Whether it got further than the attempts before it."""
    earlier_losses: int
    seconds: float | None = None
    """Only its owner knows."""

    @property
    def is_owed_a_retry(self) -> bool:
        if self.result.outcome == Outcome.LOST:
            return self.has_advanced or self.earlier_losses < MAX_RETRIES
        return self.result.outcome == Outcome.INTERRUPTED

    def store(self, connection: Connection, objectives: Sequence[str], now: datetime) -> bool:
        """False, and nothing changes, if the trial has ended already. Hold the study's lock."""
        id, result, outcome = self.trial.id, self.result, self.result.outcome
        unfinished = TrialState.PRUNED if outcome in _AS_PRUNED else TrialState.FAIL
        state = TrialState.COMPLETE if outcome.is_complete else unfinished
        if not sql.move_trial(connection, id, TrialState.RUNNING, state, now):
            return False
        if result.value is not None and (outcome.is_complete or outcome in (Outcome.PRUNED, Outcome.PAUSED)):
            others = (result.metrics.get(name, as_cost(name, math.inf)) for name in objectives[1:])
            sql.insert_values(connection, id, [result.value, *others])
        finite = {name: value for name, value in result.metrics.items() if math.isfinite(value)}
        attributes = {
            "outcome": outcome,
            "reason": result.reason and result.reason[:_LONGEST_REASON],
            "best_epoch": result.best_epoch,
            "metrics": finite or None,
            "seconds": self.seconds,
            "epoch_cap": result.epoch_cap,
        }
        taken = OWN_ATTRIBUTES.union(self.trial.user)
        attributes |= {
            f"user.{key}" if key in taken else key: value for key, value in result.attributes.items()
        }
        sql.insert_attributes(connection, TRIAL_USER, id, attributes)
        if self.is_owed_a_retry:
            sql.insert_attributes(
                connection, TRIAL_SYSTEM, id, {AGAIN: True, ADVANCED: self.has_advanced or None}
            )
        return True
