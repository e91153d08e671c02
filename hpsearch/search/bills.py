"""What a stored trial has cost, in the unit of `study.cost`."""

from typing import Any

from hpsearch.base.trial import UNSPENT
from hpsearch.config.study import SECONDS, STEPS, StudySettings
from hpsearch.search.spending import Bill, Spending, is_expense
from hpsearch.storage.history import History, origin_of, outcome_of
from hpsearch.storage.sql import StoredTrial


def bill_of(trial: StoredTrial, history: History, unit: str) -> Bill | None:
    """None while it runs, and for an attempt that spends no budget."""
    if (outcome := outcome_of(trial)) is None or outcome in UNSPENT:
        return None
    parent = history.trials.get(trial.user.get("parent", -1))
    return Bill(
        expense=_expense(trial, history, unit),
        paid=(parent and _expense(parent, history, unit)) or 0,
        seconds=_seconds(trial, history),
        steps=max([1, *trial.curve]),
        is_new="resumed_from" not in trial.user,
        is_complete=outcome.is_complete,
    )


def spent_on(study: StudySettings, history: History) -> dict[str, Any] | None:
    """For users: `study.cost`, with the sum so far."""
    if not study.cost:
        return None
    spending = Spending(study)
    for _, trial in sorted(history.trials.items()):
        spending.add(bill_of(trial, history, spending.unit))
    return study.cost.model_dump() | {"spent": round(spending.spent, 6)}


def _expense(trial: StoredTrial, history: History, unit: str) -> float | None:
    if unit in (SECONDS, STEPS):
        return _seconds(trial, history) if unit == SECONDS else max([1, *trial.curve])
    value = trial.user.get(unit, trial.user.get("metrics", {}).get(unit))
    return float(value) if is_expense(value) else None


def _seconds(trial: StoredTrial, history: History) -> float:
    """With those of the attempts that it went on from. Each of them counts the time before a pause."""
    parent = history.trials.get(trial.user.get("parent", -1))
    before_pause: float = parent.user.get(SECONDS, 0) if parent else 0
    total: float = trial.user.get(SECONDS, 0)
    while (earlier := history.trials.get(trial.user.get("retry_of", -1))) and origin_of(earlier) == origin_of(
        trial
    ):
        total, trial = total + max(0, earlier.user.get(SECONDS, 0) - before_pause), earlier
    return total
