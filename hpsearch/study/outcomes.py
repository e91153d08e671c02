"""What is recorded for a trial, given what its trainer returned and why it was stopped."""

import math
from dataclasses import replace
from enum import Enum, auto

from hpsearch.spec.objectives import violation
from hpsearch.spec.study import StudySettings
from hpsearch.study.ledger import Attempt
from hpsearch.trial import OUT_OF_TIME, Outcome, TrialResult


class Stop(Enum):
    PRUNED = auto()
    TRIAL_TIME = auto()
    STUDY_TIME = auto()


def final_result(
    attempt: Attempt, returned: TrialResult | None, stop: Stop | None, study: StudySettings
) -> TrialResult:
    """`returned` is None for a trial that was killed because it did not stop in time."""
    result = _as_it_ended(attempt, returned, stop, study)
    if result.outcome.is_complete and (reason := violation(study.constraints, result.metrics)):
        return replace(result, outcome=Outcome.RULED_OUT, value=None, reason=reason)
    return result


def _as_it_ended(
    attempt: Attempt, returned: TrialResult | None, stop: Stop | None, study: StudySettings
) -> TrialResult:
    result = returned or TrialResult(Outcome.PRUNED)
    has_value = result.value is not None and math.isfinite(result.value)
    if result.outcome.is_complete and not has_value:
        # Optuna would count an infinite value as complete, and might name it the best.
        result = TrialResult(Outcome.DIVERGED, reason=f"Its objective was {result.value}.")
    if result.outcome == Outcome.DIVERGED:
        return replace(result, value=None, reason=result.reason or "Its objective stopped being finite.")
    if result.outcome != Outcome.PRUNED:
        return result
    if not has_value:
        best = attempt.best
        result = (
            TrialResult(result.outcome, best.value, best.epoch, best.metrics)
            if best
            else TrialResult(result.outcome)
        )
    when = f"after epoch {attempt.last_epoch}" if attempt.last_epoch else "in its first epoch"
    if stop is Stop.TRIAL_TIME:
        reason = f"It passed study.trial_timeout, {study.trial_timeout:g} s, {when}."
        return replace(result, outcome=Outcome.TIMED_OUT, value=None, reason=reason)
    if stop is Stop.STUDY_TIME:
        outcome = Outcome.INTERRUPTED if result.value is None else Outcome.EARLY_STOPPED
        return replace(result, outcome=outcome, reason=f"{OUT_OF_TIME} {when}.")
    if stop is Stop.PRUNED:
        return replace(result, reason=f"The {study.pruner.name} pruner stopped it {when}.")
    return result
