"""Creating, resuming and looking at a study."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection

from hpsearch.errors import InputError, SettingError, did_you_mean
from hpsearch.spec.free_space import FreeSpace
from hpsearch.spec.search_space import SearchSpace
from hpsearch.spec.settings import Settings, Sized, has_own_code
from hpsearch.spec.space import Space
from hpsearch.study import identity, tables
from hpsearch.study.checking import check_study, start_with, starts_of
from hpsearch.study.database import Database, Notice, Unavailable
from hpsearch.study.shared import SharedStudy
from hpsearch.study.spaces import Spaces
from hpsearch.study.url import StorageUrl, parse_url
from hpsearch.study.view import StudyView
from hpsearch.trial import Params

_READ_PATIENCE = 20.0


class NoStudy(InputError):
    """Nothing has been run yet under this name in this storage."""


def open_study(
    settings: Settings,
    fingerprint: Mapping[str, str],
    *,
    notice: Notice | None = None,
    code: str | None = None,
    sized: Sized | None = None,
    searches: bool = True,
) -> SharedStudy:
    """Create the study, or resume it unless the objective or an entry of `fingerprint` has changed.

    Any number of processes may call this at once. `notice` is told of waits for the database.
    `code` is a digest of the user's code, if that defines parameters as it runs.
    `sized` gives the settings with a built-in space, here for the study's first timeout and its edition.
    Only a command that `searches` changes the study's stored settings.
    """
    check_study(settings, code is not None)
    address, name = parse_url(settings.storage_url), settings.study.name
    warm_start = _warm_start(settings, address, code is not None)

    def join(connection: Connection) -> tuple[identity.Identity, Spaces, Settings]:
        with database.alone(connection):
            if not tables.has_schema(connection):
                tables.create_schema(connection)
            found = identity.find(connection, name) or identity.create(
                connection, settings, fingerprint, warm_start
            )
            identity.refuse_changes(found, settings.objectives, fingerprint)
            tables.lock_study(connection, found.id)
            own = settings
            if sized:
                own = sized(identity.first_timeout(connection, found.id, settings), found.edition)
            # An average needs trials that finish and differ, which `auto` would prune or never draw.
            if found.edition == 1 or own.export.ensemble > 1:
                own = own.model_copy(update={"study": own.study.with_tpe_and_median()})
            spaces = Spaces(found.id, own.space, code)
            if searches:
                identity.store_settings(connection, found.id, own, spaces.planned_trials(own.study.budget))
                spaces.register(connection)
        return found, spaces, own

    with _closed_on_error(Database(address, notice=notice)) as database:
        found, spaces, own = database.write(join)
        first = [*start_with(own, code is not None), *(warm_start or found.warm_start), *starts_of(own.space)]
        return SharedStudy(database, found, spaces, own, first)


def read_study(settings: Settings) -> StudyView:
    """Open the study without creating or changing anything. It needs no data. Raises `NoStudy`."""
    return _read(parse_url(settings.storage_url), settings.study.name, settings.space)


def study_in(folder: Path) -> dict[str, str]:
    """The keys of `study` that an output folder stands for."""
    found = {"name": folder.resolve().name}
    with suppress(OSError, ValueError, KeyError):
        found["name"] = json.loads((folder / "best" / "info.json").read_bytes())["study"]
    if (file := folder / "study.db").is_file():
        found["storage"] = str(file)
        with suppress(NoStudy), _read(parse_url(str(file)), None, Space()) as only:
            found["name"] = only.name
    return found


def _read(address: StorageUrl, name: str | None, space: SearchSpace) -> StudyView:
    """With no name, the storage's only study."""
    if address.file and not address.file.is_file():
        raise NoStudy(f"There is no study at {address}. `hpsearch run` starts one.")
    with _closed_on_error(Database(address, read_only=True)) as database:
        database.patience = lambda: _READ_PATIENCE
        names = database.read(lambda each: tables.study_names(each) if tables.has_schema(each) else [])
        if name is None and len(names) != 1:
            raise NoStudy(f"{address} holds {len(names)} studies, so give a name: {', '.join(names)}.")
        wanted = name or names[0]
        if (found := database.read(lambda connection: identity.find(connection, wanted))) is None:
            hint = (
                did_you_mean(wanted, names, otherwise="It holds") if names else "`hpsearch run` starts one."
            )
            raise NoStudy(f'There is no study "{wanted}" in {address}. {hint}')
        if stored := found.settings:  # A built-in space depends on the data, and a folder names no space.
            space = (FreeSpace if has_own_code(stored) else Space).model_validate(stored["space"])
        return StudyView(database, found, Spaces(found.id, space))


def _warm_start(settings: Settings, own: StorageUrl, defined_by_run: bool) -> list[Params]:
    """The earlier study's best configurations. Its values are not carried over: the data may differ."""
    if (source := settings.study.warm_start_from) is None:
        return []
    # A resumed study has them stored, and must not depend on the earlier one being still there.
    with suppress(NoStudy, Unavailable), _read(own, settings.study.name, settings.space) as resumed:
        if resumed.was_warm_started:
            return []
    try:
        with _read_source(settings, own) as earlier:
            earlier.done()
            if not (best := earlier.history.ranked()[: source.trials]):
                raise InputError(f'the study "{earlier.name}" has no complete trial.')
            spelt = [earlier.space(trial.number).spell_out(trial.params) | trial.params for trial in best]
    except InputError as error:
        problem = error.problem if isinstance(error, SettingError) else str(error)
        raise SettingError(("study", "warm_start_from"), problem) from None
    # Numbers are moved into range, and unknown choices left open.
    known = settings.space.dimensions()
    return [
        {name: value for name, value in trial.params.items() if defined_by_run and name not in known}
        | {name: fit for name, each in known.items() if (fit := each.fit(values.get(name))) is not None}
        for trial, values in zip(best, spelt, strict=True)
    ]


def _read_source(settings: Settings, own: StorageUrl) -> StudyView:
    source = settings.study.warm_start_from
    assert source is not None
    if source.storage:
        in_folder = Path(source.storage, "study.db")
        is_folder = "://" not in source.storage and in_folder.parent.is_dir()
        return _read(parse_url(str(in_folder) if is_folder else source.storage), source.name, settings.space)
    try:
        return _read(own, source.name, settings.space)
    except NoStudy:
        # By default each study has a database of its own, in a folder named after it.
        sibling = settings.output.parent / (source.name or "") / "study.db"
        if not sibling.is_file():
            raise
        return _read(parse_url(str(sibling)), source.name, settings.space)


@contextmanager
def _closed_on_error(database: Database) -> Iterator[Database]:
    try:
        yield database
    except BaseException:
        database.close()
        raise
