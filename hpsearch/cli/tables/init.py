"""`init` and `check`: the commands that read a table and train nothing."""

import json
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hpsearch.base.errors import InputError, printable
from hpsearch.cli import options

if TYPE_CHECKING:
    from hpsearch.tabular.data.summary import ColumnSummary


def init(
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help="Files or globs, or a database URL.")],
    label: Annotated[list[str], typer.Option(metavar="COLUMN", help="The column to predict. Repeatable.")],
    query: Annotated[
        str | None, typer.Option(metavar="SQL", help="The SELECT to run on the database.")
    ] = None,
    sets: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="data.KEY=VALUE", help="Set a key under data. Repeatable."),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write, or - for stdout.")
    ] = Path("space.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a commented space file for a table."""
    from hpsearch.cli.tables.starter import PASSWORD_VARIABLE, starter_text
    from hpsearch.config.loading import load_settings, override
    from hpsearch.tabular.data.table import load_table
    from hpsearch.tabular.settings.sources import is_database

    to_stdout = str(output) == "-"
    if not to_stdout and output.exists() and not force:
        raise InputError(
            f"{output}: already exists. Choose another name with -o, or replace it with --force."
        )
    if query is None and is_database(data[0]):
        raise InputError('To read a database, add --query "SELECT ...".')
    if query is not None and len(data) > 1:
        raise InputError("--query takes one database URL as DATA.")
    for given in sets or ():
        if not given.startswith("data."):
            raise InputError(f"--set {given.partition('=')[0]}: init sets only the keys under data.")
    train = data if query is None else {"url": data[0], "query": query}
    arguments = [override("data.train", train, "DATA"), override("data.label", label, "--label")]
    settings, origins = load_settings([], [*arguments, *(sets or ())])
    with origins.locating():
        table = load_table(settings.data)

    text = starter_text(settings, table, Path.cwd() if to_stdout else output.absolute().parent)
    for note in table.notes:
        print(note, file=sys.stderr)
    if PASSWORD_VARIABLE in text:
        print(f"The password is not in the file. Put it in {PASSWORD_VARIABLE}.", file=sys.stderr)
    if to_stdout:
        typer.echo(text.encode(), nl=False)  # A space file is UTF-8 in any locale.
        return
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output}: cannot be written: {error.strerror}.") from None
    print(f"Wrote {output}. Next: hpsearch run {shlex.quote(str(output))}")


def check(
    spaces: options.SpaceFiles,
    sets: options.Set = None,
    trials: options.Trials = None,
    timeout: options.Timeout = None,
    workers: options.WorkerCount = None,
    storage: options.Storage = None,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Validate space files against their data, and show how each column is read."""
    from hpsearch.base.objective import direction_of
    from hpsearch.job.planning import check_job
    from hpsearch.search.checking import check_study
    from hpsearch.tabular.data.summary import summarize

    flags: dict[str, Any] = {"timeout": timeout, "workers": workers, "storage": storage, "output": output}
    settings, origins = options.settings_from(spaces, sets, trials=trials, **flags)
    with origins.locating():
        plan, table = check_job(settings)
        check_study(settings := plan.settings, plan.code is not None)
    if isinstance(table, dict):  # A function or a command has no table, and describes itself.
        facts = table | {
            "objective": ", ".join(f"{each} ({direction_of(each)})" for each in settings.objectives)
        }
        readings = settings.space.readings()
        lines = [f"{key.capitalize()}: {text}" for key, text in facts.items() if key != "space"]
        lines += (
            ["Parameters:", *(f"  {name}: {text}" for name, text in readings.items())] if readings else []
        )
        print(json.dumps(facts | {"parameters": readings}, indent=2) if as_json else "\n".join(lines))
        return
    columns = summarize(table) if table.features else []
    if as_json:
        report = {
            "task": table.label.task,
            "label": table.label.column,
            "classes": table.label.classes,
            "objective": settings.objective,
            "rows": table.row_counts,
            "folds": settings.data.folds,
            "columns": [asdict(column) for column in columns],
            "notes": table.notes,
            "fingerprint": table.fingerprint,
        }
        print(json.dumps(report, indent=2))
        return
    rows = ", ".join(f"{count:,} {role}" for role, count in table.row_counts.items() if count)
    if folds := settings.data.folds:
        held_out = f", {count:,} test" if (count := table.row_counts["test"]) else ""
        rows = f"{sum(table.row_counts.values()) - count:,} in {folds} folds{held_out}"
    print(f"Task: {table.label.task}, ranked by {settings.objective}\nRows: {rows}\n")
    if columns:
        _print_columns(columns)
    if table.notes:
        print("", *table.notes, sep="\n")


def _print_columns(columns: "list[ColumnSummary]") -> None:
    """With `print`, to which no text from the data is markup."""
    from rich.cells import cell_len

    lines = [("column", "kind", "missing", "examples")]
    for column in columns:
        detail = column.reason or column.categories
        missing = "<1%" if 0 < column.missing < 0.01 else f"{column.missing:.0%}"
        examples = " | ".join(printable(example, 24) for example in column.examples)
        kind = f"{column.kind} ({detail})" if detail else column.kind
        lines.append((printable(column.name), kind, missing.rjust(len("missing")), examples))
    widths = [max(cell_len(line[at]) for line in lines) for at in range(4)]
    for line in lines:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(cells).rstrip())
