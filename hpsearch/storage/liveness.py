"""Showing that this process is alive, and telling whether another is."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from hpsearch.base.errors import HpsearchError
from hpsearch.storage.database import Database
from hpsearch.storage.owner import Owner, describe, is_known_dead

_BEATS_PER_TIMEOUT = 9


def is_overdue(owner: Owner, last_beat: datetime, now: datetime) -> bool:
    # The extra second is for MySQL, which drops fractions.
    return bool((now - last_beat).total_seconds() > 2 * owner["timeout"] / _BEATS_PER_TIMEOUT + 1)


def why_gone(owner: Owner, last_beat: datetime, now: datetime, database: Database) -> str | None:
    """None while the owner may be alive."""
    if is_known_dead(owner):
        return f"{describe(owner)} died"
    silence = (now - last_beat).total_seconds()
    # After an outage every heartbeat is old, so the living get time to be heard again.
    if silence > owner["timeout"] and database.seconds_steady() > owner["timeout"] / 2:
        return f"{describe(owner)} was silent for {silence:.0f} s"
    return None


@contextmanager
def beating(database: Database, timeout: float, beat: Callable[[Connection], None]) -> Iterator[None]:
    """Call `beat` from a thread, often enough that several in a row may fail."""
    stop = threading.Event()

    def keep_beating() -> None:
        while not stop.wait(timeout / _BEATS_PER_TIMEOUT):
            with suppress(SQLAlchemyError, HpsearchError):
                database.attempt(beat, writing=True)

    thread = threading.Thread(target=keep_beating, name="hpsearch-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(timeout=1)
