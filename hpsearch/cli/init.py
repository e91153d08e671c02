"""`init`: a first space file, for a training script or for a table."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from hpsearch.base.errors import InputError
from hpsearch.config.kinds import require_packages


def init(
    data: Annotated[
        list[str] | None, typer.Argument(metavar="[DATA]...", help="A table: files, globs or a database URL.")
    ] = None,
    command: Annotated[
        str | None, typer.Option(metavar="LINE", help='How you train now, such as "python train.py".')
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The command's YAML, JSON or TOML file of settings.")
    ] = None,
    objective: Annotated[
        str | None,
        typer.Option(metavar="NAME[:min|:max]", help="The command's metric that ranks the trials."),
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="The table's column to predict. Repeatable.")
    ] = None,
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
    """Write a commented space file for a training script, or for a table."""
    to_stdout = str(output) == "-"
    if not to_stdout and output.exists() and not force:
        raise InputError(
            f"{output}: already exists. Choose another name with -o, or replace it with --force."
        )
    folder, name = Path.cwd() if to_stdout else output.absolute().parent, shlex.quote(str(output))
    next_step = f"Next: hpsearch run {name}"
    if command is not None:
        from hpsearch.trials.command.options.draft import draft_for
        from hpsearch.trials.command.options.text import notes_on, text_of

        if data or label or query or sets:
            raise InputError(
                "--command takes the whole line in quotes, and no table, --label, --query or --set."
            )
        draft = draft_for(command, folder, config, objective)
        text = text_of(draft)
        print(*notes_on(draft), sep="\n", file=sys.stderr)
        if not draft.is_ready:
            next_step = f"Fill in what it marks with TODO, then: hpsearch check {name} --try"
    elif config or objective:
        raise InputError("--config and --objective describe a script. Give its line with --command.")
    elif data and label:
        require_packages("data")
        from hpsearch.cli.tables.init import text_for_table

        text = text_for_table(data, label, query, sets, folder)
    else:
        raise InputError('Give a script, as --command "python train.py", or a table, as DATA --label COLUMN.')
    if to_stdout:
        typer.echo(text.encode(), nl=False)  # A space file is UTF-8 in any locale.
        return
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output}: cannot be written: {error.strerror}.") from None
    print(f"Wrote {output}. {next_step}")
