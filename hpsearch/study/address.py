"""A storage URL as users write it, split into what may be shown and the password."""

import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote

from hpsearch.errors import SettingError, did_you_mean, missing_extra

if TYPE_CHECKING:
    from sqlalchemy import URL

_KINDS = {"sqlite": "sqlite", "postgresql": "postgresql", "postgres": "postgresql"} | dict.fromkeys(
    ("mysql", "mariadb"), "mysql"
)
_DRIVERS = {"postgresql": "psycopg", "mysql": "pymysql"}
_SERVER = re.compile(
    r"(?P<host>\[[\w:.%]+\]|[^:/?]*)(?::(?P<port>\d{1,5}))?(?:/(?P<database>[^?]*))?(?:\?(?P<query>.*))?"
)
_KEY = ("study", "storage")


@dataclass(frozen=True)
class Address:
    kind: str
    parts: dict[str, Any]
    """Of the URL. They hold no password, so that no message or attribute made from them can."""
    passwords: tuple[str, ...] = field(default=(), repr=False)
    """The ways to read what was written, likeliest first: "%41" may stand for "A" or for itself."""

    @property
    def url(self) -> "URL":
        from sqlalchemy import URL  # here, so that `hpsearch check` does without it

        return URL.create(self.kind if self.file else f"{self.kind}+{_DRIVERS[self.kind]}", **self.parts)

    @property
    def file(self) -> Path | None:
        return Path(self.parts["database"]) if self.kind == "sqlite" else None

    def __str__(self) -> str:
        return str(self.file or self.url.set(drivername=self.kind, query={}))


def parse_address(written: str) -> Address:
    """Errors never quote `written`, which may hold a password in an unexpected place."""
    scheme, separator, rest = written.partition("://")
    if not separator or not re.fullmatch(r"[\w+]+", scheme):
        if "@" in written and ":" in written:
            raise SettingError(_KEY, "a database URL starts with postgresql:// or mysql://.")
        return _sqlite(written)
    name = scheme.lower().partition("+")[0]
    if name not in _KINDS:
        raise SettingError(_KEY, f"this kind of database is not supported. {did_you_mean(name, _KINDS)}")
    if name == "sqlite":
        if not rest.startswith("/") or rest in ("/", "/:memory:"):
            raise SettingError(_KEY, "SQLite needs a file, as in sqlite:///study.db.")
        return _sqlite(re.sub(r"\?\w+=[^/]*$", "", rest[1:]))
    return _server(_KINDS[name], rest)


def _sqlite(path: str) -> Address:
    return Address("sqlite", {"database": str(Path(path).expanduser().absolute())})


def _server(kind: str, rest: str) -> Address:
    if find_spec(_DRIVERS[kind]) is None:
        raise missing_extra(_DRIVERS[kind], kind, f"A {kind}:// storage")
    # A password may hold "@", "/" and "?", so the host follows the last "@" that is not in an option.
    option = re.search(r"/[^/?@]*\?(?:[^@]*&)?(?:password|passwd|user)=", rest)
    at = rest.rfind("@", 0, option.start() if option else None)
    user, _, password = rest[: max(at, 0)].partition(":")
    parts = _SERVER.fullmatch(rest[at + 1 :])
    if parts is None or not parts["database"]:
        raise SettingError(_KEY, f"expected a URL like {kind}://USER:PASSWORD@HOST:PORT/DATABASE.")
    query = dict(parse_qsl(parts["query"] or ""))
    passwords = [query.pop("password", ""), query.pop("passwd", ""), unquote(password), password]
    shown = {
        "username": unquote(user) or None,
        "host": unquote(parts["host"].strip("[]")) or None,
        "port": int(parts["port"]) if parts["port"] else None,
        "database": unquote(parts["database"]),
        "query": query,
    }
    return Address(kind, shown, tuple(dict.fromkeys(filter(None, passwords))))
