"""The `tracking` section."""

import os
from typing import Annotated, Self

from pydantic import Field, model_validator

from hpsearch.base.errors import SettingError
from hpsearch.config.section import Duration, LocalPath, Section, switch

_Title = Annotated[str, Field(min_length=1, max_length=255)]


class MlflowSettings(Section):
    uri: Annotated[str, Field(min_length=1)] | None = Field(default=None, repr=False)
    """The tracking server. Default: MLFLOW_TRACKING_URI, or else <output>/mlflow.db."""
    experiment: _Title | None = None
    """Created if it is not there. Default: MLFLOW_EXPERIMENT_NAME, or else the study's name."""


class PubsubSettings(Section):
    project: _Title | None = None
    """Default: UV_MLFLOW_PUBSUB_PROJECT."""
    topic: _Title | None = None
    """Default: UV_MLFLOW_PUBSUB_TOPIC."""

    def resolved(self) -> tuple[str, str]:
        """The project and the topic, from the file or else from the environment."""
        return self._given("project"), self._given("topic")

    def _given(self, key: str) -> str:
        variable = f"UV_MLFLOW_PUBSUB_{key.upper()}"
        if not (value := getattr(self, key) or os.environ.get(variable)):
            raise SettingError(
                ("tracking", "pubsub"), f"it needs a {key}. Write one here, or set {variable}."
            )
        return str(value)


class TensorboardSettings(Section):
    folder: LocalPath | None = None
    """Default: <output>/tensorboard."""


class TrackingSettings(Section):
    mlflow: Annotated[MlflowSettings | None, switch(MlflowSettings, "uri")] = None
    """true, the server's URI, or {uri, experiment}."""
    pubsub: Annotated[PubsubSettings | None, switch(PubsubSettings, "topic")] = None
    """Send MLflow's metrics through Google Pub/Sub: true, the topic, or {project, topic}."""
    tensorboard: Annotated[TensorboardSettings | None, switch(TensorboardSettings, "folder")] = None
    """true, or the folder for the logs."""
    flush_timeout: Duration = 60
    """The longest that a run waits at its end for the trackers to catch up."""

    @model_validator(mode="after")
    def _pubsub_needs_mlflow(self) -> Self:
        if self.pubsub and not self.mlflow:
            raise SettingError(
                ("pubsub",), "it carries the metrics of MLflow's runs, so set tracking.mlflow too."
            )
        return self
