"""The rows of a SQL query."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote

import sqlalchemy
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from hpsearch.base.errors import InputError, missing_extra, printable
from hpsearch.base.redaction import URL_PASSWORD, redacted
from hpsearch.tabular.data.readers.part import TablePart, check_width
from hpsearch.tabular.data.readers.records import from_objects, typed_part
from hpsearch.tabular.settings.sources import Query

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}
_EXTRAS = {"psycopg": "postgresql", "pymysql": "mysql"}
_READ_ONLY = {
    "sqlite": "PRAGMA query_only = ON",
    "postgresql": "SET TRANSACTION READ ONLY",
    "mysql": "SET SESSION TRANSACTION READ ONLY",
    "mariadb": "SET SESSION TRANSACTION READ ONLY",
}


def query_blocks(source: Query, cells: int | None) -> Iterator[TablePart]:
    """Of about so many cells each, from a cursor on the server; or else one of all the rows."""

    def block(rows: Sequence[Any]) -> TablePart:
        columns = [from_objects([row[at] for row in rows]) for at in range(len(header))]
        return typed_part(name, header, columns)

    name = f"the query on {redacted(source.url)}"
    url = _parse_url(name, source.url)
    try:
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        with engine.connect().execution_options(no_parameters=True) as connection:
            if read_only := _READ_ONLY.get(engine.dialect.name):
                connection.exec_driver_sql(read_only)
            result = connection.exec_driver_sql(source.query, None, {"stream_results": bool(cells)})
            header = list(result.keys())
            check_width(name, len(header))
            yield from map(block, result.partitions(cells // len(header) + 1) if cells else [result.all()])
    except ImportError as error:
        if error.name in _EXTRAS:
            raise missing_extra(error.name, _EXTRAS[error.name], "Reading this database") from None
        raise InputError(f"{name} needs the driver {error.name}, which is not installed.") from None
    except (SQLAlchemyError, ValueError, TypeError) as error:
        problem = redacted(str(error.orig if isinstance(error, DBAPIError) else error), _secrets(url))
        raise InputError(f"{name} failed: {printable(' '.join(problem.split()), 400)}") from None


def _parse_url(name: str, written: str) -> sqlalchemy.URL:
    def expanded(text: str) -> str:
        for variable in _VARIABLE.findall(text):
            if variable not in os.environ:
                raise InputError(f"{name} needs the environment variable {variable}, which is not set.")
        return _VARIABLE.sub(lambda match: os.environ[match[1]], text)

    def escaped(match: re.Match[str]) -> str:
        given = match["password"]
        password = expanded(given) if _VARIABLE.fullmatch(given) else unquote(given)
        return match["user"] + quote(password, safe="")

    whole = expanded(written) if _VARIABLE.fullmatch(written) else written
    try:
        url = sqlalchemy.make_url(expanded(URL_PASSWORD.sub(escaped, whole)))
    except (SQLAlchemyError, ValueError):
        raise InputError(f"{name}: this is not a database URL.") from None
    path = url.database or ""
    if url.get_backend_name() == "sqlite" and not path.startswith("file:") and not Path(path).is_file():
        raise InputError(f"{name}: there is no such database file.")
    return url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))


def _secrets(url: sqlalchemy.URL) -> list[str]:
    given = [
        url.password,
        *(value for key, value in url.query.items() if re.search("pass|pwd|secret|token", key)),
    ]
    return [form for each in given if each for form in (str(each), quote(str(each)), quote_plus(str(each)))]
