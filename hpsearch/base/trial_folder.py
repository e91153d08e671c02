"""A trial's own folder, which only one attempt at a time may use."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import quote

from hpsearch.base.trial import LOG_FILE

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


def has_files(folder: Path, since: int = 0) -> bool:
    """Whether the user's code has left any; with `since`, a time in nanoseconds, any that are newer."""
    own = (path for path in folder.rglob("*") if path.name != LOG_FILE and not path.name.startswith(OURS))
    return any(not path.is_dir() and path.lstat().st_mtime_ns > since for path in own)


def copy_files(source: Path, target: Path, *, with_ours: bool = False, shares_disk: bool = False) -> Path:
    """Copies what can be used in another place: not pipes, sockets, or links that lead nowhere.

    A link within the folder stays within the copy. With `shares_disk`, files are hard links if possible.
    """
    source = source.resolve()

    def copy(path: Path, place: Path) -> None:
        if path.is_symlink():
            if path.exists():
                is_inside = (goal := path.resolve()).is_relative_to(source)
                place.symlink_to(os.path.relpath(goal, path.parent) if is_inside else goal)
        elif path.is_dir():
            place.mkdir(parents=True, exist_ok=True)
            for inner in path.iterdir():
                if with_ours or not inner.name.startswith(OURS):
                    copy(inner, place / inner.name)
        elif path.is_file():
            with suppress(OSError):  # Some disks have no hard links.
                if shares_disk:
                    place.hardlink_to(path)
            if not place.exists():
                shutil.copy2(path, place)

    copy(source, target)
    return target


def set_aside(path: Path, output: Path, name: str) -> Path:
    """Moves it into `<output>/earlier`."""
    return path.rename(place_among_earlier(output, name))


def place_among_earlier(output: Path, name: str) -> Path:
    (folder := output / "earlier").mkdir(exist_ok=True)
    places = (folder / (f"{name}-{nth}" if nth > 1 else name) for nth in count(1))
    return next(place for place in places if not os.path.lexists(place))


def as_folder_name(study: str) -> str:
    return quote(study, safe="")[:200].replace(".", "%2E")
