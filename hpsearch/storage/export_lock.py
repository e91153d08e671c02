"""Lets one process, of the many that finish a study together, do its export."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy import Connection

from hpsearch.base.errors import HpsearchError
from hpsearch.storage import liveness, sql
from hpsearch.storage.database import Database
from hpsearch.storage.owner import new_owner
from hpsearch.storage.sql import STUDY_SYSTEM

_KEY = "hpsearch:export"


class ExportLock:
    def __init__(self, database: Database, study_id: int, heartbeat_timeout: float, folder: str) -> None:
        self._database, self._study_id = database, study_id
        self._owner = new_owner(heartbeat_timeout)
        self._host, self._folder = f"{self._owner['host']}:", folder
        self._done_before = (database.read(self._load) or {}).get("done")

    @contextmanager
    def claim(self, what: str, *, have_copy: bool) -> Iterator[str]:
        """Yields where the export is already. If that is empty, export inside the block, which marks it done.

        `what` names the result: the trial and the export settings. This waits while another process exports,
        and takes over if that one fails or dies. An export finished since this study was opened counts
        wherever it was written. An older one counts only with `have_copy`: when our own folder holds it.
        """
        waiting, take = False, partial(self._take, what=what, have_copy=have_copy)
        while (already_in := self._database.write(take)) is None:
            if not waiting:
                self._database.notice("Another process is exporting the model. Waiting for it.")
                waiting = True
            time.sleep(0.25)
        if already_in:
            yield already_in
            return
        try:
            with liveness.beating(self._database, self._owner["timeout"], self._amend):
                yield ""
        except BaseException:
            with suppress(HpsearchError), self._database.waiting():
                self._database.write(lambda connection: self._amend(connection, owner=None))
            raise
        self._database.write(lambda connection: self._amend(connection, owner=None, done=uuid.uuid4().hex))

    def _load(self, connection: Connection) -> Any:
        return sql.study_attribute(connection, STUDY_SYSTEM, self._study_id, _KEY)

    def _save(self, connection: Connection, state: dict[str, Any]) -> None:
        state = state | {"beat": self._database.now(connection).isoformat()}
        sql.set_study_attribute(connection, STUDY_SYSTEM, self._study_id, _KEY, state)

    def _take(self, connection: Connection, what: str, have_copy: bool) -> str | None:
        """None while another process holds the claim."""
        sql.lock_study(connection, self._study_id)
        state = self._load(connection) or {}
        if (owner := state.get("owner")) and owner != self._owner:
            last_beat, now = datetime.fromisoformat(state["beat"]), self._database.now(connection)
            if not liveness.why_gone(owner, last_beat, now, self._database):
                return None
        done = state.get("done") if state.get("what") == what else None
        if done and (have_copy or done != self._done_before):
            return str(state["place"]).removeprefix(self._host)
        self._save(connection, {"what": what, "owner": self._owner, "place": self._host + self._folder})
        return ""

    def _amend(self, connection: Connection, **changes: Any) -> None:
        """Renew the claim, unless it has been taken over."""
        sql.lock_study(connection, self._study_id)
        if (state := self._load(connection))["owner"] == self._owner:
            self._save(connection, state | changes)
