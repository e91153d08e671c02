"""What outlasts a trial: its log, and if it is among the best so far, its snapshot or else its files."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from hpsearch.listener import Listener, TrialRecord
from hpsearch.metrics import as_cost
from hpsearch.spec.settings import Settings
from hpsearch.training.snapshot import Snapshot, write_if_possible
from hpsearch.trial import LOG_FILE, Trial, TrialResult


class BestSnapshots(Listener):
    """A file's name holds its trial's number and value, so processes that share the folder need no index."""

    def __init__(self, settings: Settings) -> None:
        name = quote(settings.study.name, safe="")[:200].replace(".", "%2E")
        self._folder, self._logs = settings.output / "kept" / name, settings.output / "logs" / name
        self._objective, self._family_of = settings.objective, settings.space.family_of
        self._size = settings.export.candidates

    def trial_ended(self, trial: Trial, result: TrialResult) -> None:
        with suppress(
            OSError
        ):  # What is not kept can be made again, so a full disk must not stop the search.
            if trial.checkpoint and (log := trial.checkpoint.with_name(LOG_FILE)).stat().st_size:
                self._logs.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(log, self._logs / f"trial-{trial.number}.log")
        if not result.outcome.is_complete or result.value is None:
            return
        path = self._path(trial, result.value, ".npz" if result.snapshot else ".files")
        family = self._family_of(trial.params)
        if path not in self._ranked([*self._files(family), path])[: self._size]:
            return
        with suppress(OSError):
            if result.snapshot:
                write_if_possible(path, result.snapshot)
            elif trial.checkpoint and trial.checkpoint.with_name(LOG_FILE).exists():
                self._folder.mkdir(parents=True, exist_ok=True)
                trial.checkpoint.parent.rename(path)
            for worse in self._ranked(self._files(family))[self._size :]:
                _remove(worse)

    def load(self, record: TrialRecord) -> Snapshot | None:
        with suppress(OSError, ValueError):
            return Snapshot.from_bytes(self._path(record, record.value, ".npz").read_bytes())
        return None

    def folder(self, record: TrialRecord) -> Path | None:
        return path if (path := self._path(record, record.value, ".files")).is_dir() else None

    def drop_strays(self, trials: Callable[[], Sequence[TrialRecord]]) -> None:
        """Remove what an earlier study of the same name left behind."""
        # Listed before the study is read, because another process stores a result before it keeps the file.
        if files := self._files("*"):
            known = {self._path(record, record.value, "").name for record in trials()}
            for stray in (file for file in files if file.stem not in known):
                _remove(stray)

    def _path(self, trial: Trial | TrialRecord, value: float | None, suffix: str) -> Path:
        return (
            self._folder
            / f"{self._family_of(trial.params) or 'trial'}_{trial.number}_{value or 0:.10g}{suffix}"
        )

    def _files(self, family: str) -> list[Path]:
        found = self._folder.glob(f"{family or 'trial'}_*_*")
        return [path for path in found if path.suffix in (".npz", ".files")]

    def _ranked(self, paths: list[Path]) -> list[Path]:
        def rank(path: Path) -> tuple[float, int]:
            _, number, value = path.stem.split("_")
            return as_cost(self._objective, float(value)), int(number)

        return sorted(paths, key=rank)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
