"""Where rows come from: files here or at URLs, a SQL query, a frame in memory, or a Ray Dataset."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainSerializer, PlainValidator, TypeAdapter, field_serializer, field_validator

from hpsearch.base.redaction import redacted
from hpsearch.config.section import Location, Section, Text


class Query(Section):
    """The rows that a SQL query returns."""

    url: str = Field(repr=False)
    """A SQLAlchemy URL. `${NAME}` stands for an environment variable."""
    query: Annotated[str, Field(min_length=1)]
    """A SELECT statement. Give it an ORDER BY, so that every run sees the rows in the same order."""

    @field_validator("url", mode="before")
    @classmethod
    def _anchor_sqlite(cls, given: Any) -> str:
        if not isinstance(given, str) or not ("://" in given or "${" in given):
            raise ValueError("expected a database URL, such as postgresql://user@host/database.")
        if path := re.fullmatch(r"sqlite:///(?!file:|\$\{)(.+)", given):
            folder = given.folder if isinstance(given, Text) else Path.cwd()
            return f"sqlite:///{folder / path[1]}"
        return given

    @field_serializer("url")
    def _hide_password(self, url: str) -> str:
        return str(redacted(url))


@dataclass(frozen=True, eq=False)
class Frame:
    """A pandas or Polars frame."""

    frame: Any

    def __reduce__(self) -> tuple[type["Frame"], tuple[None]]:
        """Settings are sent to every worker, and workers have the encoded arrays already."""
        return Frame, (None,)

    def __deepcopy__(self, _: object) -> "Frame":
        return self

    def __repr__(self) -> str:
        return "<frame in memory>"


class RayRows(Frame):
    """A Ray Dataset."""

    @cached_property
    def materialized(self) -> Any:
        """Its pipeline runs once, so every pass sees the same rows. Ray spills to disk what does not fit."""
        options = self.frame.context.execution_options
        before, options.preserve_order = options.preserve_order, True
        try:
            return self.frame.materialize()
        finally:
            options.preserve_order = before

    def __repr__(self) -> str:
        return "<Ray Dataset>"


class Pipe(str):
    """The path of a pipe. It gives its bytes once, and a table may be read again, as for its folds."""

    @cached_property
    def content(self) -> bytes:
        return Path(self).read_bytes()

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)

    def __deepcopy__(self, _: object) -> "Pipe":
        return self


Rows = tuple[str, ...] | Query | Frame

_LOCATIONS = TypeAdapter(tuple[Location, ...])
_DATABASE = re.compile(r"(postgres(ql)?|mysql|mariadb|sqlite|mssql|oracle|\w+\+\w+)://")
_EXPECTED = "a path, a URL, a glob, a list of them, or {url: ..., query: ...}"


def is_database(url: str) -> bool:
    return _DATABASE.match(url) is not None


def as_rows(given: Any) -> Rows:
    if isinstance(given, Query | Frame):
        return given
    if any(kind.__name__ in ("DataFrame", "LazyFrame") for kind in type(given).__mro__):
        return Frame(given)
    if any(kind.__module__ == "ray.data.dataset" for kind in type(given).__mro__):
        return RayRows(given)
    if isinstance(given, dict):
        return Query.model_validate(given)
    paths = given if isinstance(given, list | tuple) else [given]
    if not paths or not all(isinstance(path, str | Path) and str(path) for path in paths):
        raise ValueError(f"expected {_EXPECTED}, got {repr(redacted(given))[:80]}.")
    if any(is_database(str(path)) for path in paths):
        raise ValueError("a database cannot be read as a file. Write {url: ..., query: ...}.")
    return tuple(Pipe(path) if _is_pipe(path) else path for path in _LOCATIONS.validate_python(paths))


def _is_pipe(path: str) -> bool:
    """Or a terminal, or a socket. Unlike `Path`, `os.path` does not raise for a path that is too long."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))  # noqa: PTH110, PTH112, PTH113


def _as_share_or_rows(given: Any) -> float | Rows:
    if isinstance(given, str) and (share := re.fullmatch(r"(0?\.\d+)|(\d+(?:\.\d+)?) ?%", given)):
        given = float(share[1]) if share[1] else float(share[2]) / 100
    if not isinstance(given, int | float):
        return as_rows(given)
    if not 0 < given < 1:
        raise ValueError(f"expected a fraction between 0 and 1, such as 0.2, or a path; got {given}.")
    return float(given)


def _dump(value: float | Rows) -> Any:
    if isinstance(value, Query):
        return value.model_dump()
    if isinstance(value, Frame):
        return repr(value)
    return list(map(str, value)) if isinstance(value, tuple) else value


_Written = str | Annotated[list[str], Field(min_length=1)] | Query

Source = Annotated[Rows, PlainValidator(as_rows, json_schema_input_type=_Written), PlainSerializer(_dump)]
ShareOrSource = Annotated[
    float | Rows,
    PlainValidator(_as_share_or_rows, json_schema_input_type=Annotated[float, Field(gt=0, lt=1)] | _Written),
    PlainSerializer(_dump),
]
