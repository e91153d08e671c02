"""Transactions that outlast a locked, restarted or unreachable database."""

import hashlib
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

import tenacity
from optuna.storages import RDBStorage
from sqlalchemy import Connection, Engine, NullPool, create_engine, event, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DBAPIError

from hpsearch.base.errors import HpsearchError, InputError, RunError
from hpsearch.storage import desk
from hpsearch.storage.database_errors import is_read_only, is_refused_login, will_pass
from hpsearch.storage.url import StorageUrl

T = TypeVar("T")
Notice = Callable[[str], None]

OUTAGE_PATIENCE = 3600.0
HURRIED_PATIENCE = 3.0
FIRST_CONTACT_PATIENCE = 20.0
"""Shorter, since a server that has never answered is most often a mistyped one."""
_STALL = 0.1
_LOCK_WAIT = 3
"""Seconds in one call, during which Python cannot act on a signal."""
_FROZEN_CLIENT = 30
"""Seconds after which the server drops a client that stopped inside a transaction, and frees its locks."""
_SCHEMA_LOCK = 0x68707365

# The pool logs a traceback for a connection that dies as it is handed back, which is routine here.
logging.getLogger("sqlalchemy.pool").addHandler(logging.NullHandler())


class Unavailable(RunError):
    """The database did not answer in time."""


class Database:
    def __init__(self, address: StorageUrl, *, read_only: bool = False, notice: Notice | None = None) -> None:
        self.address = address
        self.notice: Notice = notice or (lambda _: None)
        self.patience: Callable[[], float] = lambda: OUTAGE_PATIENCE
        """Asked between attempts: for how many seconds in all a transaction is tried."""
        self.longest_gap = math.inf
        """More seconds than this between two successful writes count as an outage."""
        self._steady_since = self._last_write = time.monotonic()
        self._read_only, self._stalled = read_only, defaultdict[int, float](float)
        self._connect()

    def read(self, work: Callable[[Connection], T]) -> T:
        with self.clock_stopped():
            return self._retry(partial(self.attempt, work), self.patience)

    def write(self, work: Callable[[Connection], T]) -> T:
        """`work` may run again after it took effect, since the answer to a commit can be lost."""
        with self.clock_stopped():
            return self._retry(partial(self.attempt, work, writing=True), self.patience)

    def attempt(self, work: Callable[[Connection], T], *, writing: bool = False) -> T:
        """One transaction, tried once."""
        if self.address.file:
            desk.require_claim(self.address.file)
        with self._engine.connect() as connection:
            if writing and self.address.file:
                # SQLite has no row locks, and fails at once when a reader turns writer too late.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            result = work(connection)
            connection.commit()
        if writing:
            now = time.monotonic()
            self._steady_since, self._last_write = now - self.seconds_steady(), now
        return result

    def seconds_steady(self) -> float:
        """For how long this process has been writing without an outage."""
        now = time.monotonic()
        return 0 if now - self._last_write > self.longest_gap else now - self._steady_since

    @contextmanager
    def waiting(
        self, patience: Callable[[], float] = lambda: HURRIED_PATIENCE, notice: Notice | None = None
    ) -> Iterator[None]:
        """The default is for cleaning up on the way out. Other workers repair whatever that gives up on."""
        before = self.patience, self.notice
        self.patience, self.notice = patience, notice or self.notice
        try:
            yield
        finally:
            self.patience, self.notice = before

    def clock(self) -> float:
        """Monotonic seconds. Trials wait while we wait for the database, and must not time out for that."""
        return time.monotonic() - self._stalled[threading.get_ident()]

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        if (took := time.monotonic() - started) > _STALL:
            self._stalled[threading.get_ident()] += took

    def now(self, connection: Connection) -> datetime:
        """UTC by the one clock that all workers share."""
        if self.address.file:
            return datetime.now(UTC).replace(tzinfo=None)
        clock = "UTC_TIMESTAMP()" if self.address.kind == "mysql" else "timezone('UTC', clock_timestamp())"
        now: datetime = connection.execute(text(f"SELECT {clock}")).scalar_one()
        return now

    @contextmanager
    def alone(self, connection: Connection) -> Iterator[None]:
        """Inside `write`, keeps other processes out even though there is no table to lock yet."""
        if self.address.kind == "postgresql":
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})"))
        if self.address.kind != "mysql":
            yield
            return
        # A lock's name has at most 64 characters, and MySQL 9 has no MD5 of its own.
        database = (self.address.url.database or "").encode()
        name = f"hpsearch{hashlib.md5(database, usedforsecurity=False).hexdigest()}"
        while not connection.execute(text(f"SELECT GET_LOCK('{name}', {_LOCK_WAIT})")).scalar():
            pass
        try:
            yield
            connection.commit()
        finally:
            connection.invalidate()  # The lock goes with the connection.

    def optuna_storage(self) -> RDBStorage:
        # Optuna treats the URL as a format string.
        url = "sqlite:///study.db" if self.address.file else self.address.url.render_as_string()
        url = url.replace("{", "{{").replace("}", "}}")
        options: dict[str, Any] = self._options | {"pool_pre_ping": True}
        if self.address.file:
            options["creator"] = partial(options["creator"], isolation_level="DEFERRED", timeout=60)
        storage = RDBStorage(url, options, skip_compatibility_check=True, skip_table_creation=True)
        _limit_waits(storage.engine)
        return storage

    def close(self) -> None:
        self._engine.dispose()

    def _connect(self) -> None:
        if (file := self.address.file) and not self._read_only:
            if desk.is_kept_by_another(file):
                raise InputError(
                    f"{file} belongs to a search on Slurm that has not ended. "
                    "To go on with that search, use `hpsearch run --slurm`."
                )
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"Cannot create the folder {file.parent}: {error.strerror}.") from None
        patience = 0 if self._read_only else FIRST_CONTACT_PATIENCE
        *others, last = self.address.passwords or (None,)
        for password in others:
            with suppress(InputError):
                return self._log_in(password, patience)
        return self._log_in(last, patience)

    def _log_in(self, password: str | None, patience: float) -> None:
        self._options = _engine_options(self.address, password, self._read_only)
        self._engine: Engine = create_engine(self.address.url, **self._options)
        _limit_waits(self._engine)
        event.listen(self._engine, "handle_error", _leave_a_read_only_server)
        try:
            self._retry(self._first_contact, lambda: patience)
        except Unavailable:
            raise
        except (HpsearchError, TypeError) as error:  # PyMySQL answers an unknown option with TypeError.
            raise InputError(str(error)) from None

    def _first_contact(self) -> None:
        """Once this has worked, a failure to connect is taken for an outage."""
        try:
            self._engine.connect().close()
        except DBAPIError as error:
            is_postgresql = self.address.kind == "postgresql"
            if is_postgresql and is_refused_login(error, self.address.url, self._options["connect_args"]):
                raise self._unusable(error) from None
            raise

    def _unusable(self, error: DBAPIError) -> RunError:
        return RunError(f"Cannot use the database {self.address}: {_cause(error)}")

    def _retry(self, attempt: Callable[[], T], patience: Callable[[], float]) -> T:
        announced = False

        def before_sleep(state: tenacity.RetryCallState) -> None:
            nonlocal announced
            if not announced and (state.seconds_since_start or 0) > 1 and state.outcome:
                announced = True
                self.notice(f"Waiting for the database {self.address}: {_cause(state.outcome.exception())}")

        try:
            try:
                return attempt()
            except DBAPIError as error:
                if not will_pass(error) or patience() <= 0:
                    raise
            result = tenacity.Retrying(
                retry=tenacity.retry_if_exception(will_pass),
                wait=tenacity.wait_random_exponential(0.05, max=1),
                stop=lambda state: (state.seconds_since_start or 0) >= patience(),
                before_sleep=before_sleep,
                reraise=True,
            )(attempt)
        except DBAPIError as error:
            if will_pass(error):
                raise Unavailable(f"The database {self.address} does not answer: {_cause(error)}") from None
            raise self._unusable(error) from None
        if announced:
            self.notice("The database is back.")
        return result


def _engine_options(address: StorageUrl, password: str | None, is_visit: bool) -> dict[str, Any]:
    if address.file:
        connect = partial(
            desk.connect, address.file, timeout=_LOCK_WAIT, isolation_level=None, check_same_thread=False
        )
        return {"creator": connect} | ({"poolclass": NullPool} if is_visit else {})
    arguments: dict[str, Any] = {"connect_timeout": 5}
    secret: str | bytes | None = password
    if address.kind == "postgresql":
        # Behind PgBouncer, the next transaction may get a session that lacks the prepared statement.
        arguments |= {"prepare_threshold": None, "tcp_user_timeout": 20_000}
        arguments |= {"keepalives_idle": 10, "keepalives_interval": 3, "keepalives_count": 3}
    else:
        arguments |= {"read_timeout": 30, "write_timeout": 30, "charset": "utf8mb4"}
        secret = password and password.encode()  # PyMySQL would use Latin-1.
    arguments = {key: value for key, value in arguments.items() if key not in address.url.query}
    return {
        "connect_args": arguments | ({"password": secret} if secret else {}),
        # Whoever gets the study's lock must see what its last holder wrote.
        "isolation_level": "READ COMMITTED",
        "pool_recycle": _FROZEN_CLIENT - 5 if address.kind == "mysql" else -1,
    }


def _limit_waits(engine: Engine) -> None:
    """Not as startup options, which PgBouncer refuses and a URL's own would replace."""

    def for_transaction(connection: Connection) -> None:
        connection.exec_driver_sql(
            f"SET LOCAL lock_timeout = '{_LOCK_WAIT}s'; "
            f"SET LOCAL idle_in_transaction_session_timeout = '{_FROZEN_CLIENT}s'"
        )

    def for_session(connection: Any, _: Any) -> None:
        with connection.cursor() as cursor:
            cursor.execute(
                f"SET SESSION innodb_lock_wait_timeout={_LOCK_WAIT}, lock_wait_timeout={_LOCK_WAIT}, "
                f"wait_timeout={_FROZEN_CLIENT}"
            )

    if engine.name == "postgresql":
        event.listen(engine, "begin", for_transaction)
    elif engine.name == "mysql":
        event.listen(engine, "connect", for_session)


def _leave_a_read_only_server(context: ExceptionContext) -> None:
    """Every pooled connection is dropped, since only a new one can reach the server that has taken over."""
    if is_read_only(context.original_exception):
        context.is_disconnect = True


def _cause(error: BaseException | None) -> str:
    cause = getattr(error, "orig", None) or error
    return str(cause.args[-1] if cause and cause.args else cause).partition("\n")[0].rstrip(".") + "."
