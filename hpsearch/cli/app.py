"""The `hpsearch` command: its subcommands, and how errors become exit statuses."""

import atexit
import gc
import io
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version
from typing import Annotated

import typer

from hpsearch.base.errors import HpsearchError, InputError
from hpsearch.cli import inspect, reporting, searching
from hpsearch.cli.tables import init, predicting, serving

app = typer.Typer(
    help="From a table and a search space to a trained, exported Keras model.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Typer's panels show a flag as if it took a value.
    # Tracebacks with local variables would show database passwords.
    pretty_exceptions_enable=False,
)

for command in (
    init.init,
    init.check,
    searching.run,
    searching.worker,
    inspect.status,
    inspect.trials,
    inspect.dashboard,
    reporting.report,
    searching.export,
    searching.train,
    predicting.predict,
    predicting.evaluate,
    serving.serve,
    reporting.relay,
):
    app.command()(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"hpsearch {version('hpsearch')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _worker_for(command: list[str]) -> AbstractContextManager[None]:
    if not {*command} & {"run", "worker", "export", "train"}:
        return nullcontext()
    from hpsearch.launchers.local import spare_worker

    return spare_worker()


def main() -> None:
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        # Python could put no accent in a path, an argument or a variable. Workers inherit the setting.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack a character of the user's data.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Most objects come from imports and never die, so scanning them all, now or at exit, is time wasted.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
    try:
        with _worker_for(sys.argv[1:2]):
            app()
    except HpsearchError as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
