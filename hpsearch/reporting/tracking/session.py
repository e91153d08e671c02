"""The trackers that a space file asks for, as one listener."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hpsearch.base.errors import SettingError, missing_extra
from hpsearch.base.listener import Listener
from hpsearch.base.trial import EpochReport, Params, Trial, TrialResult
from hpsearch.config.settings import Settings
from hpsearch.reporting.tracking.mlflow_runs import MlflowTracker
from hpsearch.reporting.tracking.mlflow_server import Server
from hpsearch.reporting.tracking.process import TrackerProcess
from hpsearch.reporting.tracking.pubsub import Topic
from hpsearch.reporting.tracking.tensorboard_logs import TensorboardTracker
from hpsearch.reporting.tracking.tracker import Call, Status, StudyFacts, Tracker, patience
from hpsearch.storage.view import StudyView

_PACKAGES = {"mlflow": "mlflow", "pubsub": "google.cloud.pubsub_v1", "tensorboard": "tensorboard"}


def require_trackers(settings: Settings) -> None:
    for extra, package in _PACKAGES.items():
        if getattr(settings.tracking, extra) and not _is_installed(package):
            raise SettingError(("tracking", extra), str(missing_extra(package, extra, "it")))


def trackers_for(settings: Settings) -> list[Tracker]:
    """Raises for a missing package or setting. It contacts nothing."""
    require_trackers(settings)
    tracking = settings.tracking
    trackers: list[Tracker] = []
    if tracking.mlflow:
        experiment = tracking.mlflow.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        topic = Topic(*tracking.pubsub.resolved()) if tracking.pubsub else None
        trackers.append(MlflowTracker(Server.of(settings), experiment or settings.study.name, topic))
    if tracking.tensorboard:
        trackers.append(TensorboardTracker(tracking.tensorboard.folder or settings.output / "tensorboard"))
    return trackers


def _is_installed(package: str) -> bool:
    try:
        return find_spec(package) is not None
    except ModuleNotFoundError:  # its parent package
        return False


class Tracking(Listener):
    def __init__(
        self,
        trackers: Sequence[Tracker],
        settings: Settings,
        study: StudyView | None,
        notice: Callable[[str], None],
        *,
        has_late_params: bool = False,
    ) -> None:
        self._objective, self._flush_seconds = settings.objective, settings.tracking.flush_timeout
        self._has_late_params = has_late_params
        self._unannounced: dict[int, float] = {}
        """When each trial started. A user's model has drawn most parameters only by its first epoch."""
        self._announced: dict[int, Params] = {}
        facts = StudyFacts(settings.study.name, settings.objective, _fixed(settings), self._has_late_params)
        answers: dict[str, Callable[..., Any]] = {
            "agree": lambda key, proposal, old: study.agree(key, proposal, old) if study else proposal,
            "standing": lambda: (study.trials(), study.best()) if study else ((), None),
        }
        self._processes = [
            TrackerProcess(each, facts, self._flush_seconds, answers, notice) for each in trackers
        ]

    def trial_started(self, trial: Trial) -> None:
        self._unannounced[trial.number] = time.time()
        if not self._has_late_params:
            self._announce(trial)

    def epoch_ended(self, trial: Trial, report: EpochReport) -> None:
        self._announce(trial)
        metrics = {self._objective: report.value, **report.metrics}
        self._send("epochs_ended", trial.number, [(metrics, time.time(), report.epoch)])

    def trial_ended(self, trial: Trial, result: TrialResult) -> None:
        self._announce(trial)
        self._announced.pop(trial.number, None)
        self._send("trial_ended", trial, replace(result, snapshot=None), time.time())

    def exported(self, folder: Path, info: Mapping[str, Any]) -> None:
        self._send("exported", folder, info, time.time())

    def close(self, status: Status) -> None:
        """The one call that waits for the trackers, and for no longer than `tracking.flush_timeout`."""
        self._send("close", status, time.time())
        deadline = time.monotonic() + patience(status, self._flush_seconds)
        for process in self._processes:
            process.close(deadline)

    def _announce(self, trial: Trial) -> None:
        if trial.number in self._unannounced:
            self._send("trial_started", trial, self._unannounced.pop(trial.number))
        elif trial.params != self._announced.get(trial.number, trial.params):
            self._send("params_changed", trial)
        self._announced[trial.number] = trial.params

    def _send(self, method: str, *arguments: Any) -> None:
        for process in self._processes:
            process.send(Call(method, arguments))


def _fixed(settings: Settings) -> dict[str, Any]:
    written = settings.space.model_dump(mode="json", exclude_unset=True)
    fixed = {name: value for name, value in written.items() if not isinstance(value, dict | list)}
    return fixed | settings.model_dump(mode="json", include={"training"}, exclude_none=True)
