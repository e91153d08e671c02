"""The commands that train: run, worker, export and train."""

import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hpsearch.cli.options import (
    Json,
    KeepResults,
    Output,
    Ray,
    Set,
    SpaceFiles,
    Storage,
    Timeout,
    Trials,
    WorkerCount,
    settings_from,
)

if TYPE_CHECKING:
    from hpsearch.base.listener import Listener
    from hpsearch.config.origins import Origins
    from hpsearch.config.settings import Settings
    from hpsearch.job.steps import Summary

_RESUME = "Finished trials are saved. Run the same command again to resume."


def run(
    spaces: SpaceFiles,
    sets: Set = None,
    trials: Trials = None,
    timeout: Timeout = None,
    workers: WorkerCount = None,
    storage: Storage = None,
    output: Output = None,
    ray: Ray = None,
    keep_results: KeepResults = False,
    no_export: Annotated[bool, typer.Option("--no-export", help="Stop after the search.")] = False,
    as_json: Json = False,
) -> None:
    """Search or resume, then retrain the best trial and export it."""
    loaded = settings_from(
        spaces, sets, trials=trials, timeout=timeout, workers=workers, storage=storage, output=output, ray=ray
    )
    from hpsearch.job.steps import run_search

    _perform(
        loaded,
        lambda settings, listeners: run_search(
            settings, listeners, export=not no_export, keep_results=keep_results
        ),
        as_json,
        _RESUME,
    )


def worker(
    spaces: SpaceFiles,
    sets: Set = None,
    trials: Trials = None,
    timeout: Timeout = None,
    workers: WorkerCount = None,
    storage: Storage = None,
    output: Output = None,
    ray: Ray = None,
    keep_results: KeepResults = False,
    as_json: Json = False,
) -> None:
    """Join a study and run trials until its budget is spent. Exports nothing."""
    run(
        spaces,
        sets,
        trials,
        timeout,
        workers,
        storage,
        output,
        ray,
        keep_results,
        no_export=True,
        as_json=as_json,
    )


def export(
    spaces: SpaceFiles,
    trial: Annotated[int | None, typer.Option(metavar="N", help="This trial, instead of the best.")] = None,
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the model here, and leave best/ as it is.")
    ] = None,
    sets: Set = None,
    timeout: Timeout = None,
    workers: WorkerCount = None,
    storage: Storage = None,
    output: Output = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Retrain and export from an existing study, without searching."""
    loaded = settings_from(
        spaces, sets, timeout=timeout, workers=workers, storage=storage, output=output, ray=ray
    )
    from hpsearch.job.steps import export_study

    _perform(loaded, lambda settings, listeners: export_study(settings, listeners, trial, to), as_json)


def train(
    spaces: SpaceFiles,
    params: Annotated[Path, typer.Option(metavar="FILE", help="The configuration, as JSON or YAML.")],
    sets: Set = None,
    timeout: Timeout = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Train and export one fixed configuration, with no search."""
    from hpsearch.config.loading import names_a_model
    from hpsearch.models.settings.fixed_params import read_fixed_params, read_model_params
    from hpsearch.models.train import train_fixed

    has_model = names_a_model(spaces, sets or ())
    layer, given = read_model_params(params) if has_model else (read_fixed_params(params), {})
    loaded = settings_from([*spaces, layer], sets, timeout=timeout, workers="1", output=output)
    _perform(loaded, lambda settings, listeners: train_fixed(settings, listeners, given), as_json)


def _perform(
    loaded: "tuple[Settings, Origins]",
    work: "Callable[[Settings, list[Listener]], Summary]",
    as_json: bool,
    after_interrupt: str = "Any earlier export is as it was.",
) -> None:
    from hpsearch.cli.summary import print_summary
    from hpsearch.reporting.terminal import Display

    settings, origins = loaded
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with origins.locating(), Display(settings.study.timeout) as display:
            finished = work(settings, [display])
    except KeyboardInterrupt:
        print(f"Stopped. {after_interrupt}", file=sys.stderr)
        raise typer.Exit(130) from None
    print_summary(finished, as_json)
