"""Which database errors are worth waiting out. Told by their codes, since a server translates its texts."""

import sqlite3
from typing import Any

from sqlalchemy import URL
from sqlalchemy.exc import DBAPIError, InterfaceError, InternalError, OperationalError

_READ_ONLY = {"25006", 1290, 1792, 1836}
"""PostgreSQL's SQLSTATE, and MySQL's error numbers."""
_MYSQL_PASSING = {1040, 1053, 1205, 1213, 1317, 1927, 2002, 2003, 2006, 2013, 2014, 2055, 4031}
_POSTGRESQL_PASSING = (
    *("08", "57", "58", "25P03"),  # The connection or the server went away, or the statement was cancelled.
    *("40", "55P03", "55006"),  # Another transaction was in the way.
    "53",  # The server is short of disk, memory or connections.
)
"""A SQLSTATE, or the class that it starts with."""


def is_read_only(error: BaseException) -> bool:
    """For a driver's own error: whether the server takes no writes, as a demoted one after a failover."""
    return _code(error) in _READ_ONLY


def will_pass(error: BaseException) -> bool:
    if not isinstance(error, DBAPIError) or error.orig is None:
        return False
    if isinstance(error.orig, sqlite3.Error):
        primary_code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
        return primary_code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
    if error.connection_invalidated or is_read_only(error.orig):
        return True
    if not (code := _code(error.orig)):  # The driver's own, about the connection.
        return isinstance(error, OperationalError | InterfaceError | InternalError)
    return code in _MYSQL_PASSING if isinstance(code, int) else code.startswith(_POSTGRESQL_PASSING)


def is_refused_login(error: DBAPIError, url: URL, connect_args: dict[str, Any]) -> bool:
    """For a failed login to PostgreSQL, to which libpq gives no code: whether a running server said no."""
    import psycopg
    from psycopg.pq import Conninfo, PGconn, Ping

    if isinstance(error.orig, psycopg.errors.ConnectionTimeout) or not will_pass(error):
        return False
    arguments = {**url.get_dialect()().create_connect_args(url)[1], **connect_args}
    libpqs = {option.keyword.decode() for option in Conninfo.get_defaults()} - {"password"}
    place = psycopg.conninfo.make_conninfo(**{key: arguments[key] for key in arguments.keys() & libpqs})
    if PGconn.ping(place.encode()) in (Ping.REJECT, Ping.NO_RESPONSE):  # It is starting, stopping or down.
        return False
    arguments["target_session_attrs"] = "any"  # A standby may be about to take over.
    try:  # Again, since it may have come up just now.
        psycopg.connect(**arguments).close()
    except psycopg.Error as again:
        return not isinstance(again, psycopg.errors.ConnectionTimeout)
    return False


def _code(error: BaseException) -> int | str | None:
    if error.args and isinstance(error.args[0], int):
        return error.args[0]  # MySQL's. PyMySQL gives a SQLSTATE too, which says less.
    return getattr(error, "sqlstate", None)
