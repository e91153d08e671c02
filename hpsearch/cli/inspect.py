"""The commands that look at a study: `status`, `trials` and `dashboard`. None of them reads the data."""

import json
import os
import sys
import time
import warnings
import webbrowser
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hpsearch.base.errors import InputError
from hpsearch.base.listener import TrialRecord
from hpsearch.cli.options import Json, Output, Set, SpaceFiles, Storage, reading_study
from hpsearch.reporting.listing import (
    at_epoch,
    cost_words,
    count_outcomes,
    front_row,
    outcome_name,
    outcome_words,
    pairs,
    trial_columns,
    trial_row,
    without_resumed,
)

if TYPE_CHECKING:
    from hpsearch.config.settings import Settings
    from hpsearch.storage.view import StudyView

_WATCH_SECONDS = 1.0


def status(
    spaces: SpaceFiles,
    sets: Set = None,
    storage: Storage = None,
    output: Output = None,
    as_json: Json = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date, until Ctrl-C.")] = False,
) -> None:
    """Show a study's progress, its running trials and its best one."""
    if watch and as_json:
        raise InputError("Give --watch or --json, not both.")
    with reading_study(spaces, sets, storage, output) as (study, settings):
        if as_json:
            print(json.dumps(_status_facts(study, settings), indent=2, default=str))
        elif watch:
            _watch(lambda: "\n".join(_status_lines(study, settings)))
        else:
            print("\n".join(_status_lines(study, settings)))


def trials(
    spaces: SpaceFiles,
    sets: Set = None,
    storage: Storage = None,
    output: Output = None,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the N best complete trials, best first.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the result as CSV.")] = False,
    as_json: Json = False,
) -> None:
    """List a study's trials, as a table, CSV or JSON."""
    from hpsearch.base.objective import as_cost

    if as_csv and as_json:
        raise InputError("Give --csv or --json, not both.")
    with reading_study(spaces, sets, storage, output) as (study, _):
        records = study.listed_trials()
    if top:
        complete = [trial for trial in records if trial.can_win]
        records = sorted(complete, key=lambda trial: as_cost(study.objective, trial.value or 0))[:top]
    if as_json:
        print(json.dumps([trial_row(trial) for trial in records], indent=2))
    elif as_csv:
        from hpsearch.base.spreadsheet import write_rows

        write_rows([trial_columns(records)], sys.stdout)
    else:
        _print_table(records, study.objective)


def dashboard(
    spaces: SpaceFiles,
    sets: Set = None,
    storage: Storage = None,
    output: Output = None,
    host: Annotated[str, typer.Option(help="The address to listen on. There is no login.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 8080, or a free port if that is taken.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open a browser, when run from a desktop's terminal.")] = True,
) -> None:
    """Serve Optuna Dashboard on a study, also while it is being searched."""
    from hpsearch.storage.dashboard import Dashboard

    with reading_study(spaces, sets, storage, output) as (study, _), Dashboard(study, host, port) as server:
        if not server.is_private:
            print("Warning: whoever can reach this port can read and delete the studies.", file=sys.stderr)
        print(server.url, flush=True)
        print("Press Ctrl-C to stop.", file=sys.stderr)
        on_desktop = sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
        if browser and on_desktop and sys.stdout.isatty():
            webbrowser.open(server.url)
        # Optuna would warn, at every refresh, of importances that rest on few trials.
        with suppress(KeyboardInterrupt), warnings.catch_warnings(action="ignore", category=UserWarning):
            server.serve_forever()


def _status_facts(study: "StudyView", settings: "Settings") -> dict[str, Any]:
    from hpsearch.base.objective import direction_of
    from hpsearch.job.watching import Watcher
    from hpsearch.search.bills import spent_on
    from hpsearch.storage.front import pareto_front

    records, best, watcher = without_resumed(study.trials()), study.best(), Watcher(study, settings)
    return {
        "study": study.name,
        "storage": str(study.database.address),
        "objective": {"name": study.objective, "direction": direction_of(study.objective)},
        "done": study.done(),
        "total": study.total,
        "cost": spent_on(settings.study, study.history),
        "outcomes": Counter(map(outcome_name, records)),
        "running": [asdict(trial) for trial in watcher.running()],
        "queued": [{"number": number, "params": params} for number, params in watcher.queued().items()],
        "best": trial_row(best) if best else None,
        "front": [front_row(trial, study.objectives) for trial in pareto_front(records, study.objectives)],
    }


def _status_lines(study: "StudyView", settings: "Settings") -> Iterator[str]:
    from hpsearch.storage.export_folder import export_of

    facts, info = _status_facts(study, settings), export_of(study.name, settings.output)
    done, best, objective = facts["done"], facts["best"], study.objective
    records = without_resumed(study.trials())
    counts = count_outcomes(trial for trial in records if trial.rerun_of is None)
    of_total = f" of {max(study.total, done)}" if study.total else ""
    yield f"Study      {study.name}, in {study.database.address}"
    where = " on the validation rows" * study.is_validated
    yield f"Objective  {objective}{where} ({facts['objective']['direction']})"
    yield f"Trials     {done}{of_total} done" + (f": {counts}" if counts else "")
    if facts["cost"]:
        yield f"Spent      {cost_words(facts['cost'])}"
    if reruns := count_outcomes(trial for trial in records if trial.rerun_of is not None):
        yield f"Reruns     {reruns} (earlier leaders, run again after an edit, outside the budget)"
    for index, line in enumerate(_running_table(facts["running"], objective)):
        yield f"{'' if index else 'Running':<11}{line}"
    for each in facts["queued"]:
        yield f"Queued     trial {each['number']}: {pairs(each['params'])}"
    if best is None:
        yield "Best       no trial has completed"
        return
    score = _cell(best["value"]) + at_epoch(best["best_epoch"])
    yield f"Best       trial {best['number']}: {objective} {score}"
    if "confirmation" in info and info["trial"] != best["number"]:
        yield f"Winner     trial {info['trial']}, by its mean over new seeds. Trial {best['number']} had:"
    for name, value in best["params"].items():
        yield f"             {name}: {value if value is None else _cell(value)}"
    for row in facts["front"] if len(study.objectives) > 1 else ():
        yield "Front      " + ", ".join(f"{name} {_cell(value)}" for name, value in row.items())


def _running_table(running: Sequence[dict[str, Any]], objective: str) -> list[str]:
    columns = [
        ("trial", [each["number"] for each in running]),
        ("step", [each["step"] for each in running]),
        (objective, [each["value"] for each in running]),
        ("settings", [pairs(each["params"]) for each in running]),
        ("worker", [each["worker"] for each in running]),
    ]
    logs = [each["log"] and min(str(each["log"]), os.path.relpath(each["log"]), key=len) for each in running]
    return _aligned(columns + [("log", logs)] * any(logs)) if running else []


def _watch(read: Callable[[], str]) -> None:
    """Redraws a terminal. Anywhere else, it prints each change."""
    from rich.live import Live
    from rich.text import Text

    shown = None
    with suppress(KeyboardInterrupt), Live(auto_refresh=False) as live:
        while True:
            if live.console.is_interactive:
                live.update(Text(read()), refresh=True)
            elif shown != (shown := read()):
                print(shown, end="\n\n", flush=True)
            time.sleep(_WATCH_SECONDS)


def _aligned(columns: Sequence[tuple[str, Sequence[Any]]]) -> list[str]:
    texts = [[header, *map(_cell, cells)] for header, cells in columns]
    widths = [max(map(len, column)) for column in texts]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*texts, strict=True)]


def _print_table(records: Sequence[TrialRecord], objective: str) -> None:
    columns = trial_columns(records)
    outcomes = [outcome_name(trial) + " (outdated)" * trial.is_outdated for trial in records]
    shown = [("trial", columns["number"]), ("outcome", outcomes), (objective, columns["value"])]
    shown += [(name, columns[name]) for name in ("best_epoch", "seconds")]
    shown += [
        (name.partition(".")[2], cells) for name, cells in columns.items() if name.startswith("params.")
    ]
    print("\n".join(_aligned(shown)))
    troubled = [trial for trial in records if trial.reason and trial.value is None]
    if troubled:
        print()
    for trial in troubled:
        print(f"Trial {trial.number}, {outcome_words(trial)}: {trial.reason}")


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)
