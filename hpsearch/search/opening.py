"""Creates a study, or resumes it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from optuna.trial import TrialState
from sqlalchemy import Connection

from hpsearch.base.errors import counted
from hpsearch.config.program import Program
from hpsearch.config.settings import Settings
from hpsearch.search.checking import check_study, start_with, starts_of
from hpsearch.search.shared_study import SharedStudy
from hpsearch.search.warm_start import warm_start
from hpsearch.storage import identity, migrations, sql
from hpsearch.storage.checkpoints import OwnFolders, folders_for
from hpsearch.storage.database import Database, Notice
from hpsearch.storage.history import lease_of
from hpsearch.storage.owner import is_known_dead
from hpsearch.storage.reading import closed_on_error
from hpsearch.storage.schema import create_schema, has_schema
from hpsearch.storage.spaces import Spaces
from hpsearch.storage.sql import StoredTrial
from hpsearch.storage.url import parse_url
from hpsearch.storage.versions import Versions, stored_program


def open_study(
    settings: Settings,
    fingerprint: Mapping[str, str],
    *,
    notice: Notice | None = None,
    code: str | None = None,
    defaults: Mapping[str, Any] | None = None,
    resolve: Callable[[Mapping[str, Any]], Settings] | None = None,
    program: Program | None = None,
    searches: bool = True,
    keep_results: bool = False,
) -> SharedStudy:
    """Create the study, or resume it unless it had another objective, `fingerprint` or `program`.

    Any number of processes may call this at once. `notice` is told of waits for the database.
    `code` is a digest of the user's code, if that defines parameters as it runs.
    A study keeps the `defaults` that it began with, and `resolve` gives the settings under those.
    With `keep_results`, the latest edit outdates no trial.
    Only a run that `searches` changes the study's stored settings.
    """
    check_study(settings, code is not None)
    address, name = parse_url(settings.storage_url), settings.study.name
    warm = warm_start(settings, address, code is not None)

    program = program or Program(others=[code or ""])

    def join(connection: Connection) -> tuple[identity.Identity, Spaces, Versions, Settings, int]:
        with database.alone(connection):
            if not has_schema(connection):
                create_schema(connection)
            found = identity.find(connection, name)
            if found is None or _is_emptied(connection, found, settings, fingerprint, program, searches):
                found = identity.create(connection, settings, fingerprint, warm)
            sql.lock_study(connection, found.id)
            settled = identity.settle_defaults(
                connection, found, {**settings.default_methods(), **(defaults or {})}
            )
            own = (resolve(settled) if resolve else settings).with_methods(settled)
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
                total = spaces.planned_trials(own.study.budget, own.rules())
                identity.store_settings(connection, found.id, own, total)
                spaces.register(connection)
                versions.store(connection, program.as_stored())
        return found, spaces, versions, own, kept

    with closed_on_error(Database(address, notice=notice)) as database:
        found, spaces, versions, own, kept = database.write(join)
        if kept:
            database.notice(f"The results of {counted(kept, 'trial')} from before the edit are kept.")
        found = replace(found, warm_start=warm if warm.first else found.warm_start)
        first = [*start_with(own, code is not None), *found.warm_start.first, *starts_of(own.space)]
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
    sql.lock_study(connection, found.id)
    for trial in _all_trials(connection, found.id):
        is_running = trial.state == TrialState.RUNNING
        if trial.values or (is_running and not ((lease := lease_of(trial)) and is_known_dead(lease.owner))):
            raise identity.refusal(found.name, changes)
    if not searches:
        raise identity.refusal(found.name, changes)
    sql.empty_study(connection, found.id)
    return True


def _all_trials(connection: Connection, study_id: int) -> list[StoredTrial]:
    return sql.read_trials(connection, list(sql.states_since(connection, study_id, 0)))
