"""What a command that trained prints at its end."""

import json
import re
import stat
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from hpsearch.base.errors import counted
from hpsearch.base.listener import TrialRecord
from hpsearch.base.trial import UNSPENT, StopReason
from hpsearch.config.study import StudySettings
from hpsearch.job.steps import Summary
from hpsearch.reporting.listing import (
    cost_words,
    count_outcomes,
    front_row,
    number,
    pairs,
    ran_out_of_time,
    without_resumed,
)
from hpsearch.storage.front import pareto_front
from hpsearch.trials.base import presentation_of


def print_summary(finished: Summary, as_json: bool) -> None:
    facts = _facts(finished)
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    rows = _rows(facts, finished)
    width = max(len(name) for name, _ in rows)
    print("\n".join(f"{name:<{width}}  {text}" for name, text in rows))


def _results(finished: Summary) -> list[TrialRecord]:
    latest = without_resumed(finished.trials)
    return [each for each in latest if each.outcome not in (None, *UNSPENT)]


def _facts(finished: Summary) -> dict[str, Any]:
    settings, best, info = finished.settings, finished.best, finished.info
    outcomes = Counter(
        "outdated" if record.is_outdated else str(record.outcome) for record in _results(finished)
    )
    return {
        "study": settings.study.name if finished.trials else None,
        "objective": settings.objective,
        "trials": outcomes.total(),
        "outcomes": dict(outcomes.most_common()),
        "ended_by": finished.ended_by,
        "cost": finished.cost,
        "best": best and {"trial": best.number, "value": best.value, "params": dict(best.params)},
        "gain": finished.gain and asdict(finished.gain),
        "front": [
            front_row(trial, settings.objectives)
            for trial in pareto_front(finished.trials, settings.objectives)
        ],
        "output": str(settings.output),
        "disk_bytes": _disk_used(settings.output),
        "model": info and str(finished.folder or settings.output / "best"),
        "info": info,
    }


def _limit(reason: StopReason, study: StudySettings) -> str:
    match reason:
        case StopReason.BUDGET_SPENT if study.timeout:
            return f"study.trials, {study.budget}, before the timeout. Remove that limit to use all the time."
        case StopReason.BUDGET_SPENT:
            default = "" if study.trials else " by default"
            return f"study.trials, {study.budget}{default}. Raise --trials to go on."
        case StopReason.OUT_OF_TIME:
            return f"study.timeout, {timedelta(seconds=round(study.timeout or 0))}. Run it again to go on."
        case StopReason.COST_SPENT:
            return "study.cost: its budget pays for no further trial. Raise it to go on."
        case StopReason.NO_GAIN:
            return f"study.patience: the last {study.patience} results brought no gain."
        case StopReason.SPACE_EXHAUSTED:
            return "the space: every configuration has been tried."
        case StopReason.TOLD_TO_END:
            return "`hpsearch stop`. Run it again to go on."


def _disk_used(output: Path) -> int:
    """By what searches leave, since the folder may hold much else. A file with two names counts once."""
    sizes = {}
    for name in ("best", "earlier", "kept", "logs", "report.html", "study.db", "trials", "unfinished"):
        for path in (output / name, *(output / name).rglob("*")):
            with suppress(OSError):
                if not stat.S_ISDIR((found := path.lstat()).st_mode):
                    sizes[found.st_dev, found.st_ino] = found.st_size
    return sum(sizes.values())


def _doubts(info: dict[str, Any], best: TrialRecord | None) -> list[tuple[str, str]]:
    """What bears on how far the winner's score can be trusted."""
    rows, reports = [], info or (best.attributes if best else {})
    if "best_report" in reports and "last_report" in reports:
        both = (
            f"{number(each['value'])} at step {each['step']}"
            for each in map(reports.__getitem__, ("best_report", "last_report"))
        )
        rows.append(("Reports", "best {}, last {}. The saved files may be the last step's.".format(*both)))
    confirmed = info.get("confirmation", ())
    for index, each in enumerate(confirmed):
        spread = "" if each.get("std") is None else f", standard deviation {number(each['std'])}"
        mean = (
            "a repeat gave no score" if each.get("mean") is None else f"mean {number(each['mean'])}{spread}"
        )
        rows.append(
            (
                "" if index else "Confirmed",
                f"trial {each['trial']}: {mean} ({counted(len(each['values']), 'seed')})",
            )
        )
    if confirmed and all(each.get("std") == 0 for each in confirmed):
        rows.append(
            (
                "",
                "The repeats are identical, so they confirm nothing. Use {seed} or HPSEARCH_SEED.",
            )
        )
    return rows


def _rows(facts: dict[str, Any], finished: Summary) -> list[tuple[str, str]]:
    rows, info = [], finished.info or {}
    is_validated = finished.settings.is_validated
    if facts["study"]:
        counts = count_outcomes(_results(finished))
        rows.append(("Study", f"{facts['study']}: {counted(facts['trials'], 'trial')} ({counts})"))
    if finished.cost:
        rows.append(("Spent", cost_words(finished.cost)))
    if finished.ended_by:
        rows.append(("Ended by", _limit(finished.ended_by, finished.settings.study)))
    if best := facts["best"]:
        measured = f"{'validation ' * is_validated}{facts['objective']}"
        rows.append(("Best trial", f"{best['trial']}, {measured} {number(best['value'])}"))
    rows += _doubts(info, finished.best)
    if finished.best and ran_out_of_time(finished.best):
        rows.append(("", f"{finished.best.reason} Give it a longer --timeout."))
    for index, row in enumerate(facts["front"] if len(facts["front"]) > 1 else ()):
        rows.append(("" if index else "Pareto front", pairs(row)))
    if "value_in_search" in info:
        scores = map(number, (info["objective"]["value"], info["value_in_search"]))
        rows.append(
            (
                "Exported",
                f"trial {info['trial']}, run again: " + "{}, where the search had {}".format(*scores),
            )
        )
    elif best and info and info["trial"] != best["trial"]:
        why = ", which has the best mean over new seeds" * ("confirmation" in info)
        rows.append(("Winner" if why else "Exported", f"trial {info['trial']}{why}"))
    for index, sentence in enumerate(re.split(r"(?<=\.) ", finished.gain.text) if finished.gain else ()):
        rows.append(("" if index else "Defaults", sentence))
    if params := (info or best or {}).get("params"):
        rows.append(("Settings", pairs(params)))
    if cap := info.get("epoch_cap") if info else finished.best and finished.best.epoch_cap:
        rows.append(("", f"space.max_teraflops allowed only {cap} epochs. Raise it to train for longer."))
    if info.get("validation"):
        rows.append(
            (
                "Validation" if is_validated else "Reported",
                ", ".join(f"{name} {number(v)}" for name, v in info["validation"].items()),
            )
        )
    rows += (
        presentation_of(info).summary_rows(info, facts["model"]) if info else [("Output", facts["output"])]
    )
    could_shrink = facts["disk_bytes"] > 1e8 and not (is_validated or finished.settings.study.keep)
    hint = ". With study.keep, only the best trials' folders stay." * could_shrink
    return rows + [("Disk", decimal(facts["disk_bytes"]) + hint)] * bool(facts["disk_bytes"])
