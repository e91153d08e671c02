"""Lets the processes that share a study agree on one value, such as the id of its run in a tracker."""

from sqlalchemy import Connection

from hpsearch.study import tables
from hpsearch.study.shared import StudyView
from hpsearch.study.tables import STUDY_SYSTEM


def agree(study: StudyView, key: str, proposal: str | None, instead_of: str | None) -> str | None:
    """Store the proposal if the value is still `instead_of`, and return the value that stands."""
    id, key = study.history.study_id, f"hpsearch:agreed:{key}"

    def swap(connection: Connection) -> str | None:
        tables.lock_study(connection, id)
        current: str | None = tables.study_attribute(connection, STUDY_SYSTEM, id, key)
        if proposal is None or current != instead_of:
            return current
        tables.set_study_attribute(connection, STUDY_SYSTEM, id, key, proposal)
        return proposal

    return study.database.write(swap)
