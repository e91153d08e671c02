"""`<output>/logs/<study>/trial-N.log`: a link to what a trial is printing, and a copy once it has ended."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from hpsearch.base.listener import Listener
from hpsearch.base.trial import LOG_FILE, UNSPENT, Trial, TrialResult
from hpsearch.base.trial_folder import as_folder_name
from hpsearch.config.settings import Settings


def log_path(settings: Settings, number: int) -> Path:
    return settings.output / "logs" / as_folder_name(settings.study.name) / f"trial-{number}.log"


class TrialLogs(Listener):
    """A full disk must not stop the search for the sake of a log."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._folder = settings, log_path(settings, 0).parent
        self._has_logs = settings.runs_own_code

    def trial_started(self, trial: Trial) -> None:
        if self._has_logs and trial.checkpoint:
            with suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                (log := trial.checkpoint.with_name(LOG_FILE)).touch()
                self._path(trial).unlink(missing_ok=True)
                self._path(trial).symlink_to(os.path.relpath(log, self._folder))

    def trial_ended(self, trial: Trial, result: TrialResult) -> None:
        # A program that was stopped may still be printing.
        if self._has_logs and trial.checkpoint and result.outcome not in UNSPENT:
            with suppress(OSError):
                self._path(trial).unlink(missing_ok=True)
                if (log := trial.checkpoint.with_name(LOG_FILE)).stat().st_size:
                    shutil.copyfile(log, self._path(trial))

    def _path(self, trial: Trial) -> Path:
        return log_path(self._settings, trial.number)
