"""Creating, resuming and looking at a study."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from optuna.trial import TrialState
from sqlalchemy import Connection

from hpsearch.errors import InputError, SettingError, counted, did_you_mean
from hpsearch.spec.dimensions import OUTSIDE
from hpsearch.spec.free_space import FreeSpace
from hpsearch.spec.program import Program
from hpsearch.spec.search_space import SearchSpace
from hpsearch.spec.settings import Settings, Sized, has_own_code
from hpsearch.spec.space import Space
from hpsearch.study import identity, migrations, tables
from hpsearch.study.checking import check_study, start_with, starts_of
from hpsearch.study.checkpoints import OwnFolders, folders_for
from hpsearch.study.database import Database, Notice, Unavailable
from hpsearch.study.history import lease_of
from hpsearch.study.liveness import is_known_dead
from hpsearch.study.shared import SharedStudy
from hpsearch.study.spaces import Spaces
from hpsearch.study.tables import StoredTrial
from hpsearch.study.url import StorageUrl, parse_url
from hpsearch.study.versions import Versions, stored_program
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
    program: Program | None = None,
    searches: bool = True,
    keep_results: bool = False,
) -> SharedStudy:
    """Create the study, or resume it unless it had another objective, `fingerprint` or `program`.

    Any number of processes may call this at once. `notice` is told of waits for the database.
    `code` is a digest of the user's code, if that defines parameters as it runs.
    `sized` gives the settings with a built-in space, here for the study's first timeout and its edition.
    With `keep_results`, the latest edit outdates no trial.
    Only a command that `searches` changes the study's stored settings.
    """
    check_study(settings, code is not None)
    address, name = parse_url(settings.storage_url), settings.study.name
    warm_start = _warm_start(settings, address, code is not None)

    program = program or Program(others=[code or ""])

    def join(connection: Connection) -> tuple[identity.Identity, Spaces, Versions, Settings, int]:
        with database.alone(connection):
            if not tables.has_schema(connection):
                tables.create_schema(connection)
            found = identity.find(connection, name)
            if found is None or _is_emptied(connection, found, settings, fingerprint, program, searches):
                found = identity.create(connection, settings, fingerprint, warm_start)
            tables.lock_study(connection, found.id)
            own = settings
            if sized:
                own = sized(identity.first_timeout(connection, found.id, settings), found.edition)
            # An average needs trials that finish and differ, which `auto` would prune or never draw.
            if found.edition == 1 or own.export.ensemble > 1:
                own = own.model_copy(update={"study": own.study.with_tpe_and_median()})
            spaces = Spaces(found.id, own.space, code)
            versions, kept = Versions(connection, found.id, spaces, program.version), 0
            trials = _all_trials(connection, found.id) if keep_results or not versions.program else []
            if not versions.program:
                same = migrations.results_of(program, code, found.settings, trials, spaces, connection)
                versions.keep(same, in_own_space=True)
            if keep_results:
                kept = versions.keep_those_before_the_last_edit(connection, trials)
            if isinstance(folders := folders_for(own, found.uid), OwnFolders):
                with suppress(OSError):  # The first trial says so if its folder cannot be made.
                    folders.claim()
                    migrations.move_own_folders(own.output, name, found.uid, trials, folders)
            if searches:
                identity.store_settings(connection, found.id, own, spaces.planned_trials(own.study.budget))
                spaces.register(connection)
                versions.store(connection, program.as_stored())
        return found, spaces, versions, own, kept

    with _closed_on_error(Database(address, notice=notice)) as database:
        found, spaces, versions, own, kept = database.write(join)
        if kept:
            database.notice(f"The results of {counted(kept, 'trial')} from before the edit are kept.")
        first = [*start_with(own, code is not None), *(warm_start or found.warm_start), *starts_of(own.space)]
        return SharedStudy(database, found, spaces, versions, own, first, program)


def _is_emptied(
    connection: Connection,
    found: identity.Identity,
    settings: Settings,
    fingerprint: Mapping[str, str],
    program: Program,
    searches: bool,
) -> bool:
    """Another question is refused, unless the study has no result to lose: then it starts over."""
    changes = identity.changes(found, settings.objectives, fingerprint)
    if (
        not changes
        and (stored := stored_program(connection, found.id))
        and (both := program.differs_from(stored))
    ):
        changes = [f"it ran another program, {both[0]}, and this is {both[1]}"]
    if not changes:
        return False
    tables.lock_study(connection, found.id)
    for trial in _all_trials(connection, found.id):
        is_running = trial.state == TrialState.RUNNING
        if trial.values or (is_running and not ((lease := lease_of(trial)) and is_known_dead(lease.owner))):
            raise identity.refusal(found.name, changes)
    if not searches:
        raise identity.refusal(found.name, changes)
    tables.empty_study(connection, found.id)
    return True


def _all_trials(connection: Connection, study_id: int) -> list[StoredTrial]:
    return tables.read_trials(connection, list(tables.states_since(connection, study_id, 0)))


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
            with suppress(
                ValueError
            ):  # Format 1 could store two choices alike, having cut off their secrets.
                space = (FreeSpace if has_own_code(stored) else Space).from_stored(stored["space"])
        spaces = Spaces(found.id, space)
        return StudyView(
            database, found, spaces, database.read(lambda each: Versions(each, found.id, spaces))
        )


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
            ranked = earlier.history.ranked() + earlier.history.ranked(outdated=True)
            if not (best := ranked[: source.trials]):
                raise InputError(f'the study "{earlier.name}" has no complete trial.')
            spelt = [earlier.space(trial.number).spell_out(trial.params) | trial.params for trial in best]
    except InputError as error:
        problem = error.problem if isinstance(error, SettingError) else str(error)
        raise SettingError(("study", "warm_start_from"), problem) from None
    # Numbers are moved into range, and unknown choices left open.
    known = settings.space.dimensions()
    return [
        {name: value for name, value in trial.params.items() if defined_by_run and name not in known}
        | {
            name: fit
            for name, each in known.items()
            if (fit := each.fit(values.get(name, OUTSIDE))) is not OUTSIDE
        }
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
