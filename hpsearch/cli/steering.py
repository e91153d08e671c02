"""The commands that steer a search from another terminal: `logs`, `show`, `add`, `stop` and `discard`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hpsearch.base.errors import InputError
from hpsearch.base.redaction import HIDDEN
from hpsearch.cli.options import Json, Output, Set, Storage, reading_study
from hpsearch.reporting.listing import at_epoch, number, outcome_words, pairs, trial_row

if TYPE_CHECKING:
    from hpsearch.job.watching import TrialDetails
    from hpsearch.storage.view import StudyView

_SPACES = "Space files, or the output folder"


def logs(
    words: Annotated[list[str], typer.Argument(metavar="SPACE... N", help=f"{_SPACES}, then a trial.")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the trial ends.")] = False,
    sets: Set = None,
    storage: Storage = None,
    output: Output = None,
) -> None:
    """Print what a trial of a function or a command has printed."""
    from hpsearch.job.watching import Watcher

    spaces, numbers = _with_numbers(words)
    if len(numbers) != 1:
        raise InputError("Give one trial's number, as in: hpsearch logs space.yaml 3")
    with reading_study(spaces, sets, storage, output) as (study, settings):
        for line in Watcher(study, settings).log_lines(numbers[0], follow=follow):
            print(line, end="", flush=follow)


def show(
    words: Annotated[list[str], typer.Argument(metavar="SPACE... [N]", help=f"{_SPACES}, then a trial.")],
    sets: Set = None,
    storage: Storage = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Show a trial, by default the best: its values, its folder and the command line that repeats it."""
    from hpsearch.job.watching import Watcher

    spaces, numbers = _with_numbers(words)
    if len(numbers) > 1:
        raise InputError("Give one trial's number, or none for the best trial.")
    with reading_study(spaces, sets, storage, output) as (study, settings):
        details = Watcher(study, settings).details(numbers[0] if numbers else None)
    if as_json:
        places = {"folder": details.folder, "log": details.log, "command": details.command}
        state = {"outcome": "queued"} if details.is_queued else {}
        print(json.dumps(trial_row(details.record) | state | places, indent=2, default=str))
        return
    for name, text in _rows(details, study.objective):
        if text:
            print(f"{name:<10} {text}")


def add(
    words: Annotated[
        list[str], typer.Argument(metavar="SPACE... NAME=VALUE...", help=f"{_SPACES}, then values in YAML.")
    ],
    sets: Set = None,
    storage: Storage = None,
    output: Output = None,
) -> None:
    """Queue a configuration, to run next. Settings that it leaves out are drawn at random."""
    from hpsearch.search.additions import checked_params
    from hpsearch.storage.steering import enqueue

    spaces = [words[0], *(word for word in words[1:] if "=" not in word and Path(word).is_file())]
    values = _values([word for word in words if word not in spaces])
    with reading_study(list(map(Path, spaces)), sets, storage, output) as (study, _):
        params = checked_params(study, values)
        print(f"Trial {enqueue(study, params)} is queued: {pairs(params)}")
        _say_when_the_queue_runs(study)


def stop(
    words: Annotated[list[str], typer.Argument(metavar="SPACE... [N...]", help=f"{_SPACES}, then trials.")],
    sets: Set = None,
    storage: Storage = None,
    output: Output = None,
) -> None:
    """Stop those trials for good. With none, end the search once the running trials have ended."""
    from hpsearch.storage.steering import end_search, stop_trials

    spaces, numbers = _with_numbers(words)
    with reading_study(spaces, sets, storage, output) as (study, _):
        if not numbers:
            end_search(study)
            running = ", ".join(map(str, study.workers()))
            when = f"once these trials have ended: {running}" if running else "now, since no trial is running"
            print(f"The search ends {when}. A later `hpsearch run` goes on with it.")
            return
        stopped, records = stop_trials(study, numbers), {each.number: each for each in study.trials()}
    for each in numbers:
        ended = f"Trial {each} is not running: its state is {outcome_words(records[each])}."
        print(f"Trial {each} is stopped." if each in stopped else ended)


def discard(
    words: Annotated[list[str], typer.Argument(metavar="SPACE... N...", help=f"{_SPACES}, then trials.")],
    again: Annotated[bool, typer.Option("--again", help="Run each anew, in a fresh folder.")] = False,
    sets: Set = None,
    storage: Storage = None,
    output: Output = None,
) -> None:
    """Take trials out of the ranking, the sampler, the pruner and the budget. They stay in the database."""
    from hpsearch.storage.export_folder import export_of
    from hpsearch.storage.steering import discard_trials

    spaces, numbers = _with_numbers(words)
    if not numbers:
        raise InputError("Give the trials to discard, as in: hpsearch discard space.yaml 3 7")
    with reading_study(spaces, sets, storage, output) as (study, settings):
        queued = discard_trials(study, numbers, again=again)
        for each, anew in queued.items():
            print(
                f"Trial {each} is discarded" + ("." if anew is None else f", and runs anew as trial {anew}.")
            )
        if again:
            _say_when_the_queue_runs(study)
    if (exported := export_of(study.name, settings.output).get("trial")) in queued:
        print(f"best/ holds trial {exported} until the next `hpsearch run` or `hpsearch export`.")


def _with_numbers(words: Sequence[str]) -> tuple[list[Path], list[int]]:
    """The first word is a path even if it is a number. Later ones are files, and then trials."""
    numbers = [word for word in words[1:] if word.isdecimal()]
    layers = [Path(word) for word in words[1:] if not word.isdecimal()]
    if stray := next((each for each in layers if not each.exists()), None):
        raise InputError(f'"{stray}" is neither a space file nor the number of a trial.')
    return [Path(words[0]), *layers], list(dict.fromkeys(map(int, numbers)))


def _values(words: Sequence[str]) -> dict[str, Any]:
    from hpsearch.config.documents import parse_document

    values: dict[str, Any] = {}
    for word in words:
        if not (found := re.fullmatch(r"([^=]+)=(.*)", word, re.DOTALL)):
            raise InputError(f'"{word}" is neither a space file nor NAME=VALUE, such as lr=0.01.')
        if found[1] in values:
            raise InputError(f"{found[1]} is given twice.")
        values[found[1]] = found[2] and parse_document(found[2], found[1], Path.cwd(), with_lines=False).value
    return values


def _say_when_the_queue_runs(study: "StudyView") -> None:
    from hpsearch.config.study import StudySettings

    running, budget = study.workers(), StudySettings.model_validate(study.stored_settings["study"]).budget
    if budget and study.done() + len(running) >= budget:
        print(f"The budget of {budget} is used up, so it waits for a run with a higher --trials.")
    elif not running:
        print("No trial is running. The next `hpsearch run` starts with it.")


def _rows(details: "TrialDetails", objective: str) -> list[tuple[str, object]]:
    record, command = details.record, details.command or ""
    state = "queued" if details.is_queued else outcome_words(record) + " (outdated)" * record.is_outdated
    settings = [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in record.params.items()]
    value = record.value is not None and f"{objective} {number(record.value)}{at_epoch(record.best_epoch)}"
    return [
        ("Trial", f"{record.number}, {state}"),
        ("Reason", record.reason),
        ("Value", value),
        ("Metrics", pairs({name: each for name, each in record.metrics.items() if name != objective})),
        *(("" if index else "Settings", text) for index, text in enumerate(settings)),
        ("Seed", not details.is_queued and str(record.seed)),
        ("Folder", details.folder),
        ("Log", details.log),
        ("Repeat", command),
        ("", HIDDEN in command and f"Put each hidden value in place of its {HIDDEN}."),
        (
            "",
            command
            and record.is_outdated
            and "It ran before an edit. This line runs the command as it is now.",
        ),
    ]
