"""`init` for a table."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from hpsearch.base.errors import InputError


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
