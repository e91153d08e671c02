"""Moves metrics from a Pub/Sub subscription into MLflow.

A message is acknowledged only once MLflow has it. One that comes twice does no harm: see `log_metrics`.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from hpsearch.base.errors import InputError, RunError
from hpsearch.reporting.tracking.mlflow_server import Server, log_metrics, refusals
from hpsearch.reporting.tracking.pubsub import Topic, retry_for
from hpsearch.reporting.tracking.tracker import Refused, cause_of

_MESSAGES_PER_PULL = 100
_ACK_SECONDS = 60
_PULL_SECONDS = 5.0
_PAUSE_SECONDS = 5.0
_QUIET_SECONDS = 10.0
"""A pull may come back empty while messages wait, so only this long without news ends a drain."""
_IDLE_SECONDS = 0.2


class _MetricPoint(BaseModel):
    key: str
    value: float
    timestamp: Annotated[int, Field(ge=0, lt=2**63)]
    step: Annotated[int, Field(ge=-(2**63), lt=2**63)] = 0


class _Message(BaseModel):
    run_id: str
    metrics: list[_MetricPoint]


@dataclass
class Tally:
    delivered: int = 0
    dropped: int = 0
    """Messages that could never be delivered."""
    left: set[str] = field(default_factory=set)
    """The ids of messages that stay in the subscription, because this MLflow does not have their run."""


class Relay:
    def __init__(
        self, server: Server, topic: Topic, subscription: str | None, notice: Callable[[str], None]
    ) -> None:
        """Creates the subscription if it is not there."""
        from google.api_core.exceptions import AlreadyExists, GoogleAPIError, NotFound, PermissionDenied
        from google.auth.exceptions import GoogleAuthError
        from google.cloud import pubsub_v1

        name = subscription or f"{topic.path.rpartition('/')[2]}-mlflow"
        self.subscription = name if "/" in name else f"projects/{topic.project}/subscriptions/{name}"
        self.tally, self._notice = Tally(), notice
        request = {
            "name": self.subscription,
            "topic": topic.path,
            "ack_deadline_seconds": _ACK_SECONDS,
            "expiration_policy": {},  # Never. Without one, it is deleted after 31 idle days.
        }
        try:
            self._subscriber = pubsub_v1.SubscriberClient()
            # An account may be allowed to pull and not to create.
            with suppress(AlreadyExists, PermissionDenied):
                self._subscriber.create_subscription(request, retry=retry_for(_PULL_SECONDS), timeout=30)
        except NotFound:
            raise InputError(f"There is no topic {topic.path}. Create it first.") from None
        except (GoogleAPIError, GoogleAuthError) as error:
            raise RunError(f"Pub/Sub cannot be used: {cause_of(error)}.") from None
        try:
            self._client = server.client()
        except Exception as error:
            raise RunError(f"MLflow cannot be used: {cause_of(error)}.") from None

    def drain(self) -> None:
        """Until nothing new comes. Raises `RunError` if either side fails."""
        last_news = time.monotonic()
        while time.monotonic() - last_news < _QUIET_SECONDS:
            if self._relay_some():
                last_news = time.monotonic()
            else:
                time.sleep(_IDLE_SECONDS)

    def serve(self) -> None:
        """For ever, through outages."""
        is_failing = False
        while True:
            try:
                self._relay_some()
            except RunError as error:
                if not is_failing:
                    self._notice(f"{error} Trying again every {_PAUSE_SECONDS:.0f} s.")
                is_failing = True
                time.sleep(_PAUSE_SECONDS)
            else:
                is_failing = False

    def _relay_some(self) -> bool:
        from google.api_core.exceptions import DeadlineExceeded, GoogleAPIError

        request = {"subscription": self.subscription, "max_messages": _MESSAGES_PER_PULL}
        retry = retry_for(_PULL_SECONDS, after_timeouts=False)
        try:
            try:
                received = self._subscriber.pull(
                    request, retry=retry, timeout=_PULL_SECONDS
                ).received_messages
            except DeadlineExceeded:
                return False
            has_news = any(each.message.message_id not in self.tally.left for each in received)
            self._settle(list(received))
        except GoogleAPIError as error:
            raise RunError(f"{self.subscription} cannot be read: {cause_of(error)}.") from None
        return has_news

    def _settle(self, received: list[Any]) -> None:
        done = []
        try:
            while received:
                if self._deliver(received[0].message):
                    done.append(received[0].ack_id)
                received.pop(0)
        finally:
            if done:
                self._subscriber.acknowledge(subscription=self.subscription, ack_ids=done, timeout=30)
            if received:  # so that they come again at once, and not after their deadline
                self._subscriber.modify_ack_deadline(
                    subscription=self.subscription,
                    ack_ids=[each.ack_id for each in received],
                    ack_deadline_seconds=0,
                    timeout=30,
                )

    def _deliver(self, message: Any) -> bool:
        """Whether the message is done with."""
        try:
            content = _Message.model_validate_json(message.data)
            with refusals():
                log_metrics(self._client, content.run_id, [each.model_dump() for each in content.metrics])
        except ValidationError:
            return self._drop(message, "it is not a run_id with metrics")
        except Refused as error:
            if getattr(error.__cause__, "error_code", None) != "RESOURCE_DOES_NOT_EXIST":
                return self._drop(message, cause_of(error))
            # The relay may be pointed at the wrong server, which must not cost the metrics.
            if message.message_id not in self.tally.left:
                self.tally.left.add(message.message_id)
                self._notice(f"Message {message.message_id} is left: MLflow has no run {content.run_id}.")
            return False
        except Exception as error:
            raise RunError(f"MLflow is failing: {cause_of(error)}. No message is lost.") from None
        self.tally.delivered += 1
        return True

    def _drop(self, message: Any, why: str) -> bool:
        self.tally.dropped += 1
        self._notice(f"Message {message.message_id} is dropped: {why}. It began {message.data[:200]!r}")
        return True
