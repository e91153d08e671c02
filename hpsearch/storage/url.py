"""A storage URL as users write it, split into what may be shown and the password."""

import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote, urlencode

from hpsearch.base.errors import SettingError, did_you_mean, missing_extra

if TYPE_CHECKING:
    from sqlalchemy import URL

_KINDS = {"sqlite": "sqlite", "postgresql": "postgresql", "postgres": "postgresql"} | dict.fromkeys(
    ("mysql", "mariadb"), "mysql"
)
_DRIVERS = {"postgresql": "psycopg", "mysql": "pymysql"}
_HOST = re.compile(r"(\[[\w:.%]+\]|[^:?]*)(:\d{1,5})?")
_KEY = ("study", "storage")


@dataclass(frozen=True)
class StorageUrl:
    kind: str
    location: str
    """A path, or HOSTS/DATABASE?OPTIONS. It holds no password, so that no message made from it can."""
    user: str = ""
    passwords: tuple[str, ...] = field(default=(), repr=False)
    """The ways to read what was written, likeliest first: "%41" may stand for "A" or for itself."""

    @property
    def url(self) -> "URL":
        """By SQLAlchemy's grammar, plus libpq's list of hosts."""
        from sqlalchemy import URL, make_url  # here, so that `hpsearch check` does without it

        if self.file:
            return URL.create(self.kind, database=self.location)
        hosts, _, path = self.location.partition("/")
        url, *others = urls = [make_url(f"{self.kind}://:@{host}/{path}") for host in hosts.split(",")]
        names = ",".join(unquote(each.host or "") for each in urls)
        query = {key: given if key == "host" else given[-1:] for key, given in url.normalized_query.items()}
        if self.kind == "postgresql":
            if others:
                query.setdefault("port", (",".join(str(each.port or "") for each in urls),))
            if others or "/" in names:  # A list, or a socket's folder, can only be an option.
                query.setdefault("host", (names,))
                names = "" if "/" in names else names
            if "," in ",".join(query.get("host", ())):  # libpq would settle for a standby.
                query.setdefault("target_session_attrs", ("read-write",))
        return URL.create(
            f"{self.kind}+{_DRIVERS[self.kind]}",
            username=self.user or None,
            host=names or None,
            port=None if others else url.port,
            database=url.database,
            query={key: given if len(given) > 1 else given[0] for key, given in query.items()},
        )

    @property
    def file(self) -> Path | None:
        return Path(self.location) if self.kind == "sqlite" else None

    def __str__(self) -> str:
        return str(self.file or self.url.set(drivername=self.kind, query={}))


def parse_url(written: str) -> StorageUrl:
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


def _sqlite(path: str) -> StorageUrl:
    return StorageUrl("sqlite", str(Path(path).expanduser().absolute()))


def _server(kind: str, rest: str) -> StorageUrl:
    if find_spec(_DRIVERS[kind]) is None:
        raise missing_extra(_DRIVERS[kind], kind, f"A {kind}:// storage")
    # A password may hold "@", "/" and "?", so the host follows the last "@" that is not in an option.
    option = re.search(r"/[^/?@]*\?(?:[^@]*&)?(?:password|passwd|user)=", rest)
    at = rest.rfind("@", 0, option.start() if option else None)
    user, _, password = rest[: max(at, 0)].partition(":")
    place, _, query = rest[at + 1 :].partition("?")
    hosts, _, database = place.partition("/")
    if not database or not all(map(_HOST.fullmatch, hosts.split(","))) or ("," in hosts and kind == "mysql"):
        raise SettingError(_KEY, f"expected a URL like {kind}://USER:PASSWORD@HOST:PORT/DATABASE.")
    options, secret = parse_qsl(query), ("password", "passwd")
    passwords = [*(value for key, value in options if key in secret), unquote(password), password]
    location = f"{place}?{urlencode([(key, value) for key, value in options if key not in secret])}"
    return StorageUrl(kind, location, unquote(user), tuple(dict.fromkeys(filter(None, passwords))))
