"""Gives a shared folder to one process at a time, with no lock and no trust in any machine's clock.

A claim is a numbered file, and the highest counts. Creating a file that must be new is atomic on NFS too. The
holder keeps touching its file, whose age is measured against a new file: both times are the file server's.
"""

import json
import os
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hpsearch.base.errors import InputError, RunError
from hpsearch.storage.owner import Owner, describe, is_here, is_known_dead, new_owner

_PREFIX = "claim-"
_LONGEST_BEAT = 2.0
_USUAL_TIMEOUT = 60.0
"""For a claim whose content has not arrived."""

_abandoned: set[str] = set()
"""The tokens of those that this process has given up, so that it may take their folders again."""


class Taken(InputError):
    """A living process has the folder."""


class Holder(NamedTuple):
    number: int
    owner: Owner | None
    beat: float
    is_gone: bool

    def __str__(self) -> str:
        return describe(self.owner) if self.owner else "another process"


def holder_of(folder: Path) -> Holder | None:
    if (number := max(_numbers(folder), default=None)) is None:
        return None
    try:
        # Opening a file makes NFS ask the server for its time.
        with (folder / f"{_PREFIX}{number}").open("rb") as file, tempfile.TemporaryFile(dir=folder) as new:
            content, beat, now = file.read(), *(os.fstat(each.fileno()).st_mtime for each in (file, new))
    except FileNotFoundError:
        return None
    owner = json.loads(content) if content else None
    is_silent = now - beat > (owner["timeout"] if owner else _USUAL_TIMEOUT)
    return Holder(
        number,
        owner,
        beat,
        is_silent or bool(owner and (is_known_dead(owner) or owner["token"] in _abandoned)),
    )


class Claim:
    """It waits until an earlier holder is known to be gone, and raises `Taken` if that one is alive."""

    def __init__(self, folder: Path, timeout: float, notice: Callable[[str], None] = lambda _: None) -> None:
        """`timeout` is for how long this process may be silent before it counts as gone."""
        self._folder, self._timeout, self._stop = folder, timeout, threading.Event()
        first: Holder | None = None
        try:
            while not self._take(holder := holder_of(folder)):
                if holder and not holder.is_gone:
                    if (holder.owner and is_here(holder.owner)) or holder.beat != (first or holder).beat:
                        raise Taken(f"Another hpsearch is at work in {folder.parent}: {holder}.")
                    if not first:
                        notice(f"Waiting to see whether {holder}, which had {folder.parent}, is still alive.")
                    first = holder
                time.sleep(0.1)
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error.strerror}.") from None
        self._confirmed_at = time.monotonic()
        threading.Thread(target=self._beat, name="hpsearch-claim", daemon=True).start()

    def is_ours(self) -> bool:
        """Ask before each change. A process that was suspended may wake to find another in its place."""
        if (now := time.monotonic()) - self._confirmed_at < self._timeout / 2:
            return True
        return self._renew(now)

    def require(self) -> None:
        if not self.is_ours():
            raise RunError(
                f"Another hpsearch has taken over {self._folder.parent} while this one was silent."
            )

    def abandon(self) -> None:
        """As if this process had died, so that one on another machine waits for our last files to arrive."""
        self._stop.set()
        _abandoned.add(self._owner["token"])

    def release(self) -> None:
        self._stop.set()
        with suppress(OSError):
            if self.is_ours():
                self._file.unlink()
                self._folder.rmdir()

    def _take(self, holder: Holder | None) -> bool:
        if holder and not holder.is_gone:
            return False
        self._number = holder.number + 1 if holder else 0
        self._file, self._owner = self._folder / f"{_PREFIX}{self._number}", new_owner(self._timeout)
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            with self._file.open("x") as file:
                file.write(json.dumps(self._owner))
        except (FileExistsError, FileNotFoundError):
            return False
        *lower, highest = sorted({self._number, *_numbers(self._folder)})
        for number in lower if highest == self._number else [self._number]:
            (self._folder / f"{_PREFIX}{number}").unlink(missing_ok=True)
        return highest == self._number

    def _beat(self) -> None:
        while not self._stop.wait(min(self._timeout / 9, _LONGEST_BEAT)):
            self._renew(time.monotonic())

    def _renew(self, now: float) -> bool:
        with suppress(OSError, ValueError):
            if json.loads(self._file.read_bytes()) == self._owner:  # Whoever takes over removes the file.
                os.utime(self._file)
                self._confirmed_at = now
                return True
        return False


def _numbers(folder: Path) -> list[int]:
    return [int(path.name.removeprefix(_PREFIX)) for path in folder.glob(f"{_PREFIX}*")]
