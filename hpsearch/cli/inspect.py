"""The commands that look at a study: `status`, `trials` and `dashboard`. None of them reads the data."""

import json
import os
import sys
import warnings
import webbrowser
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hpsearch.base.errors import InputError
from hpsearch.base.listener import TrialRecord
from hpsearch.cli.options import Json, Output, Set, SpaceFiles, Storage, study_settings_from
from hpsearch.reporting.listing import (
    at_epoch,
    count_outcomes,
    front_row,
    outcome_name,
    outcome_words,
    trial_columns,
    trial_row,
    without_resumed,
)

if TYPE_CHECKING:
    from hpsearch.config.settings import Settings
    from hpsearch.storage.view import StudyView


def status(
    spaces: SpaceFiles,
    sets: Set = None,
    storage: Storage = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Show a study's progress and its best trial."""
    from hpsearch.base.objective import direction_of
    from hpsearch.storage.export_folder import export_of
    from hpsearch.storage.front import pareto_front

    with _reading(spaces, sets, storage, output) as (study, settings):
        records = without_resumed(study.trials())
        front = [front_row(trial, study.objectives) for trial in pareto_front(records, study.objectives)]
        done, running, best = study.done(), study.workers(), study.best()
    info = export_of(study.name, settings.output)
    confirmed = info["trial"] if "confirmation" in info else None
    direction = direction_of(study.objective)
    if as_json:
        summary = {
            "study": study.name,
            "storage": str(study.database.address),
            "objective": {"name": study.objective, "direction": direction},
            "done": done,
            "total": study.total,
            "outcomes": Counter(map(outcome_name, records)),
            "running": [{"number": number, "worker": worker} for number, worker in running.items()],
            "best": trial_row(best) if best else None,
            "front": front,
        }
        print(json.dumps(summary, indent=2))
        return
    counts = count_outcomes(trial for trial in records if trial.rerun_of is None)
    of_total = f" of {max(study.total, done)}" if study.total else ""
    print(f"Study      {study.name}, in {study.database.address}")
    print(f"Objective  {study.objective}{' on the validation rows' * study.is_validated} ({direction})")
    print(f"Trials     {done}{of_total} done" + (f": {counts}" if counts else ""))
    if reruns := count_outcomes(trial for trial in records if trial.rerun_of is not None):
        print(f"Reruns     {reruns} (earlier leaders, run again after an edit, outside the budget)")
    for number, worker in running.items():
        print(f"Running    trial {number}, in {worker}")
    if best is None:
        print("Best       no trial has completed")
        return
    print(f"Best       trial {best.number}: {study.objective} {_cell(best.value)}{at_epoch(best.best_epoch)}")
    if confirmed not in (None, best.number):
        print(f"Winner     trial {confirmed}, by its mean over new seeds. Trial {best.number} had:")
    for name, value in best.params.items():
        print(f"             {name}: {value if value is None else _cell(value)}")
    for row in front if len(study.objectives) > 1 else ():
        print("Front      " + ", ".join(f"{name} {_cell(value)}" for name, value in row.items()))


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
    with _reading(spaces, sets, storage, output) as (study, _):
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

    with _reading(spaces, sets, storage, output) as (study, _), Dashboard(study, host, port) as server:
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


@contextmanager
def _reading(
    spaces: list[Path], sets: list[str] | None, storage: str | None, output: Path | None
) -> "Iterator[tuple[StudyView, Settings]]":
    settings, origins = study_settings_from(spaces, sets, storage, output)
    from hpsearch.storage.reading import read_study

    with origins.locating(), read_study(settings) as study:
        yield study, settings


def _print_table(records: Sequence[TrialRecord], objective: str) -> None:
    columns = trial_columns(records)
    outcomes = [outcome_name(trial) + " (outdated)" * trial.is_outdated for trial in records]
    shown = [("trial", columns["number"]), ("outcome", outcomes), (objective, columns["value"])]
    shown += [(name, columns[name]) for name in ("best_epoch", "seconds")]
    shown += [
        (name.partition(".")[2], cells) for name, cells in columns.items() if name.startswith("params.")
    ]
    texts = [[header, *map(_cell, cells)] for header, cells in shown]
    widths = [max(map(len, column)) for column in texts]
    for row in zip(*texts, strict=True):
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    troubled = [trial for trial in records if trial.reason and trial.value is None]
    if troubled:
        print()
    for trial in troubled:
        print(f"Trial {trial.number}, {outcome_words(trial)}: {trial.reason}")


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)
