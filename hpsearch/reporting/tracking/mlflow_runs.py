"""A study as MLflow runs: one parent, whichever worker comes first, and a child for each trial."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hpsearch.base.listener import TrialRecord
from hpsearch.base.trial import Outcome, Trial, TrialResult
from hpsearch.reporting.tracking.keys import fit_metrics, fit_params
from hpsearch.reporting.tracking.mlflow_server import (
    Server,
    log_metrics,
    log_params_and_tags,
    refusals,
    upload_refusals,
)
from hpsearch.reporting.tracking.pubsub import Publisher, Topic
from hpsearch.reporting.tracking.tracker import Point, Refused, Search, Status, StudyFacts
from hpsearch.trials.base import presentation_of

_STATUS = {
    Outcome.COMPLETED: "FINISHED",
    Outcome.EARLY_STOPPED: "FINISHED",
    Outcome.DIVERGED: "FAILED",
    Outcome.FAILED: "FAILED",
    Outcome.OUT_OF_MEMORY: "FAILED",
}
"""Any other trial was stopped from outside, by the pruner, a limit or the user: KILLED."""
_PARENT_STATUS = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
_PARENT, _TRIAL, _OUTCOME, _EXPORT = "mlflow.parentRunId", "hpsearch.trial", "outcome", "hpsearch.export"


class MlflowTracker:
    name = "MLflow"

    def __init__(self, server: Server, experiment: str, topic: Topic | None) -> None:
        """With a topic, the metrics go there instead."""
        self._server, self._experiment_name, self._topic = server, experiment, topic
        self._candidate: str | None = None
        """The run that we made to be the parent."""
        self._children: dict[int, str | None] = {}
        """By trial. None when we asked for the run and had no answer."""

    def open(self, study: StudyFacts, search: Search) -> None:
        self._study, self._search, self._client = study, search, self._server.client()
        with refusals():
            experiment = self._find_experiment()
            self._experiment: str = experiment.experiment_id
            # Workers may spell a server's address differently, so the experiment itself is the key.
            self._parent = self._find_parent(f"mlflow:{self._experiment}:{experiment.creation_time}")
            self._client.update_run(self._parent, status="RUNNING")
        self._publisher = self._topic and Publisher(self._topic, search.warn)

    def trial_started(self, trial: Trial, time: float) -> None:
        with refusals():
            # An unanswered request may have made the run all the same.
            is_repeat = trial.number in self._children
            found = self._children_where(f"tags.`{_TRIAL}` = '{trial.number}'") if is_repeat else []
            self._children[trial.number] = None
            if found:
                run = found[0]
            else:
                tags = {_PARENT: self._parent, _TRIAL: str(trial.number)}
                run = self._client.create_run(
                    self._experiment, round(time * 1000), tags, f"trial {trial.number}"
                )
            self._children[trial.number] = run.info.run_id
            params = fit_params({**self._study.fixed, "seed": trial.seed, **trial.params})
            log_params_and_tags(self._client, run.info.run_id, params, {})

    def params_changed(self, trial: Trial) -> None:
        if run := self._children.get(trial.number):
            with refusals():
                logged = self._client.get_run(run).data.params
                # A logged value cannot change, and the name may be taken, as "seed" is.
                params = {
                    key if logged.get(key, value) == value else f"declared.{key}": value
                    for key, value in fit_params(trial.params).items()
                }
                log_params_and_tags(self._client, run, params, {})

    def epochs_ended(self, number: int, points: Sequence[Point]) -> None:
        if run := self._children.get(number):
            with refusals():
                self._log(run, [each for point in points for each in fit_metrics(*point)])

    def trial_ended(self, trial: Trial, result: TrialResult, time: float) -> None:
        if not (run := self._children.get(trial.number)):
            return
        # MLflow's tables show a metric's last point, but a trial is judged by its best epoch.
        best = {self._study.objective: result.value, **result.metrics, "epoch": result.best_epoch}
        with refusals():
            try:
                self._log(run, fit_metrics(best, time, 0, prefix="best_"))
            finally:
                self._end_child(run, result.outcome, result.reason, time)

    def exported(self, model: Path, info: Mapping[str, Any], time: float) -> None:
        digest = hashlib.sha256(json.dumps(info).encode()).hexdigest()[:16]
        with refusals():
            if self._client.get_run(self._parent).data.tags.get(_EXPORT) == digest:
                return
            scores = [
                *fit_metrics(info.get("validation", {}), time, 0, prefix="validation_"),
                *fit_metrics(info.get("test", {}), time, 0, prefix="test_"),
            ]
            self._log(self._parent, scores)
            with upload_refusals():
                uri = presentation_of(info).log_to_mlflow(
                    self._client, self._experiment, self._parent, model, info
                )
            log_params_and_tags(self._client, self._parent, {}, {_EXPORT: digest, "model_uri": uri})

    def close(self, status: Status, time: float) -> None:
        trials, best = self._search.standing()
        with refusals():
            try:
                if best:
                    self._client.set_tag(self._parent, "best_trial", best.number)
                    value = {self._study.objective: best.value}
                    self._log(self._parent, fit_metrics(value, time, 0, "best_"))
                self._end_abandoned(trials, time)
            finally:
                if all(trial.outcome for trial in trials):  # or else the worker that ends last does this
                    self._client.set_terminated(self._parent, _PARENT_STATUS[status])
        if self._publisher:
            self._publisher.wait()

    def _find_experiment(self) -> Any:
        # If another worker creates it in between, this fails and is repeated.
        if (experiment := self._client.get_experiment_by_name(self._experiment_name)) is None:
            artifacts = self._server.folder and (self._server.folder / "mlartifacts").as_uri()
            return self._client.get_experiment(
                self._client.create_experiment(self._experiment_name, artifacts)
            )
        if experiment.lifecycle_stage != "active":
            raise Refused(f'the experiment "{experiment.name}" is deleted. Restore it, or name another')
        return experiment

    def _find_parent(self, key: str) -> str:
        parent = self._search.agree(key, None, None)
        if parent is None or not self._is_active(parent):
            if self._candidate is None:
                tags = {"objective": self._study.objective}
                self._candidate = self._client.create_run(
                    self._experiment, tags=tags, run_name=self._study.name
                ).info.run_id
            parent = self._search.agree(key, self._candidate, parent)
        if self._candidate not in (None, parent):
            self._client.delete_run(self._candidate)
            self._candidate = None
        return str(parent)

    def _is_active(self, run: str) -> bool:
        try:
            with refusals():
                return bool(self._client.get_run(run).info.lifecycle_stage == "active")
        except Refused:
            return False

    def _children_where(self, condition: str) -> list[Any]:
        return list(
            self._client.search_runs(
                [self._experiment], f"tags.`{_PARENT}` = '{self._parent}' and {condition}"
            )
        )

    def _end_abandoned(self, trials: Sequence[TrialRecord], time: float) -> None:
        """A worker whose machine died, or that lost MLflow, could not end its runs."""
        ended = {str(trial.number): trial for trial in trials}
        for run in self._children_where("attributes.status = 'RUNNING'"):
            if (trial := ended.get(run.data.tags.get(_TRIAL))) and trial.outcome:
                self._end_child(run.info.run_id, trial.outcome, trial.reason, time)

    def _end_child(self, run: str, outcome: Outcome, reason: str | None, time: float) -> None:
        log_params_and_tags(self._client, run, {}, fit_params({_OUTCOME: str(outcome), "reason": reason}))
        self._client.set_terminated(run, _STATUS.get(outcome, "KILLED"), round(time * 1000))

    def _log(self, run: str, metrics: list[dict[str, Any]]) -> None:
        if self._publisher:
            self._publisher.publish(run, metrics)
        else:
            log_metrics(self._client, run, metrics)
