"""Opens a study to look at it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hpsearch.base.errors import InputError, did_you_mean
from hpsearch.config.free_space import FreeSpace
from hpsearch.config.kinds import kind_named_in
from hpsearch.config.search_space import SearchSpace
from hpsearch.config.settings import Settings
from hpsearch.storage import identity, sql
from hpsearch.storage.database import Database
from hpsearch.storage.schema import has_schema
from hpsearch.storage.spaces import Spaces
from hpsearch.storage.url import StorageUrl, parse_url
from hpsearch.storage.versions import Versions
from hpsearch.storage.view import StudyView

_READ_PATIENCE = 20.0


class NoStudy(InputError):
    """Nothing has been run yet under this name in this storage."""


def read_study(settings: Settings) -> StudyView:
    """Open the study without creating or changing anything. It needs no data. Raises `NoStudy`."""
    try:
        return read_at(parse_url(settings.storage_url), settings.study.name, settings.space)
    except NoStudy:
        if not detached_scripts(settings):
            raise
    raise NoStudy(
        "The search has not begun: it waits in Slurm's queue. If `squeue --me` does not list it, "
        "it was cancelled or could not start, and `hpsearch run` starts it again."
    )


def detached_scripts(settings: Settings) -> list[Path]:
    """`--detach` leaves one until its last job has run."""
    return list(settings.output.glob("logs/slurm/command-*.sh"))


def study_in(folder: Path) -> dict[str, str]:
    """The keys of `study` that an output folder stands for."""
    found = {"name": folder.resolve().name}
    with suppress(OSError, ValueError, KeyError):
        found["name"] = json.loads((folder / "best" / "info.json").read_bytes())["study"]
    if (file := folder / "study.db").is_file():
        found["storage"] = str(file)
        with suppress(NoStudy), read_at(parse_url(str(file)), None, FreeSpace()) as only:
            found["name"] = only.name
    return found


def read_at(address: StorageUrl, name: str | None, space: SearchSpace) -> StudyView:
    """With no name, the storage's only study."""
    if address.file and not address.file.is_file():
        raise NoStudy(f"There is no study at {address}. `hpsearch run` starts one.")
    with closed_on_error(Database(address, read_only=True)) as database:
        database.patience = lambda: _READ_PATIENCE
        names = database.read(lambda each: sql.study_names(each) if has_schema(each) else [])
        if name is None and len(names) != 1:
            raise NoStudy(f"{address} holds {len(names)} studies, so give a name: {', '.join(names)}.")
        wanted = name or names[0]
        if (found := database.read(lambda connection: identity.find(connection, wanted))) is None:
            hint = (
                did_you_mean(wanted, names, otherwise="It holds") if names else "`hpsearch run` starts one."
            )
            raise NoStudy(f'There is no study "{wanted}" in {address}. {hint}')
        form: Any = kind.Settings if (kind := kind_named_in(found.settings)) else Settings
        # Format 1 could store two choices alike, having cut off their secrets.
        with suppress(ValueError):
            if kind:  # A default space depends on the data, and a folder names no space.
                space = form.model_fields["space"].annotation.from_stored(found.settings["space"])
        spaces = Spaces(found.id, space)
        versions = database.read(lambda connection: Versions(connection, found.id, spaces))
        return StudyView(database, found, spaces, versions, form.is_validated)


@contextmanager
def closed_on_error(database: Database) -> Iterator[Database]:
    try:
        yield database
    except BaseException:
        database.close()
        raise
