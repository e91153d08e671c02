"""`init` for a table."""

import sys
from pathlib import Path

from hpsearch.base.errors import InputError
from hpsearch.cli.tables.starter import PASSWORD_VARIABLE, starter_text
from hpsearch.config.loading import load_settings, override
from hpsearch.tabular.data.table import load_table
from hpsearch.tabular.settings.sources import is_database


def text_for_table(
    data: list[str], label: list[str], query: str | None, sets: list[str] | None, folder: Path
) -> str:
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

    text = starter_text(settings, table, folder)
    for note in table.notes:
        print(note, file=sys.stderr)
    if PASSWORD_VARIABLE in text:
        print(f"The password is not in the file. Put it in {PASSWORD_VARIABLE}.", file=sys.stderr)
    return text
