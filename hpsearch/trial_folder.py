"""A trial's own folder, which only one attempt at a time may use."""

import fcntl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from hpsearch.trial import LOG_FILE

OURS = ".hpsearch-"
"""How the names start of the files that we keep in a trial's folder for our own use."""
_LOCK_FILE = f"{OURS}lock"


class HeldFolder(NamedTuple):
    path: Path
    lock: BinaryIO
    """The folder is held until every process that has a copy of this descriptor has closed it."""


@contextmanager
def holding(folder: Path | None) -> Iterator[HeldFolder]:
    """Waits for an earlier attempt that is still saving. A trial outside any study gets a temporary one."""
    if folder is None:
        with tempfile.TemporaryDirectory(prefix="hpsearch-trial-") as name, holding(Path(name)) as held:
            yield held
        return
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK_FILE).open("ab") as lock:
        with suppress(OSError):  # Some network disks have no locks.
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield HeldFolder(folder, lock)


def is_held(folder: Path) -> bool:
    with suppress(OSError), (folder / _LOCK_FILE).open("r+b") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def has_files(folder: Path) -> bool:
    """Whether the user's code has left any."""
    return any(path.name != LOG_FILE and not path.name.startswith(OURS) for path in folder.glob("*"))
