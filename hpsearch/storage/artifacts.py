"""Small files for the dashboard, kept in the database because workers need share no disk."""

import base64
import io
import json
import mimetypes
import uuid
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import Connection

from hpsearch.storage import sql
from hpsearch.storage.database import Database
from hpsearch.storage.sql import STUDY_SYSTEM


class StudyArtifacts:
    """An Optuna `ArtifactStore`."""

    def __init__(self, database: Database, study_id: int) -> None:
        self._database, self._study_id = database, study_id

    def attach(self, trial_id: int, path: Path) -> None:
        """Show the file on the trial's page and on the study's, in place of one with the same name."""
        content = path.read_bytes()
        # Optuna refuses to change a finished trial, so the dashboard also looks in the study's attributes.
        prefixes = (f"dashboard:artifacts:{trial_id}:", "artifacts:")

        def store(connection: Connection) -> None:
            for prefix in prefixes:
                id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{self._study_id}/{prefix}{path.name}"))
                mimetype = mimetypes.guess_type(path.name)[0] or "application/octet-stream"
                meta = {"artifact_id": id, "filename": path.name, "mimetype": mimetype, "encoding": None}
                self._set(connection, prefix + id, json.dumps(meta))
                self._set(connection, _key(id), base64.b64encode(content).decode())

        self._database.write(store)

    def open_reader(self, artifact_id: str) -> BinaryIO:
        encoded = self._database.read(
            lambda connection: sql.study_attribute(
                connection, STUDY_SYSTEM, self._study_id, _key(artifact_id)
            )
        )
        if encoded is None:
            from optuna.artifacts.exceptions import ArtifactNotFound  # which imports boto3 and gRPC

            raise ArtifactNotFound(artifact_id)
        return io.BytesIO(base64.b64decode(encoded))

    def write(self, artifact_id: str, content_body: BinaryIO) -> None:
        encoded = base64.b64encode(content_body.read()).decode()
        self._database.write(lambda connection: self._set(connection, _key(artifact_id), encoded))

    def remove(self, artifact_id: str) -> None:
        self._database.write(lambda connection: self._set(connection, _key(artifact_id), None))

    def _set(self, connection: Connection, key: str, value: str | None) -> None:
        sql.lock_study(connection, self._study_id)
        sql.set_study_attribute(connection, STUDY_SYSTEM, self._study_id, key, value)


def _key(artifact_id: str) -> str:
    return f"hpsearch:artifact:{artifact_id}"
