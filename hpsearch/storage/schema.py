"""Whether a database has Optuna's tables, and creating them where it has not."""

import re

import optuna
from sqlalchemy import Column, Connection, MetaData, PrimaryKeyConstraint, String, Table, inspect, select

from hpsearch.base.errors import InputError
from hpsearch.storage.sql import METADATA, SCHEMA_VERSION, TABLES, VERSION, study_names

REVISION = "v3.2.0.a"
"""Optuna's name for these tables' layout, in `alembic_version`. Asking it would load Alembic every time."""
_ALEMBIC = Table(
    "alembic_version",
    MetaData(),
    Column("version_num", String(32)),
    PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)
_OPTUNA_REVISION = re.compile(r"v\d+\.\d+\.\d+\.[a-z]")


def has_schema(connection: Connection) -> bool:
    """False where it may be created or completed. Refuses the tables of another Optuna or application."""
    inspector = inspect(connection)
    names = set(inspector.get_table_names())

    def is_foreign(name: str) -> bool:
        return {column["name"] for column in inspector.get_columns(name)} != set(TABLES[name].c.keys())

    has_alembic = "alembic_version" in names
    if VERSION.name not in names and has_alembic:  # Optuna creates them in the other order.
        raise _taken("alembic_version")
    if VERSION.name in names and is_foreign(VERSION.name):
        raise _taken(VERSION.name)
    version = connection.execute(select(VERSION)).first() if VERSION.name in names else None
    revisions = set(connection.scalars(select(_ALEMBIC)) if has_alembic else ())
    if not all(map(_OPTUNA_REVISION.fullmatch, revisions)):
        # Earlier versions of hpsearch took the row over. Its owner may have put it back since.
        if version and version.library_version.startswith("5.") and study_names(connection):
            return True
        raise _taken("alembic_version")
    if version and (revisions - {REVISION} or version.schema_version != SCHEMA_VERSION):
        raise InputError(
            f"The database was set up by Optuna {version.library_version}, whose tables differ from those of "
            f"Optuna {optuna.__version__}. Use another database, or see `optuna storage upgrade`."
        )
    if version and revisions:
        return True
    if foreign := next(filter(is_foreign, sorted(names & TABLES.keys())), None):
        raise _taken(foreign)
    return False


def _taken(table: str) -> InputError:
    return InputError(
        f'The database belongs to another application, such as MLflow: its table "{table}" is not Optuna\'s. '
        "Nothing was changed. Give the study a database of its own, in study.storage."
    )


def create_schema(connection: Connection) -> None:
    """As Optuna does, but in this transaction and without loading Alembic. It completes half a schema too."""
    METADATA.create_all(connection)
    if not connection.execute(select(VERSION)).first():
        version = {"schema_version": SCHEMA_VERSION, "library_version": optuna.__version__}
        connection.execute(VERSION.insert(), version)
    _ALEMBIC.create(connection, checkfirst=True)
    if not connection.execute(select(_ALEMBIC)).first():
        connection.execute(_ALEMBIC.insert(), {"version_num": REVISION})
