"""Trials as the rows of a table."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from hpsearch.base.listener import TrialRecord
from hpsearch.base.trial import OUT_OF_TIME, UNSPENT, Outcome, TrialResult, with_none_as_text


def outcome_name(trial: TrialRecord) -> str:
    return str(trial.outcome or "running")


def ran_out_of_time(trial: TrialRecord | TrialResult) -> bool:
    return trial.outcome == Outcome.EARLY_STOPPED and (trial.reason or "").startswith(OUT_OF_TIME)


def outcome_words(trial: TrialRecord | TrialResult) -> str:
    """For people to read."""
    return "out of time" if ran_out_of_time(trial) else str(trial.outcome or "running").replace("_", " ")


def at_epoch(epoch: int | None) -> str:
    return "" if epoch is None else f" at epoch {epoch}"


def without_resumed(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    """A trial that was paused and went on, or failed and was tried again, counts once: as its latest part."""
    resumed, retried = {trial.resumed_from for trial in trials}, {trial.retry_of for trial in trials}
    return [
        trial
        for trial in trials
        if trial.number not in resumed and (trial.number not in retried or trial.outcome in UNSPENT)
    ]


def count_outcomes(trials: Iterable[TrialRecord]) -> str:
    counts = Counter("outdated" if trial.is_outdated else outcome_words(trial) for trial in trials)
    return ", ".join(f"{count:,} {words}" for words, count in counts.most_common())


def trial_row(trial: TrialRecord) -> dict[str, Any]:
    return asdict(trial) | {"outcome": outcome_name(trial)}


def front_row(trial: TrialRecord, objectives: Sequence[str]) -> dict[str, Any]:
    costs = {name: trial.metrics.get(name) for name in objectives[1:]}
    return {"trial": trial.number, objectives[0]: trial.value, **costs}


def trial_columns(records: Sequence[TrialRecord]) -> dict[str, list[Any]]:
    rows = [trial_row(trial) | {"params": with_none_as_text(trial.params)} for trial in records]
    plain = ("number", "outcome", "value", "best_epoch", "epochs", "seconds", "seed", "retry_of", "reason")
    columns = {name: [row[name] for row in rows] for name in (*plain, "version", "is_outdated", "rerun_of")}
    for group in ("metrics", "params", "attributes"):
        for name in _in_order([list(row[group]) for row in rows]):
            columns[f"{group}.{name}"] = [row[group].get(name) for row in rows]
    return columns


def _in_order(lists: list[list[str]]) -> list[str]:
    """Every name once. A conditional parameter follows the one that it followed in its trial."""
    merged: list[str] = []
    for names in lists:
        for index, name in enumerate(names):
            if name not in merged:
                merged.insert(merged.index(names[index - 1]) + 1 if index else 0, name)
    return merged


def number(value: object, digits: int = 4) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def pairs(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={number(value)}" for name, value in values.items())


def cost_words(cost: Mapping[str, Any]) -> str:
    spent, budget = (f"{each:,.2f}".rstrip("0").rstrip(".") for each in (cost["spent"], cost["budget"] or 0))
    return f"{spent}{f' of {budget}' if cost['budget'] else ''} {cost['name']}"
