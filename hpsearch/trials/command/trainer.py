"""Runs the user's program for a trial, and passes its reports on while it runs."""

import json
import math
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hpsearch.base.trial import Decision, Outcome, TrialResult
from hpsearch.base.trial_folder import holding
from hpsearch.trials.command.line import CommandLine
from hpsearch.trials.command.program import Program, running, take_unread
from hpsearch.trials.command.reach import PARAMS_VARIABLE, VERTEX_FOLDERS, vertex_folders_used
from hpsearch.trials.command.reports.history import History, Report
from hpsearch.trials.command.reports.reader import Reader, Tally
from hpsearch.trials.command.reports.settings import ReportSettings
from hpsearch.trials.command.supervisor import Supervisor
from hpsearch.trials.context import TrialContext
from hpsearch.trials.needs import STARTER_VARIABLE
from hpsearch.trials.own_code.importing import with_variables
from hpsearch.trials.own_code.trainable import files_left, trial_variables

_SECONDS_UNREAD, _SECONDS_UNREAD_WITH_FILES = 0.5, 0.05
"""What a program prints wakes its worker at once. What it writes to a file does not."""
_EVERY_REPORT_UP_TO = 1000
"""After so many, the search hears of a report for each 1% of further steps, which bounds the study's size."""


class CommandTrainer:
    def __init__(
        self,
        line: CommandLine,
        needed: Sequence[str],
        reports: ReportSettings,
        grace: float,
        variables: Mapping[str, str | None],
        cost: str | None = None,
    ) -> None:
        """`needed` are the metrics that make a report whole, the objective first. `cost` is another."""
        self._cost = cost
        self._line, self._needed, self._reports, self._grace = line, needed, reports, grace
        self._supervisor = Supervisor()
        self._environment = with_variables(dict(os.environ), variables)
        self._starter: list[str] = json.loads(os.environ.get(STARTER_VARIABLE, "[]"))
        self._environment["PATH"] = search_path(os.environ)
        self._vertex_folders = vertex_folders_used(line, self._environment["PATH"])

    def __call__(
        self, context: TrialContext, on_start: Callable[[list[str], Program, Reader], None] = lambda *_: None
    ) -> TrialResult:
        with holding(context.folder) as held:
            folder = held.path
            for name in self._vertex_folders:
                (folder / name).mkdir(exist_ok=True)
            reader = Reader(self._needed, self._reports, folder)
            reader.read(take_unread(folder))
            reader.begin_attempt()
            tally = Tally(self._cost, self._reports, folder)
            self._line.write_config(context.config, folder)
            arguments = self._starter + self._line.arguments(context.config, folder, context.seed)
            variables = self._environment | _variables(context, folder)
            with running(
                self._supervisor, arguments, self._line.folder, variables, held, self._grace
            ) as program:
                on_start(arguments, program, reader)
                result = _follow(program, reader, tally, context)
            return replace(result, attributes={**result.attributes, **tally.last, **files_left(folder)})


class _Telling:
    """Passes reports on to the search, thinned once there are many."""

    def __init__(self, context: TrialContext, history: History) -> None:
        self._context, self._history, self._count = context, history, 0
        self.last: Report | None = None

    def tell(self, report: Report, *, is_final: bool = False) -> Decision:
        is_thinned = self._count >= _EVERY_REPORT_UP_TO and not is_final
        if report is self.last or (
            is_thinned and self.last and 0 < report.step - self.last.step < report.step / 100
        ):
            return Decision.CONTINUE
        # The attempt before may have printed these while it was saving, when its worker was gone.
        for earlier in () if self.last else self._history.reports[-_EVERY_REPORT_UP_TO:]:
            if self._context.last_known_step < earlier.step < report.step:
                self._context.report(earlier.step, earlier.metrics, prunable=False)
        self._count, self.last = self._count + 1, report
        return self._context.report(report.step, report.metrics)


def _follow(program: Program, reader: Reader, tally: Tally, context: TrialContext) -> TrialResult:
    telling, decision = _Telling(context, reader.history), Decision.CONTINUE
    for written in program.writings(_SECONDS_UNREAD_WITH_FILES if reader.settings.files else _SECONDS_UNREAD):
        tally.read(written)
        for report in reader.read(written):
            if decision == Decision.CONTINUE and (decision := telling.tell(report)) != Decision.CONTINUE:
                program.stop()
        if (ambiguity := reader.source.ambiguity()) and ambiguity.is_fully_seen:
            break
    if ambiguity := reader.source.ambiguity():
        reader.history.discard()  # The user may change what the program prints, and try again.
        return TrialResult(Outcome.FAILED, reason=ambiguity.message(), setting_to_change=("objective",))
    if decision != Decision.CONTINUE:
        assert telling.last
        return _result(
            Outcome.PAUSED if decision == Decision.PAUSE else Outcome.PRUNED, reader, telling.last.step
        )
    if program.status != 0 or not reader.history.reports:
        return _failure(program, reader)
    telling.tell(last := reader.history.reports[-1], is_final=True)
    if not math.isfinite(value := last.metrics[reader.objective]):
        return TrialResult(
            Outcome.DIVERGED, reason=f"Its last {reader.objective} was {value}, at step {last.step}."
        )
    return _result(Outcome.COMPLETED, reader, last.step)


def _result(outcome: Outcome, reader: Reader, until: int) -> TrialResult:
    if not (ends := reader.history.best_and_last(until)):
        return TrialResult(outcome)
    best, last = ({"step": each.step, "value": each.metrics[reader.objective]} for each in ends)
    attributes: dict[str, object] = (
        {} if best["value"] == last["value"] else {"best_report": best, "last_report": last}
    )
    if warning := reader.source.warning():
        attributes["warning"] = warning
    taken = ends[reader.settings.take == "last"]
    return TrialResult(
        outcome, taken.metrics[reader.objective], taken.step, taken.metrics, attributes=attributes
    )


def _failure(program: Program, reader: Reader) -> TrialResult:
    if program.status == 0:
        problem = f"It never reported {' and '.join(reader.missing())}."
    elif isinstance(program.status, int) and -program.status in tuple(signal.Signals):
        problem = f"It was ended by {signal.Signals(-program.status).name}."
    else:
        problem = f"It exited with status {program.status}."
    reason = f"{problem} {reader.source.what_was_seen()} {program.output.last_words()}"
    return TrialResult(Outcome.FAILED, reason=reason.strip())


def search_path(environment: Mapping[str, str]) -> str:
    """Last comes hpsearch's own environment, so that `python` is found even where none is activated."""
    return os.pathsep.join([environment.get("PATH", os.defpath), str(Path(sys.executable).parent)])


def _variables(context: TrialContext, folder: Path) -> dict[str, str]:
    return trial_variables(context, folder) | {
        PARAMS_VARIABLE: json.dumps(context.config),
        "CLOUD_ML_TRIAL_ID": str(context.number),
        **{variable: f"{folder}/{name}/" for variable, name in VERTEX_FOLDERS.items()},
    }
