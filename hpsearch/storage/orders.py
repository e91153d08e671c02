"""How often a study has been told to end, and to discard. A worker that sees a count change acts on it."""

import os
from typing import NamedTuple

from sqlalchemy import Connection

from hpsearch.storage import sql
from hpsearch.storage.sql import STUDY_SYSTEM

ENDS_VARIABLE = "HPSEARCH_ENDS_BEFORE"
"""Set where one process after another carries on a run, so that none misses a `hpsearch stop`."""
_KEY = "hpsearch:orders"


class Orders(NamedTuple):
    ends: int = 0
    discards: int = 0
    """A refresh never reads a finished trial again, so only this shows that one has changed."""


def read_orders(connection: Connection, study_id: int) -> Orders:
    stored = sql.study_attribute(connection, STUDY_SYSTEM, study_id, _KEY) or {}
    return Orders(*(stored.get(name, 0) for name in Orders._fields))


def ends_before_this_run(orders: Orders) -> int:
    return int(os.environ.get(ENDS_VARIABLE, orders.ends))


def count_order(connection: Connection, study_id: int, kind: str) -> None:
    """Hold the study's lock."""
    stored = sql.study_attribute(connection, STUDY_SYSTEM, study_id, _KEY) or {}
    sql.set_study_attribute(
        connection, STUDY_SYSTEM, study_id, _KEY, stored | {kind: stored.get(kind, 0) + 1}
    )
