"""Rows of Optuna's own tables, read and written in batches.

Optuna's storage commits every parameter, attribute and epoch alone. That is slow, and a kill between two
commits leaves half a trial. So this module, and no other, uses Optuna's private table definitions; a test
compares what it writes with what Optuna reads.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

from optuna.distributions import BaseDistribution, distribution_to_json, json_to_distribution
from optuna.storages._rdb import models
from optuna.study import StudyDirection
from optuna.trial import TrialState
from sqlalchemy import (
    BindParameter,
    Connection,
    Table,
    bindparam,
    func,
    select,
)

from hpsearch.base.errors import InputError
from hpsearch.base.trial import Scalar
from hpsearch.config.dimensions import Dimension
from hpsearch.storage.distributions import dimension_of

METADATA, SCHEMA_VERSION = models.BaseModel.metadata, models.SCHEMA_VERSION
TABLES: Mapping[str, Table] = METADATA.tables
STUDIES, DIRECTIONS, TRIALS = TABLES["studies"], TABLES["study_directions"], TABLES["trials"]
STUDY_USER, STUDY_SYSTEM = TABLES["study_user_attributes"], TABLES["study_system_attributes"]
TRIAL_USER, TRIAL_SYSTEM = TABLES["trial_user_attributes"], TABLES["trial_system_attributes"]
PARAMS, VALUES, CURVES = TABLES["trial_params"], TABLES["trial_values"], TABLES["trial_intermediate_values"]
HEARTBEATS, VERSION = TABLES["trial_heartbeats"], TABLES["version_info"]


# What every trial needs is built once, since building a statement takes longer than running it.
_IDS: BindParameter[Any] = bindparam("ids", expanding=True)
_BY_TRIAL = {
    table: select(table).where(table.c.trial_id.in_(_IDS)).order_by(*table.primary_key)
    for table in (TRIALS, PARAMS, VALUES, CURVES, TRIAL_USER, TRIAL_SYSTEM, HEARTBEATS)
}
_OF_ONE_TRIAL = {
    table: select(table).where(table.c.trial_id == bindparam("id")).order_by(*table.primary_key)
    for table in _BY_TRIAL
}
_STATES_SINCE = select(TRIALS.c.trial_id, TRIALS.c.state).where(
    TRIALS.c.study_id == bindparam("study"), TRIALS.c.trial_id >= bindparam("first")
)
_STEPS = select(CURVES.c.step).where(CURVES.c.trial_id == bindparam("id"))
_LOCK = select(STUDIES.c.study_id).where(STUDIES.c.study_id == bindparam("study")).with_for_update()
_MOVE = TRIALS.update().where(TRIALS.c.trial_id == bindparam("id"), TRIALS.c.state == bindparam("was"))
_BEAT = HEARTBEATS.update().where(HEARTBEATS.c.trial_id.in_(_IDS))
_INSERT = {table: table.insert() for table in TABLES.values()}
_STUDY_ATTRIBUTE = {
    table: select(table.c.value_json).where(
        table.c.study_id == bindparam("study"), table.c.key == bindparam("key")
    )
    for table in (STUDY_USER, STUDY_SYSTEM)
}
_PART = 30_000
"""MySQL's texts stop at 64 KB, and quoting a part can double it."""


@lru_cache(maxsize=1024)
def _decoded(written: str) -> tuple[BaseDistribution, Dimension]:
    return (distribution := json_to_distribution(written)), dimension_of(distribution)


@dataclass
class StoredTrial:
    id: int
    number: int
    state: TrialState
    params: dict[str, Scalar] = field(default_factory=dict)
    values: list[float] = field(default_factory=list)
    curve: dict[int, float] = field(default_factory=dict)
    user: dict[str, Any] = field(default_factory=dict)
    system: dict[str, Any] = field(default_factory=dict)
    dimensions: dict[str, Dimension] = field(default_factory=dict)
    ended: datetime | None = None
    is_outdated: bool = False
    """Not stored: `Versions` judges it against today's program."""


def study_names(connection: Connection) -> list[str]:
    return list(connection.scalars(select(STUDIES.c.study_name)))


def find_study(connection: Connection, name: str) -> int | None:
    id: int | None = connection.scalar(select(STUDIES.c.study_id).where(STUDIES.c.study_name == name))
    return id


def insert_study(connection: Connection, name: str, directions: Iterable[str]) -> int:
    """Or takes over the emptied one of that name."""
    study = find_study(connection, name) or _insert(connection, STUDIES, {"study_name": name})
    for index, direction in enumerate(directions):
        row = {"study_id": study, "objective": index, "direction": StudyDirection[direction.upper()]}
        connection.execute(DIRECTIONS.insert(), row)
    return study


def directions(connection: Connection, study: int) -> list[Any]:
    query = (
        select(DIRECTIONS.c.direction).where(DIRECTIONS.c.study_id == study).order_by(DIRECTIONS.c.objective)
    )
    return [each.name.lower() for each in connection.scalars(query)]


def lock_study(connection: Connection, study: int) -> None:
    if connection.execute(_LOCK, {"study": study}).first() is None:
        raise InputError("The study has been deleted from its database.")


def study_attribute(connection: Connection, table: Table, study: int, key: str) -> Any:
    value = json.loads(connection.scalar(_STUDY_ATTRIBUTE[table], {"study": study, "key": key}) or "null")
    if isinstance(value, dict) and value.keys() == {"hpsearch:parts"}:
        keys = (f"hpsearch:part:{index}:{key}" for index in range(value["hpsearch:parts"]))
        return json.loads("".join(study_attribute(connection, STUDY_SYSTEM, study, part) for part in keys))
    return value


def set_study_attribute(connection: Connection, table: Table, study: int, key: str, value: Any) -> None:
    """Hold the study's lock."""
    encoded = json.dumps(value)
    if len(encoded) > 2 * _PART + 2:
        parts = [encoded[start : start + _PART] for start in range(0, len(encoded), _PART)]
        for index, part in enumerate(parts):
            set_study_attribute(connection, STUDY_SYSTEM, study, f"hpsearch:part:{index}:{key}", part)
        encoded = json.dumps({"hpsearch:parts": len(parts)})
    update = table.update().where(table.c.study_id == study, table.c.key == key)
    if not connection.execute(update, {"value_json": encoded}).rowcount:
        connection.execute(table.insert(), {"study_id": study, "key": key, "value_json": encoded})


def states_since(connection: Connection, study: int, first: int) -> dict[int, TrialState]:
    rows = connection.execute(_STATES_SINCE, {"study": study, "first": first})
    return {row.trial_id: row.state for row in rows}


def read_trials(connection: Connection, ids: list[int]) -> list[StoredTrial]:
    """States are read first, so a trial that shows as finished comes with all its results."""

    def rows(table: Table) -> Sequence[Any]:
        return _rows_of(connection, table, ids)

    trials = {
        row.trial_id: StoredTrial(row.trial_id, row.number, row.state, ended=row.datetime_complete)
        for row in rows(TRIALS)
    }
    for row in rows(PARAMS):
        trial, (distribution, dimension) = trials[row.trial_id], _decoded(row.distribution_json)
        trial.params[row.param_name] = distribution.to_external_repr(row.param_value)
        trial.dimensions[row.param_name] = dimension
    for row in rows(TRIAL_USER):
        trials[row.trial_id].user[row.key] = json.loads(row.value_json)
    for row in rows(TRIAL_SYSTEM):
        trials[row.trial_id].system[row.key] = json.loads(row.value_json)
    ids = [trial.id for trial in trials.values() if trial.state.is_finished()]
    for row in sorted(rows(VALUES), key=lambda row: row.objective):
        trials[row.trial_id].values.append(
            models.TrialValueModel.stored_repr_to_value(row.value, row.value_type)
        )
    decode = models.TrialIntermediateValueModel.stored_repr_to_intermediate_value
    for row in rows(CURVES):
        trials[row.trial_id].curve[row.step] = decode(row.intermediate_value, row.intermediate_value_type)
    return sorted(trials.values(), key=lambda trial: trial.id)


def curve_so_far(connection: Connection, trial: int) -> dict[int, float]:
    """Of a running trial, which `read_trials` gives no curve."""
    decode = models.TrialIntermediateValueModel.stored_repr_to_intermediate_value
    rows = _rows_of(connection, CURVES, [trial])
    return {row.step: decode(row.intermediate_value, row.intermediate_value_type) for row in rows}


def last_step(connection: Connection, trial: int) -> int | None:
    step: int | None = connection.scalar(select(func.max(CURVES.c.step)).where(CURVES.c.trial_id == trial))
    return step


def empty_study(connection: Connection, study: int) -> None:
    """Leaves only its name, and the trials that are queued."""
    states = states_since(connection, study, 0)
    gone = {"ids": [id for id, state in states.items() if state != TrialState.WAITING]}
    for table in reversed(_BY_TRIAL):
        connection.execute(table.delete().where(table.c.trial_id.in_(_IDS)), gone)
    for number, id in enumerate(sorted(states.keys() - gone["ids"])):
        connection.execute(TRIALS.update().where(TRIALS.c.trial_id == id), {"number": number})
    for table in (STUDY_USER, STUDY_SYSTEM, DIRECTIONS):
        connection.execute(table.delete().where(table.c.study_id == study))


def insert_trial(connection: Connection, study: int, number: int, now: datetime) -> int:
    row = {"study_id": study, "number": number, "state": TrialState.RUNNING, "datetime_start": now}
    return _insert(connection, TRIALS, row)


def move_trial(connection: Connection, trial: int, was: TrialState, state: TrialState, now: datetime) -> bool:
    """False, and nothing changes, when the trial is no longer in the state `was`."""
    stamp = "datetime_complete" if state.is_finished() else "datetime_start"
    return bool(connection.execute(_MOVE, {"id": trial, "was": was, "state": state, stamp: now}).rowcount)


def insert_params(
    connection: Connection,
    trial: int,
    params: Mapping[str, Any],
    distributions: Mapping[str, BaseDistribution],
) -> None:
    rows = [
        {
            "param_name": name,
            "param_value": distributions[name].to_internal_repr(value),
            "distribution_json": distribution_to_json(distributions[name]),
        }
        for name, value in params.items()
    ]
    _insert_all(connection, PARAMS, trial, rows)


def param_names(connection: Connection, trial: int) -> set[str]:
    return {row.param_name for row in _rows_of(connection, PARAMS, [trial])}


def replace_distribution(
    connection: Connection, study: int, name: str, old: BaseDistribution, new: BaseDistribution
) -> None:
    of_study = PARAMS.c.trial_id.in_(select(TRIALS.c.trial_id).where(TRIALS.c.study_id == study))
    matches = (PARAMS.c.param_name == name, PARAMS.c.distribution_json == distribution_to_json(old))
    connection.execute(
        PARAMS.update().where(of_study, *matches), {"distribution_json": distribution_to_json(new)}
    )


def insert_attributes(connection: Connection, table: Table, trial: int, values: Mapping[str, Any]) -> None:
    rows = [
        {"key": key, "value_json": json.dumps(value)} for key, value in values.items() if value is not None
    ]
    _insert_all(connection, table, trial, rows)


def replace_attributes(connection: Connection, table: Table, trial: int, values: Mapping[str, Any]) -> None:
    connection.execute(table.delete().where(table.c.trial_id == trial, table.c.key.in_(values)))
    insert_attributes(connection, table, trial, values)


def insert_values(connection: Connection, trial: int, values: Iterable[float]) -> None:
    stored = map(models.TrialValueModel.value_to_stored_repr, values)
    rows = [{"objective": at, "value": value, "value_type": kind} for at, (value, kind) in enumerate(stored)]
    _insert_all(connection, VALUES, trial, rows)


def add_to_curve(connection: Connection, trial: int, points: Mapping[int, float]) -> None:
    """Skips the steps that are stored already."""
    rows = []
    for step, point in points.items():
        value, kind = models.TrialIntermediateValueModel.intermediate_value_to_stored_repr(point)
        rows.append({"step": step, "intermediate_value": value, "intermediate_value_type": kind})
    stored = set(connection.scalars(_STEPS, {"id": trial})) if rows else ()
    _insert_all(connection, CURVES, trial, [row for row in rows if row["step"] not in stored])


def start_heartbeat(connection: Connection, trial: int, now: datetime) -> None:
    _insert_all(connection, HEARTBEATS, trial, [{"heartbeat": now}])


def beat(connection: Connection, trials: Collection[int], now: datetime) -> None:
    connection.execute(_BEAT, {"ids": list(trials), "heartbeat": now})


def heartbeats(connection: Connection, trials: Collection[int]) -> dict[int, datetime]:
    return {row.trial_id: row.heartbeat for row in _rows_of(connection, HEARTBEATS, list(trials))}


def _rows_of(connection: Connection, table: Table, trials: list[int]) -> Sequence[Any]:
    if len(trials) == 1:  # As after each trial. A list has to be written into the statement anew.
        return connection.execute(_OF_ONE_TRIAL[table], {"id": trials[0]}).all()
    parts = ({"ids": trials[start : start + 500]} for start in range(0, len(trials), 500))
    return [row for part in parts for row in connection.execute(_BY_TRIAL[table], part).all()]


def _insert(connection: Connection, table: Table, row: Mapping[str, Any]) -> int:
    key = connection.execute(_INSERT[table], row).inserted_primary_key
    assert key is not None
    return int(key[0])


def _insert_all(connection: Connection, table: Table, trial: int, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(_INSERT[table], [row | {"trial_id": trial} for row in rows])
