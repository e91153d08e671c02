"""The commands that pass a search's results on: report and relay."""

import os
import signal
import sys
from typing import Annotated

import typer

from hpsearch.base.errors import RunError, SettingError
from hpsearch.cli.options import Output, Set, SpaceFiles, Storage, settings_from, study_settings_from


def report(spaces: SpaceFiles, sets: Set = None, storage: Storage = None, output: Output = None) -> None:
    """Write report.html from the study and its export as they are now, and print its path."""
    settings, origins = study_settings_from(spaces, sets, storage, output)
    from hpsearch.reporting.session import report_study

    with origins.locating():
        print(report_study(settings))


def relay(
    spaces: SpaceFiles,
    subscription: Annotated[
        str | None, typer.Option(metavar="NAME", help="Created if it is not there. Default: <topic>-mlflow.")
    ] = None,
    drain: Annotated[bool, typer.Option("--drain", help="Stop once no message is waiting.")] = False,
    sets: Set = None,
    output: Output = None,
) -> None:
    """Move the metrics that searches publish to Pub/Sub into MLflow."""
    settings, origins = settings_from(spaces, sets, output=output)
    from hpsearch.reporting.tracking.mlflow_server import Server
    from hpsearch.reporting.tracking.pubsub import Topic
    from hpsearch.reporting.tracking.relay import Relay
    from hpsearch.reporting.tracking.session import require_trackers

    def notice(text: str) -> None:
        print(text, file=sys.stderr)

    with origins.locating():
        if settings.tracking.pubsub is None:
            raise SettingError(("tracking", "pubsub"), "it is not set, so there is nothing to relay.")
        require_trackers(settings)
        topic = Topic(*settings.tracking.pubsub.resolved())
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    mover = Relay(Server.of(settings), topic, subscription, notice)
    notice(f"Relaying {mover.subscription} to MLflow.")
    try:
        mover.drain() if drain else mover.serve()
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    finally:
        print(f"Messages delivered: {mover.tally.delivered}. Dropped: {mover.tally.dropped}.")
    if left := len(mover.tally.left):
        raise RunError(f"Messages left, since this MLflow lacks their runs: {left}. Check tracking.mlflow.")
