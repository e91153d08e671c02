"""Metrics as Google Pub/Sub messages: {"run_id": ..., "metrics": [{"key", "value", "timestamp", "step"}]}."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hpsearch.reporting.tracking.tracker import cause_of

_METRICS_PER_MESSAGE = 1000
_PATIENCE, _ATTEMPT_SECONDS = 30.0, 10.0


@dataclass(frozen=True)
class Topic:
    project: str
    name: str

    @property
    def path(self) -> str:
        return (
            self.name if self.name.startswith("projects/") else f"projects/{self.project}/topics/{self.name}"
        )


def retry_for(seconds: float, *, after_timeouts: bool = True) -> Any:
    """The errors that the client repeats a publication for. Its own patience is ten minutes."""
    from google.api_core import exceptions as errors
    from google.api_core.retry import Retry, if_exception_type

    passing = if_exception_type(
        *(errors.Aborted, errors.Cancelled, errors.InternalServerError, errors.Unknown),
        *(errors.ResourceExhausted, errors.ServiceUnavailable),
        *([errors.DeadlineExceeded] if after_timeouts else []),
    )
    return Retry(passing, initial=0.1, timeout=seconds)


class Publisher:
    """It neither blocks nor raises, so that the runs in MLflow still get their parameters and statuses."""

    def __init__(self, topic: Topic, warn: Callable[[str], None]) -> None:
        self._topic, self._warn = topic, warn
        self._client, self._unanswered = None, set[Any]()
        try:
            from google.cloud import pubsub_v1

            self._client = pubsub_v1.PublisherClient()
        except Exception as error:
            self._failed(error)

    def publish(self, run_id: str, metrics: Sequence[Mapping[str, Any]]) -> None:
        if self._client is None:
            return
        for start in range(0, len(metrics), _METRICS_PER_MESSAGE):
            message = json.dumps({"run_id": run_id, "metrics": metrics[start : start + _METRICS_PER_MESSAGE]})
            future = self._client.publish(
                self._topic.path, message.encode(), retry=retry_for(_PATIENCE), timeout=_ATTEMPT_SECONDS
            )
            self._unanswered.add(future)
            future.add_done_callback(self._answered)

    def wait(self) -> None:
        for future in self._unanswered.copy():
            self._answered(future)

    def _answered(self, future: Any) -> None:
        if error := future.exception():  # It waits for the answer.
            self._failed(error)
        self._unanswered.discard(future)

    def _failed(self, error: BaseException) -> None:
        self._warn(
            f"Metrics cannot be published to {self._topic.path}: {cause_of(error)}. "
            "The search is not affected."
        )
