"""The arguments and options that several commands share."""

from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hpsearch.base.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from hpsearch.config.loading import Layer
    from hpsearch.config.origins import Origins
    from hpsearch.config.settings import Settings
    from hpsearch.storage.view import StudyView

SpaceFiles = Annotated[
    list[Path], typer.Argument(metavar="SPACE...", help="Space files. Later ones override earlier ones.")
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY.PATH=VALUE", help="Override any key. The value is YAML. Repeatable."),
]
Trials = Annotated[
    int | None, typer.Option(help="The total number of trials, over all workers and restarts.")
]
Timeout = Annotated[str | None, typer.Option(metavar="DURATION", help="Wall clock, such as 90s, 10m or 2h.")]
WorkerCount = Annotated[
    str | None, typer.Option(metavar="N|auto", help="Trials at a time, here or on the cluster.")
]
Storage = Annotated[str | None, typer.Option(metavar="URL", help="The study's database.")]
Output = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder for the results.")]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Train on a Ray cluster: HOST:PORT, auto or local.")
]
Slurm = Annotated[bool, typer.Option("--slurm", help="Run the trials as jobs of this Slurm cluster.")]
KeepResults = Annotated[
    bool,
    typer.Option(
        "--keep-results", help="The latest edit changed no result, so earlier trials may still win."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def settings_from(
    spaces: "Sequence[Layer]",
    sets: list[str] | None = None,
    *,
    trials: int | None = None,
    timeout: str | None = None,
    workers: str | None = None,
    storage: str | None = None,
    output: Path | None = None,
    ray: str | None = None,
    slurm: bool = False,
    needs_kind: bool = True,
) -> "tuple[Any, Origins]":
    """Work with the result inside `origins.locating()`, so that errors name their file and line."""
    from hpsearch.config.loading import load_settings, override

    if folder := next((each for each in spaces if isinstance(each, Path) and each.is_dir()), None):
        raise InputError(
            f"{folder}: this is a folder. Give the space file, and any output folder as --output."
        )
    flags = {
        "study.trials": trials,
        "study.timeout": timeout,
        "study.workers": int(workers) if workers and workers.isdecimal() else workers,
        "study.storage": storage,
        "output": output,
    }
    given = [
        override(key, value, f"--{key.split('.')[-1]}") for key, value in flags.items() if value is not None
    ]
    given += [] if ray is None else [override("ray.address", ray, "--ray")]
    given += [override("slurm.enabled", True, "--slurm")] if slurm else []
    return load_settings(spaces, [*(sets or []), *given], needs_kind=needs_kind)


def study_settings_from(
    spaces: list[Path], sets: list[str] | None, storage: str | None, output: Path | None
) -> "tuple[Settings, Origins]":
    """For the commands that only read a study, to which its output folder is as good as its space file."""
    if not spaces[0].is_dir():
        return settings_from(spaces, sets, storage=storage, output=output)
    from hpsearch.storage.reading import study_in

    layer = {"study": study_in(spaces[0]), "output": spaces[0]}
    return settings_from([layer, *spaces[1:]], sets, storage=storage, output=output, needs_kind=False)


@contextmanager
def reading_study(
    spaces: list[Path], sets: list[str] | None, storage: str | None, output: Path | None
) -> "Iterator[tuple[StudyView, Settings]]":
    settings, origins = study_settings_from(spaces, sets, storage, output)
    from hpsearch.storage.reading import read_study

    with origins.locating(), read_study(settings) as study:
        yield study, settings
