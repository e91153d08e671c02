"""What one trial is doing or did: its state, its folder, its log, and the line that repeats it."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from optuna.trial import TrialState

from hpsearch.base.errors import InputError
from hpsearch.base.listener import TrialRecord
from hpsearch.base.redaction import redacted
from hpsearch.base.trial import LOG_FILE, Params, Trial
from hpsearch.base.trial_folder import is_held
from hpsearch.config.kinds import kind_named_in
from hpsearch.config.settings import Settings
from hpsearch.reporting.logs import log_path
from hpsearch.storage.checkpoints import OwnFolders
from hpsearch.storage.history import GIVEN, lease_of, origin_of, record_of
from hpsearch.storage.view import StudyView
from hpsearch.trials.base import StoredRun

_FOLLOW_SECONDS = 0.25
_TAIL_BYTES = 256


@dataclass(frozen=True)
class RunningTrial:
    number: int
    worker: str
    params: Params
    step: int | None
    value: float | None
    """Its latest report, which is at most about a second old. None for a value that is not finite."""
    log: Path | None


@dataclass(frozen=True)
class TrialDetails:
    record: TrialRecord
    is_queued: bool
    folder: Path | None
    log: Path | None
    """Both are None where this machine has no such thing."""
    command: str | None
    """The line that repeats a trial of a command, for a POSIX shell, with secrets hidden."""


class Watcher:
    def __init__(self, study: StudyView, settings: Settings) -> None:
        self._study, self._settings = study, settings
        self._kind = kind_named_in(study.stored_settings)
        # The default output folder depends on where the search was started.
        outputs = dict.fromkeys([settings.output, Path(study.stored_settings.get("output", settings.output))])
        self._has_logs = bool(self._kind and self._kind.Settings.runs_own_code)
        self._places = [settings.model_copy(update={"output": each}) for each in outputs if self._has_logs]

    def running(self) -> list[RunningTrial]:
        study, found = self._study, []
        # A define-by-run trial gains parameters while its state stays the same.
        known = [trial.id for trial in study.history.in_state(TrialState.RUNNING)]
        study.database.read(lambda connection: study.history.refresh(connection, known))
        for number, worker in sorted(study.workers().items()):
            params, (step, value) = study.stored(number).params, study.latest_report(number) or (None, None)
            finite = value if value is not None and math.isfinite(value) else None
            found.append(RunningTrial(number, worker, redacted(params), step, finite, self._log(number)))
        return found

    def queued(self) -> dict[int, Params]:
        waiting = self._study.history.in_state(TrialState.WAITING)
        return {trial.number: redacted(trial.system.get(GIVEN, {})) for trial in waiting}

    def details(self, number: int | None) -> TrialDetails:
        """With no number, of the best trial."""
        if number is None:
            if (best := self._study.best()) is None:
                raise InputError("No trial has completed, so there is no best one. Give a trial's number.")
            number = best.number
        trial = self._study.stored(number)
        if not lease_of(trial):  # It has not started, or another Optuna client ran it.
            record = replace(record_of(trial), params=redacted(trial.params or trial.system.get(GIVEN, {})))
            return TrialDetails(record, trial.state == TrialState.WAITING, None, None, None)
        return TrialDetails(
            record_of(trial), False, self._folder(number), self._log(number), self._line(number)
        )

    def log_lines(self, number: int, *, follow: bool) -> Iterator[str]:
        """With `follow`, until the trial has ended and its program has saved its work."""
        trial = self._study.stored(number)
        if not self._has_logs:
            raise InputError(
                "Only a function or a command has a log. `hpsearch show` has the trial's result."
            )
        reader, secrets = _LogReader(), self._settings.secrets()
        while True:
            folder = self._folder(number)
            goes_on = follow and (not trial.state.is_finished() or bool(folder and is_held(folder)))
            if log := self._log(number):
                yield from (redacted(line, secrets) for line in reader.lines(log, is_last=not goes_on))
            elif not goes_on:
                raise self._no_log(number)
            if not goes_on:
                return
            time.sleep(_FOLLOW_SECONDS)
            self._study.done()
            trial = self._study.stored(number)

    def _folders(self, number: int) -> list[Path]:
        return [OwnFolders(place, "").folder(self._study.stored(number)) for place in self._places]

    def _folder(self, number: int) -> Path | None:
        return next((folder for folder in self._folders(number) if folder.is_dir()), None)

    def _log(self, number: int) -> Path | None:
        """The one in its folder is the most complete, unless a later attempt has added to it."""
        trial, kept = self._study.stored(number), [log_path(place, number) for place in self._places]
        live = [folder / LOG_FILE for folder in self._folders(number)]
        is_latest = self._study.history.latest.get(origin_of(trial), trial).number == number
        return next((path for path in (live + kept if is_latest else kept + live) if path.is_file()), None)

    def _no_log(self, number: int) -> InputError:
        if not (lease := lease_of(self._study.stored(number))):
            return InputError(f"Trial {number} has not started, so it has no log.")
        return InputError(
            f"There is no log of trial {number} in {self._settings.output}. It ran on {lease.owner['host']}. "
            "If its output folder is another, name that with --output."
        )

    def _line(self, number: int) -> str | None:
        if not (self._kind and self._places):
            return None
        study, stored = self._study, self._study.stored(number)
        beside = self._folder(number) or self._folders(number)[0]
        names = (beside.with_name(f"{number}-again-{nth}") for nth in count(1))
        checkpoint = next(each for each in names if not each.exists()) / self._settings.checkpoint_name
        trial = Trial(number, stored.params, stored.user["seed"], checkpoint, study.config(number))
        run = StoredRun(study.stored_settings, study.versions.program or {}, study.space(number))
        line: str | None = self._kind.line_to_repeat(trial, run, self._settings)
        return line


class _LogReader:
    """Gives each whole line once, also when the middle of a long log has been cut out since the last look."""

    def __init__(self) -> None:
        self._position, self._tail = 0, b""

    def lines(self, log: Path, *, is_last: bool) -> Iterator[str]:
        with suppress(FileNotFoundError), log.open("rb") as file:
            file.seek(self._position - len(self._tail))
            if file.read(len(self._tail)) != self._tail:
                file.seek(0)
                found = file.read().rfind(self._tail)
                self._position, self._tail = (0, b"") if found < 0 else (found + len(self._tail), self._tail)
                file.seek(self._position)
            for line in file:
                if line.endswith(b"\n") or is_last:
                    self._position, self._tail = (
                        self._position + len(line),
                        (self._tail + line)[-_TAIL_BYTES:],
                    )
                    yield line.decode(errors="replace")
                if not line.endswith(b"\n"):
                    return
