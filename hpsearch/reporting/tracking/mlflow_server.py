"""Where MLflow is, and how its client is used. MLflow is imported on first use."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from filelock import FileLock

from hpsearch.config.settings import Settings
from hpsearch.reporting.tracking.tracker import Refused

_CLIENT_DEFAULTS = {
    # We repeat requests ourselves. MLflow's own retries would hide a dead server for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
_FINAL_ANSWERS = ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST", "INVALID_STATE")
_FINAL_UPLOAD_STATUSES = (400, 401, 403, 404, 405, 413, 501)


@dataclass(frozen=True)
class Server:
    uri: str = field(repr=False)
    folder: Path | None = None
    """Set when there is no server, and the database and the artifacts are files in this folder."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        written = settings.tracking.mlflow and settings.tracking.mlflow.uri
        if uri := written or os.environ.get("MLFLOW_TRACKING_URI"):
            return cls(uri)
        return cls(f"sqlite:///{quote(os.fsencode(settings.output))}/mlflow.db", settings.output)

    def client(self) -> Any:
        for name, value in _CLIENT_DEFAULTS.items():
            os.environ.setdefault(name, value)
        import mlflow

        mlflow.set_tracking_uri(self.uri)  # artifacts that the server proxies are found through this
        if self.folder is None:
            return mlflow.MlflowClient(self.uri)
        with FileLock(self.folder / ".mlflow.lock"):  # workers would race to create the tables
            return mlflow.MlflowClient(self.uri)


@contextmanager
def refusals() -> Iterator[None]:
    """Tells an answer that would be the same again from a failure that may pass."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code in _FINAL_ANSWERS:
            raise Refused(error.message) from error
        raise


@contextmanager
def upload_refusals() -> Iterator[None]:
    """More answers are final for a model, which is costly to send again, and which the next run sends."""
    from mlflow.exceptions import MlflowException
    from requests import HTTPError

    try:
        yield
    except (MlflowException, HTTPError) as error:
        status = (
            error.get_http_status_code()
            if isinstance(error, MlflowException)
            else getattr(error.response, "status_code", None)
        )
        if status in _FINAL_UPLOAD_STATUSES:
            raise Refused(str(error)) from error
        raise
    except (PermissionError, NotADirectoryError, FileExistsError) as error:  # of the artifact folder
        raise Refused(str(error)) from error


def log_metrics(client: Any, run_id: str, metrics: Sequence[Mapping[str, Any]]) -> None:
    """Safe to repeat: MLflow keeps one copy of points that agree in key, value, timestamp and step."""
    from mlflow.entities import Metric

    client.log_batch(run_id, metrics=[Metric(**each) for each in metrics], synchronous=True)


def log_params_and_tags(client: Any, run_id: str, params: Mapping[str, str], tags: Mapping[str, str]) -> None:
    from mlflow.entities import Param, RunTag

    as_params, as_tags = list(starmap(Param, params.items())), list(starmap(RunTag, tags.items()))
    client.log_batch(run_id, params=as_params, tags=as_tags, synchronous=True)
