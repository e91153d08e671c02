"""Runs the user's program for a trial, and passes its reports on while it runs."""

import json
import math
import os
import pty
import signal
import sys
import tempfile
import termios
import tty
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path

from hpsearch.errors import RunError
from hpsearch.metrics import as_cost
from hpsearch.spec.command import CommandLine
from hpsearch.trainables.command.output import Output
from hpsearch.trainables.command.reports import HypertuneFile, Report, Reports
from hpsearch.trainables.command.supervisor import Supervisor
from hpsearch.trainables.context import TrialContext
from hpsearch.trainables.importing import with_variables
from hpsearch.trainables.own_code import files_left, trial_variables
from hpsearch.trial import LOG_FILE, Decision, Outcome, TrialResult
from hpsearch.trial_folder import holding

_HYPERTUNE_SECONDS = 0.05
_EVERY_REPORT_UP_TO = 1000
"""After so many, the search hears of a report for each 1% of further steps, which bounds the study's size."""


class CommandTrainer:
    def __init__(self, line: CommandLine, needed: Sequence[str], variables: Mapping[str, str | None]) -> None:
        """`needed` are the metrics that make a report whole, the objective first."""
        self._line, self._needed, self._supervisor = line, needed, Supervisor()
        self._environment = with_variables(dict(os.environ), variables)
        self._environment["PATH"] = search_path(os.environ)

    def __call__(self, context: TrialContext) -> TrialResult:
        with holding(context.folder) as (folder, _):
            with closing(Output(folder / LOG_FILE)) as output, tempfile.TemporaryDirectory() as scratch:
                result = self._run(context, folder, output, HypertuneFile(Path(scratch, "metrics")))
            return replace(result, attributes=files_left(folder))

    def _run(self, context: TrialContext, folder: Path, output: Output, file: HypertuneFile) -> TrialResult:
        objective, reports = self._needed[0], Reports(self._needed)
        best: Report | None = None
        heard, last_heard, uses_hypertune = 0, -1, False
        arguments = self._line.arguments(context.config, folder, context.seed)
        variables = {**self._environment, **_variables(context, folder, file.path)}
        with closing(self._lines(arguments, variables, output)) as running:
            for lines in running:
                if (entries := file.new_entries()) and not uses_hypertune:
                    # What such a trainer prints is for people.
                    best, reports, uses_hypertune = None, Reports(self._needed), True
                for report in reports.among(entries if uses_hypertune else reports.pairs_in(lines)):
                    cost = as_cost(objective, value := report.metrics[objective])
                    if math.isfinite(value) and (
                        not best or cost < as_cost(objective, best.metrics[objective])
                    ):
                        best = report
                    if report.step <= last_heard * (1 if heard < _EVERY_REPORT_UP_TO else 1.01):
                        continue
                    heard, last_heard = heard + 1, report.step
                    if (decision := context.report(report.step, report.metrics)) != Decision.CONTINUE:
                        return _result(
                            Outcome.PAUSED if decision == Decision.PAUSE else Outcome.PRUNED, best, objective
                        )
        if self._status == 0 and reports.count:
            return _result(Outcome.COMPLETED if best else Outcome.DIVERGED, best, objective)
        if self._status == 0:
            problem = f"It never reported {' and '.join(reports.missing())}."
        elif -self._status in tuple(signal.Signals):
            problem = f"It was ended by {signal.Signals(-self._status).name}."
        else:
            problem = f"It exited with status {self._status}."
        names = f"The metrics that it printed: {', '.join(reports.names) or 'none'}."
        return TrialResult(Outcome.FAILED, reason=f"{problem} {names} {output.last_words()}".strip())

    def _lines(
        self, arguments: list[str], variables: dict[str, str], output: Output
    ) -> Generator[list[str], None, None]:
        """The lines that it has printed since the last time, or none. Closing this ends the program."""
        # On a terminal, programs print each line at once. Into a pipe most would hold 8 KB back.
        ours, theirs = pty.openpty()
        tty.setraw(theirs)
        termios.tcsetwinsize(theirs, (50, 200))
        os.set_blocking(ours, False)

        def printed() -> bytes:
            with suppress(BlockingIOError):
                return os.read(ours, 2**16)
            return b""

        supervisor = self._supervisor
        try:
            supervisor.start(arguments, str(self._line.folder), variables, theirs)
            while supervisor.channel not in wait([ours, supervisor.channel], _HYPERTUNE_SECONDS):
                yield output.add(printed())
            yield [line for chunk in iter(printed, b"") for line in output.add(chunk)] + output.add_rest()
        finally:
            supervisor.stop()
            while supervisor.channel not in wait([ours, supervisor.channel]):
                output.add(printed())  # It may save its work, and say so, before it ends.
            for chunk in iter(printed, b""):
                output.add(chunk)
            os.close(ours)
            os.close(theirs)
            if isinstance(status := supervisor.status(), str):
                raise RunError(status)
            self._status = status


def search_path(environment: Mapping[str, str]) -> str:
    """Last comes hpsearch's own environment, so that `python` is found even where none is activated."""
    return os.pathsep.join([environment.get("PATH", os.defpath), str(Path(sys.executable).parent)])


def _variables(context: TrialContext, folder: Path, metric_file: Path) -> dict[str, str]:
    return trial_variables(context, folder) | {
        "HPSEARCH_PARAMS": json.dumps(context.config),
        # As on Vertex AI.
        "CLOUD_ML_HP_METRIC_FILE": str(metric_file),
        "CLOUD_ML_TRIAL_ID": str(context.number),
        "AIP_MODEL_DIR": f"{folder}/model/",
        "AIP_CHECKPOINT_DIR": f"{folder}/checkpoints/",
        "AIP_TENSORBOARD_LOG_DIR": f"{folder}/logs/",
    }


def _result(outcome: Outcome, best: Report | None, objective: str) -> TrialResult:
    return (
        TrialResult(outcome, best.metrics[objective], best.step, best.metrics)
        if best
        else TrialResult(outcome)
    )
