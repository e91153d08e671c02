"""The weights and validation predictions of the best trials so far, for the export."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from hpsearch.base.listener import Listener, TrialRecord
from hpsearch.base.objective import as_cost
from hpsearch.base.trial import Trial, TrialResult
from hpsearch.base.trial_folder import as_folder_name
from hpsearch.models.settings.model import ModelSettings
from hpsearch.networks.snapshot import Snapshot, write_if_possible


class BestSnapshots(Listener):
    """A file's name holds its trial's number and value, so processes that share the folder need no index."""

    def __init__(self, settings: ModelSettings) -> None:
        self._folder = settings.output / "kept" / as_folder_name(settings.study.name)
        self._objective, self._family_of = settings.objective, settings.space.family_of
        self._size = settings.export.candidates
        self._outdated: set[Path] = set()
        """They take no place among the best, and stay in case the edit is undone."""

    def trial_ended(self, trial: Trial, result: TrialResult) -> None:
        if not result.outcome.is_complete or result.value is None or not result.snapshot:
            return
        path = self._path(trial, result.value)
        rivals = (
            set(self._folder.glob(f"{self._family_of(trial.params) or 'trial'}_*_*.npz")) - self._outdated
        )
        ranked = sorted({*rivals, path}, key=self._rank)
        if path in ranked[: self._size]:
            with suppress(OSError):  # It can be made again, so a full disk must not stop the search.
                write_if_possible(path, result.snapshot.to_bytes())
                for worse in ranked[self._size :]:
                    worse.unlink(missing_ok=True)

    def load(self, record: TrialRecord) -> Snapshot | None:
        with suppress(OSError, ValueError):
            return Snapshot.from_bytes(self._path(record, record.value).read_bytes())
        return None

    def drop_strays(self, trials: Callable[[], Sequence[TrialRecord]]) -> None:
        """Remove what an earlier study of the same name left behind."""
        # Listed before the study is read, because another process stores a result before it keeps the file.
        if files := set(self._folder.glob("*_*_*.npz")):
            known = {self._path(record, record.value): record for record in trials()}
            self._outdated = {path for path, record in known.items() if record.is_outdated}
            for stray in files - known.keys():
                stray.unlink(missing_ok=True)

    def _path(self, trial: Trial | TrialRecord, value: float | None) -> Path:
        return (
            self._folder / f"{self._family_of(trial.params) or 'trial'}_{trial.number}_{value or 0:.10g}.npz"
        )

    def _rank(self, path: Path) -> tuple[float, int]:
        _, number, value = path.stem.split("_")
        return as_cost(self._objective, float(value)), int(number)
