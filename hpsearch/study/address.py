"""A storage URL as users write it, split into what may be shown and the password."""

import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from hpsearch.errors import SettingError, did_you_mean, missing_extra

if TYPE_CHECKING:
    from sqlalchemy import URL

_KINDS = {"sqlite": "sqlite", "postgresql": "postgresql", "postgres": "postgresql"} | dict.fromkeys(
    ("mysql", "mariadb"), "mysql"
)
_DRIVERS = {"postgresql": "psycopg", "mysql": "pymysql"}
_KEY = ("study", "storage")


@dataclass(frozen=True)
class Address:
    kind: str
    location: "Path | URL"
    """It holds no password, so that no message or attribute made from it can."""
    passwords: tuple[str, ...] = field(default=(), repr=False)
    """The ways to read what was written, likeliest first: "%41" may stand for "A" or for itself."""

    @property
    def url(self) -> "URL":
        from sqlalchemy import URL  # here, so that `hpsearch check` does without it

        if isinstance(self.location, Path):
            return URL.create(self.kind, database=str(self.location))
        return self.location

    @property
    def file(self) -> Path | None:
        return self.location if isinstance(self.location, Path) else None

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
    return Address("sqlite", Path(path).expanduser().absolute())


def _server(kind: str, rest: str) -> Address:
    if find_spec(_DRIVERS[kind]) is None:
        raise missing_extra(_DRIVERS[kind], kind, f"A {kind}:// storage")
    # A password may hold "@", "/" and "?", so the host follows the last "@" that is not in an option.
    option = re.search(r"/[^/?@]*\?(?:[^@]*&)?(?:password|passwd|user)=", rest)
    at = rest.rfind("@", 0, option.start() if option else None)
    user, _, password = rest[: max(at, 0)].partition(":")
    try:
        url = _url(kind, unquote(user), rest[at + 1 :])
    except ValueError:
        raise SettingError(_KEY, f"expected a URL like {kind}://USER:PASSWORD@HOST:PORT/DATABASE.") from None
    keys = ("password", "passwd")
    passwords = [*(str(url.query.get(key, "")) for key in keys), unquote(password), password]
    return Address(kind, url.difference_update_query(keys), tuple(dict.fromkeys(filter(None, passwords))))


def _url(kind: str, user: str, after_login: str) -> "URL":
    """SQLAlchemy's grammar, plus libpq's list of hosts. Raises ValueError."""
    from sqlalchemy import URL, make_url

    hosts, _, path = after_login.partition("/")
    # The empty login keeps an "@" among the options from being read as the end of one.
    urls = [make_url(f"{kind}://:@{host}/{path}") for host in hosts.split(",")]
    url, names = urls[0], ",".join(unquote(each.host or "") for each in urls)
    if not url.database or "?" in hosts or (len(urls) > 1 and kind != "postgresql"):
        raise ValueError
    query = {key: given if key == "host" else given[-1:] for key, given in url.normalized_query.items()}
    if len(urls) > 1:
        query = {"host": (names,), "port": (",".join(str(each.port or "") for each in urls),)} | query
    if "/" in names and kind == "postgresql":  # A socket's folder survives as text only among the options.
        query, names = {"host": (names,)} | query, ""
    if kind == "postgresql" and "," in ",".join(query.get("host", ())):
        query.setdefault("target_session_attrs", ("read-write",))  # or else libpq settles for a standby
    options = {key: given if len(given) > 1 else given[0] for key, given in query.items()}
    port = url.port if len(urls) == 1 else None
    return URL.create(
        f"{kind}+{_DRIVERS[kind]}", user or None, None, names or None, port, url.database, options
    )
