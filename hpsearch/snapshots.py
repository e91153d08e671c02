"""The checkpoints of the best trials so far: one, or the candidates of an ensemble."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from hpsearch.listener import Listener, TrialRecord
from hpsearch.metrics import as_cost
from hpsearch.spec.settings import Settings
from hpsearch.training.snapshot import Snapshot, write_if_possible
from hpsearch.trial import Trial, TrialResult


class BestSnapshots(Listener):
    """A file's name holds its trial's number and value, so processes that share the folder need no index."""

    def __init__(self, settings: Settings) -> None:
        self._folder = (
            settings.output / "kept" / quote(settings.study.name, safe="")[:200].replace(".", "%2E")
        )
        self._objective = settings.objective
        self._size = settings.export.candidates

    def trial_ended(self, trial: Trial, result: TrialResult) -> None:
        if not result.outcome.is_complete or result.snapshot is None or result.value is None:
            return
        path = self._path(trial.number, result.value)
        if path not in self._ranked([*self._files(), path])[: self._size]:
            return
        write_if_possible(path, result.snapshot)
        with suppress(OSError):
            for worse in self._ranked(self._files())[self._size :]:
                worse.unlink(missing_ok=True)

    def load(self, record: TrialRecord) -> Snapshot | None:
        with suppress(OSError, ValueError):
            return Snapshot.from_bytes(self._path(record.number, record.value).read_bytes())
        return None

    def drop_strays(self, trials: Callable[[], Sequence[TrialRecord]]) -> None:
        """Remove what an earlier study of the same name left behind."""
        # Listed before the study is read, because another process stores a result before it keeps the file.
        if files := self._files():
            for stray in set(files) - {self._path(record.number, record.value) for record in trials()}:
                stray.unlink(missing_ok=True)

    def _path(self, number: int, value: float | None) -> Path:
        return self._folder / f"trial_{number}_{value or 0:.10g}.npz"

    def _files(self) -> list[Path]:
        return list(self._folder.glob("trial_*_*.npz"))

    def _ranked(self, paths: list[Path]) -> list[Path]:
        def rank(path: Path) -> tuple[float, int]:
            _, number, value = path.stem.split("_")
            return as_cost(self._objective, float(value)), int(number)

        return sorted(paths, key=rank)
