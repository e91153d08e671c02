"""Whether an export that was short of time would be worse than the one that it is to replace."""

from collections.abc import Mapping
from typing import Any

from hpsearch.base.objective import as_cost, direction_of

_RETRAINING_SAVES, _SEEDS_SAVE = 0.03, 0.01
"""Of the error, roughly. No validation score shows it, since those rows are then trained on."""


def error_in(objective: str, value: float) -> float:
    """For a score, its distance from 1."""
    return abs(value if direction_of(objective) == "minimize" else 1 - value)


def is_step_back(old: Mapping[str, Any], new: Mapping[str, Any], objective: str) -> bool:
    """Each is an info.json. A winner that `study.confirm` chose is not judged by its validation score."""
    if "confirmation" in new and new["trial"] != old["trial"]:
        return False
    return _expected_cost(old, objective) < _expected_cost(new, objective)


def _expected_cost(info: Mapping[str, Any], objective: str) -> float:
    value, members = info["objective"]["value"], info.get("ensemble", {}).get("members", [info])
    saved = sum(
        each.get("share", 1) * (_RETRAINING_SAVES + _SEEDS_SAVE * (1 - 1 / each.get("seeds", 1)))
        for each in members
        if each["retrained_on"] == "all"
    )
    return as_cost(objective, value) - saved * error_in(objective, value)
