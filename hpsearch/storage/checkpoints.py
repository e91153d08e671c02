"""Each trial's folder, where it keeps its progress. A retry, and a trial that resumes, go on in the same one.

hpsearch's own checkpoints go when their trial ends. What the user's code wrote stays where it was written,
unless `study.keep` limits it.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from hpsearch.base.trial_folder import OURS, as_folder_name, copy_files, has_files, is_held, set_aside
from hpsearch.config.settings import Settings
from hpsearch.storage.history import History, origin_of
from hpsearch.storage.sql import StoredTrial

_STUDY_FILE = f"{OURS}study"
_STARTED_FILE = f"{OURS}started"


class Checkpoints:
    def __init__(self, settings: Settings, study_uid: str) -> None:
        self._root, self._prefix = settings.output / "unfinished", f"{study_uid}-"
        self._name = settings.checkpoint_name

    def folder(self, trial: StoredTrial) -> Path:
        return self._root / f"{self._prefix}{origin_of(trial)}"

    def prepare(self, trial: StoredTrial, history: History) -> Path:
        """A trial that goes on from another's checkpoint gets a copy of that one's folder."""
        folder, parent = self.folder(trial), history.trials.get(trial.user.get("parent", -1))
        with suppress(OSError):  # A trial can run without a checkpoint.
            if parent and not folder.exists() and self.folder(parent).exists():
                partial = folder.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                copy_files(self.folder(parent), partial, with_ours=True).rename(folder)
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _STARTED_FILE).touch()
        return folder / self._name

    def for_rerun(self, trial: StoredTrial) -> Path | None:
        """The checkpoint for running a trial again outside the search."""
        return None

    def has_progress(self, checkpoint: Path) -> bool:
        return checkpoint.exists()

    def has_saved(self, trial: StoredTrial) -> bool:
        """Whether its latest attempt wrote anything."""
        with suppress(OSError):
            folder = self.folder(trial)
            return has_files(folder, since=(folder / _STARTED_FILE).stat().st_mtime_ns)
        return False

    def release(self, trial: StoredTrial, history: History, needed: Iterable[int]) -> None:
        """After it has ended for good."""
        shutil.rmtree(self.folder(trial), ignore_errors=True)

    def sweep(self, history: History, needed: Iterable[int]) -> None:
        """Remove what is left of trials that ended elsewhere, were given up, or will not be resumed."""
        self._remove(self._ended(history, needed))

    def _ended(self, history: History, needed: Iterable[int]) -> dict[Path, StoredTrial]:
        """The folders that no trial will go on from, each with the last one to use it."""
        kept = [history.trials[number] for number in needed]
        parents = [
            history.trials[trial.user["parent"]]
            for trial in kept
            if "parent" in trial.user and not self.folder(trial).exists()
        ]
        free = history.latest.keys() - set(map(origin_of, kept + parents))
        found = {path: path.stem.removeprefix(self._prefix) for path in self._root.glob(f"{self._prefix}*")}
        return {
            path: history.latest[int(origin)]
            for path, origin in found.items()
            if origin.isdecimal() and int(origin) in free
        }

    def _remove(self, folders: Iterable[Path]) -> None:
        for folder in folders:
            if not is_held(folder):
                shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            self._root.rmdir()


class OwnFolders(Checkpoints):
    """Those of a function or a command: `<output>/trials/<study>/<the number of the first attempt>`."""

    def __init__(self, settings: Settings, study_uid: str) -> None:
        super().__init__(settings, study_uid)
        self._root, self._prefix = settings.output / "trials" / as_folder_name(settings.study.name), ""
        self._keep, self._output, self._uid = settings.study.keep, settings.output, study_uid

    def claim(self) -> None:
        """Sets aside the folders of an earlier study of the same name. Hold the study's lock."""
        marker = self._root / _STUDY_FILE
        if not marker.exists() or marker.read_text("utf-8") != self._uid:
            if self._root.exists():
                set_aside(self._root, self._output, f"{self._root.name}-trials")
            self._root.mkdir(parents=True)
            marker.write_text(self._uid, "utf-8")

    def for_rerun(self, trial: StoredTrial) -> Path:
        folders = (self._root / f"{trial.number}-again-{nth}" for nth in count(1))
        (folder := next(each for each in folders if not each.exists())).mkdir(parents=True)
        return folder / self._name

    def has_progress(self, checkpoint: Path) -> bool:
        return has_files(checkpoint.parent)

    def release(self, trial: StoredTrial, history: History, needed: Iterable[int]) -> None:
        self.sweep(history, needed)

    def sweep(self, history: History, needed: Iterable[int]) -> None:
        if self._keep:
            ended = self._ended(history, needed)
            ranked = sorted(ended, key=lambda folder: history.rank(ended[folder]))
            self._remove(ranked[self._keep :])


def folders_for(settings: Settings, study_uid: str) -> Checkpoints:
    return (OwnFolders if settings.runs_own_code else Checkpoints)(settings, study_uid)
