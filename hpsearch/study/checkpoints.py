"""Where unfinished trials keep their progress. Each has a folder, which goes when the trial ends."""

import shutil
from contextlib import suppress
from pathlib import Path

from optuna.trial import TrialState

from hpsearch.spec.settings import Settings
from hpsearch.study.history import History, Lease, lease_of
from hpsearch.study.points import digest


class Checkpoints:
    def __init__(self, settings: Settings, study_uid: str) -> None:
        self._root = settings.output / "unfinished"
        self._prefix = f"{study_uid}-"
        # Progress made under other training settings is no use to a retry.
        self._training = digest(settings.training.model_dump(mode="json"))

    def path(self, lease: Lease) -> Path:
        return self._root / f"{self._prefix}{lease.origin}" / f"{self._training}.checkpoint"

    def prepare(self, lease: Lease) -> None:
        with suppress(OSError):  # A trial can run without a checkpoint.
            self.path(lease).parent.mkdir(parents=True, exist_ok=True)

    def discard(self, lease: Lease) -> None:
        shutil.rmtree(self.path(lease).parent, ignore_errors=True)

    def sweep(self, history: History) -> None:
        """Remove what is left of trials that ended elsewhere or were given up."""
        open_trials = [*history.owed.values(), *history.in_state(TrialState.RUNNING)]
        needed = {lease.origin for trial in open_trials if (lease := lease_of(trial))}
        for folder in list(self._root.glob(f"{self._prefix}*")):
            origin = folder.name.removeprefix(self._prefix)
            if origin.isdecimal() and int(origin) in history.trials and int(origin) not in needed:
                shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            self._root.rmdir()
