"""A study as TensorBoard logs: a run for each trial, and the exported model's category embeddings.

TensorBoard's own writer imports TensorFlow, which would cost seconds and half a gigabyte for a few records.
"""

import json
import math
import os
import re
import shutil
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hpsearch.base.trial import Outcome, Trial, TrialResult, with_none_as_text
from hpsearch.reporting.tracking.tracker import Point, Search, Status, StudyFacts

_PROJECTED_WORDS = 10_000


class TensorboardTracker:
    name = "TensorBoard"

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def open(self, study: StudyFacts, search: Search) -> None:
        self._objective, self._has_late_params = study.objective, study.has_late_params
        self._start_times: dict[int, float] = {}
        self._prefix = re.sub(r"[^\w-]", "_", study.name)[:100]
        self._folder.mkdir(parents=True, exist_ok=True)

    def trial_started(self, trial: Trial, time: float) -> None:
        folder = self._run_folder(trial.number)
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob("events.out.tfevents.*"):  # of a deleted study that had the same name
            stale.unlink()
        self._start_times[trial.number] = time
        self._write(trial.number, [{"wall_time": time, "file_version": "brain.Event:2"}])
        if not self._has_late_params:
            self._write_params(trial)

    def params_changed(self, trial: Trial) -> None:
        """TensorBoard reads only a run's first record of parameters, so they wait for the trial's end."""

    def epochs_ended(self, number: int, points: Sequence[Point]) -> None:
        self._write(number, [_scalars(*point) for point in points])

    def trial_ended(self, trial: Trial, result: TrialResult, time: float) -> None:
        from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2

        if self._has_late_params:
            self._write_params(trial)
        # The HParams view shows a metric's last point, but a trial is judged by its best epoch.
        best = {
            f"best_{name}": value for name, value in {self._objective: result.value, **result.metrics}.items()
        }
        went_well = result.outcome.is_complete or result.outcome == Outcome.PRUNED
        status = api_pb2.STATUS_SUCCESS if went_well else api_pb2.STATUS_FAILURE
        end = plugin_data_pb2.HParamsPluginData(session_end_info={"status": status, "end_time_secs": time})
        marker = {
            "tag": metadata.SESSION_END_INFO_TAG,
            "metadata": metadata.create_summary_metadata(end),
            "tensor": metadata.NULL_TENSOR,
        }
        self._write(
            trial.number,
            [
                _scalars(best, time, result.best_epoch or 0),
                {"wall_time": time, "summary": {"value": [marker]}},
            ],
        )

    def exported(self, model: Path, info: Mapping[str, Any], time: float) -> None:
        import numpy as np
        from google.protobuf import text_format
        from tensorboard.plugins.projector import ProjectorConfig

        # The projector looks in the log folder itself and in its runs, and a run needs an event file.
        folder, config = self._folder / f"{self._prefix}-best", ProjectorConfig()
        shutil.rmtree(folder, ignore_errors=True)
        for column, name in info.get("inputs", {}).items():
            if (source := model / "assets" / f"{name}.embedding.npy").exists():
                folder.mkdir(exist_ok=True)
                words = json.loads(source.with_name(f"{name}.vocabulary.json").read_text("utf-8"))
                labels = [" ".join(word.split()) or "(missing)" for word in words[:_PROJECTED_WORDS]]
                np.savetxt(folder / f"{name}.vectors.tsv", np.load(source)[: len(labels)], "%.7g", "\t")
                (folder / f"{name}.labels.tsv").write_text("\n".join(labels) + "\n", "utf-8")
                config.embeddings.add(
                    tensor_name=column, tensor_path=f"{name}.vectors.tsv", metadata_path=f"{name}.labels.tsv"
                )
        if config.embeddings:
            (folder / "projector_config.pbtxt").write_text(text_format.MessageToString(config), "utf-8")
            _append(folder, [{"wall_time": time, "file_version": "brain.Event:2"}])

    def close(self, status: Status, time: float) -> None:
        """Every record is written by now."""

    def _run_folder(self, number: int) -> Path:
        return self._folder / f"{self._prefix}-trial-{number:04}"

    def _write_params(self, trial: Trial) -> None:
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        time = self._start_times[trial.number]
        params = with_none_as_text(trial.params)
        summary = hparams_pb({"seed": trial.seed, **params}, self._run_folder(trial.number).name, time)
        self._write(trial.number, [{"wall_time": time, "summary": summary}])

    def _write(self, number: int, events: list[dict[str, Any]]) -> None:
        _append(self._run_folder(number), events)


def _scalars(values: Mapping[str, float | None], time: float, step: int) -> dict[str, Any]:
    points = [
        {"tag": tag, "simple_value": value}
        for tag, value in values.items()
        if value is not None and math.isfinite(value)
    ]
    return {"wall_time": time, "step": step, "summary": {"value": points}}


def _append(folder: Path, events: list[dict[str, Any]]) -> None:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    with (folder / f"events.out.tfevents.0.{socket.gethostname()}.{os.getpid()}").open("ab") as file:
        writer = RecordWriter(file)
        for event in events:
            writer.write(Event(**event).SerializeToString())
