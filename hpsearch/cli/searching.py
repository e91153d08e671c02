"""The commands that take a space file as a job: check, run, worker and export."""

import json
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hpsearch.base.errors import InputError
from hpsearch.cli.options import (
    Json,
    KeepResults,
    Output,
    Ray,
    Set,
    Slurm,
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


def check(
    spaces: SpaceFiles,
    sets: Set = None,
    trials: Trials = None,
    timeout: Timeout = None,
    workers: WorkerCount = None,
    storage: Storage = None,
    output: Output = None,
    is_tried: Annotated[
        bool,
        typer.Option("--try", help="Run a command's defaults until the first report, and show what is read."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Find the mistakes that a run would, and show how the space file and its data are read."""
    loaded = settings_from(
        spaces, sets, trials=trials, timeout=timeout, workers=workers, storage=storage, output=output
    )
    from hpsearch.job.planning import check_job

    settings, origins = loaded
    with origins.locating():
        facts, text = check_job(settings)
        if is_tried:
            from hpsearch.trials.command.trying import try_defaults

            signal.signal(signal.SIGTERM, signal.default_int_handler)
            facts, text = try_defaults(settings, lambda line: print(line, file=sys.stderr))
    print(json.dumps(facts, indent=2) if as_json else text)
    if is_tried and facts["problem"]:
        raise typer.Exit(1)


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
    slurm: Slurm = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="With --slurm, make this command a job too, and return at once.")
    ] = False,
) -> None:
    """Search or resume, then export the best trial."""
    loaded = settings_from(
        spaces,
        sets,
        trials=trials,
        timeout=timeout,
        workers=workers,
        storage=storage,
        output=output,
        ray=ray,
        slurm=slurm,
    )
    if detach:
        _detach(loaded, as_json)
        return
    from hpsearch.job.steps import run_search

    perform(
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
    slurm: Slurm = False,
    as_json: Json = False,
) -> None:
    """Export from an existing study, without searching."""
    loaded = settings_from(
        spaces, sets, timeout=timeout, workers=workers, storage=storage, output=output, ray=ray, slurm=slurm
    )
    from hpsearch.job.steps import export_study

    perform(loaded, lambda settings, listeners: export_study(settings, listeners, trial, to), as_json)


def _detach(loaded: "tuple[Settings, Origins]", as_json: bool) -> None:
    from hpsearch.launchers.slurm.detaching import detach
    from hpsearch.launchers.slurm.request import job_name

    settings, origins = loaded
    if not settings.slurm.enabled:
        raise InputError("--detach makes the command a Slurm job, so it needs --slurm.")
    with origins.locating():
        id, log = detach(settings, [word for word in sys.argv[1:] if word != "--detach"])
    if as_json:
        print(json.dumps({"job": id, "log": str(log)}, indent=2))
    else:
        print(f"The search runs as job {id}, and prints to {log}.")
        print(f"`hpsearch status` follows it, and `scancel --name={job_name(settings)}` ends it.")


def perform(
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
