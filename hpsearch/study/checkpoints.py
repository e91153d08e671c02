"""Where unfinished trials keep their progress. Each has a folder, which goes when the trial ends."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hpsearch.spec.settings import Settings
from hpsearch.study.history import History, origin_of
from hpsearch.study.spaces import digest
from hpsearch.study.tables import StoredTrial
from hpsearch.trial import LOG_FILE
from hpsearch.trial_folder import OURS


def has_progress(checkpoint: Path) -> bool:
    """A function or a command names its files itself."""
    own = (path for path in checkpoint.parent.glob("*") if path.suffix != checkpoint.suffix)
    own = (path for path in own if not path.name.startswith(OURS))
    return checkpoint.exists() or any(path.name != LOG_FILE for path in own)


class Checkpoints:
    def __init__(self, settings: Settings, study_uid: str) -> None:
        self._root = settings.output / "unfinished"
        self._prefix = f"{study_uid}-"
        # Progress made under other training settings is no use to a retry.
        self._training = digest(settings.training.model_dump(mode="json"))

    def prepare(self, trial: StoredTrial, history: History) -> Path:
        """A trial that goes on from another's checkpoint gets a copy of that one's folder."""
        folder, parent = self._folder(origin_of(trial)), history.trials.get(trial.user.get("parent", -1))
        with suppress(OSError):  # A trial can run without a checkpoint.
            if parent and not folder.exists():
                partial = folder.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                shutil.copytree(self._folder(origin_of(parent)), partial, symlinks=True).rename(folder)
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{self._training}.checkpoint"

    def discard(self, origin: int) -> None:
        shutil.rmtree(self._folder(origin), ignore_errors=True)

    def sweep(self, history: History, keep: Iterable[int]) -> None:
        """Remove what is left of trials that ended elsewhere, were given up, or will not be resumed."""
        kept = [history.trials[number] for number in keep]
        parents = [
            history.trials[trial.user["parent"]]
            for trial in kept
            if "parent" in trial.user and not self._folder(origin_of(trial)).exists()
        ]
        needed = set(map(origin_of, kept + parents))
        for folder in list(self._root.glob(f"{self._prefix}*")):
            origin = folder.stem.removeprefix(self._prefix)
            if origin.isdecimal() and int(origin) in history.trials and int(origin) not in needed:
                shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            self._root.rmdir()

    def _folder(self, origin: int) -> Path:
        return self._root / f"{self._prefix}{origin}"
