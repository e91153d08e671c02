"""The `hpsearch` command: its subcommands, and how errors become exit statuses."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated

import typer

from hpsearch.base.distribution import own_version
from hpsearch.base.errors import HpsearchError, InputError
from hpsearch.cli import init, inspect, reporting, searching, steering
from hpsearch.cli.tables import predicting, serving, training
from hpsearch.config.kinds import require_packages

app = typer.Typer(
    help="Finds the best settings of your training script or model, or a good model for your table.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Typer's panels show a flag as if it took a value.
    # Tracebacks with local variables would show database passwords.
    pretty_exceptions_enable=False,
)

_FOR_ANY_SEARCH: list[Callable[..., None]] = [
    *(init.init, searching.check, searching.run, searching.worker, searching.export),
    *(inspect.status, inspect.trials, inspect.dashboard, reporting.report, reporting.relay),
    *(steering.logs, steering.show, steering.add, steering.stop, steering.discard),
]
_FOR_TABLES: list[Callable[..., None]] = [
    training.train,
    training.refit,
    predicting.predict,
    predicting.evaluate,
    serving.serve,
]
for command in (*_FOR_ANY_SEARCH, *_FOR_TABLES):  # Click would cut a summary that does not fit its line.
    summary = (command.__doc__ or "").partition("\n")[0]
    app.command(short_help=summary + " Not in hpsearch-core." * (command in _FOR_TABLES))(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"hpsearch {own_version()}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    if context.invoked_subcommand in [each.__name__ for each in _FOR_TABLES]:
        require_packages("data")


def _worker_for(command: list[str]) -> AbstractContextManager[None]:
    if not {*command} & {"run", "worker", "export", "train", "refit"}:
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
