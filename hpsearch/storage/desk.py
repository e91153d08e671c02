"""A SQLite file on a network disk, which one process alone may open: its keeper.

SQLite's locks cannot be trusted between machines, and even a reader may then undo half of a transaction. So
while the folder `<file>-desk` holds a copy of the file, every other process reads that copy, and leaves its
changes there as requests for the keeper.
"""

import json
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import tenacity

from hpsearch.base.errors import HpsearchError, InputError, RunError
from hpsearch.base.files import replacing_file
from hpsearch.storage.claim import Claim, Taken, holder_of

_COPY = "copy.db"
_VISIT_TIMEOUT = 30.0
_ANSWER_PATIENCE = 120.0

_kept: dict[Path, "Desk"] = {}
"""By the real path of each file that this process keeps."""


def is_kept_by_another(file: Path) -> bool:
    """Also while its keeper is dead, until a later one ends in good order."""
    return file.resolve() not in _kept and (_folder(file) / _COPY).exists()


def require_claim(file: Path) -> None:
    """Raises if this process kept the file, and has been replaced."""
    if _kept and (desk := _kept.get(file.resolve())):
        desk.claim.require()


def connect(file: Path, **options: Any) -> sqlite3.Connection:
    """To the file, or else to the latest copy. Use a connection for one transaction, as that may change."""
    content = _copy_for_us(file)
    connection: sqlite3.Connection = sqlite3.connect(file if content is None else ":memory:", **options)
    if content is not None:
        if content:
            connection.deserialize(content)
        connection.execute("PRAGMA query_only = true")
    return connection


@tenacity.retry(stop=tenacity.stop_after_attempt(5), reraise=True)
def _copy_for_us(file: Path) -> bytes | None:
    """NFS fails the reading of a file that has just been replaced."""
    return (_folder(file) / _COPY).read_bytes() if is_kept_by_another(file) else None


class Desk:
    """Makes this process the keeper, until `leave` or `close`."""

    def __init__(self, file: Path, timeout: float, notice: Callable[[str], None] = lambda _: None) -> None:
        self.file, self._folder = file.resolve(), _folder(file)
        self.claim = Claim(self._folder, timeout, notice)
        self._copied: object = None
        _kept[self.file] = self
        self.copy()  # First, as an empty copy would tell readers that there is no study.
        (self._folder / _COPY).touch()

    def copy(self) -> int:
        """If the file has changed. Gives the bytes written. After a failure the last copy stands."""
        with suppress(OSError, sqlite3.Error):
            stat = self.file.stat()
            if (version := (stat.st_mtime_ns, stat.st_size)) != self._copied and self.claim.is_ours():
                with (
                    closing(sqlite3.connect(self.file)) as source,
                    replacing_file(self._folder / _COPY) as new,
                ):
                    new.write_bytes(source.serialize())
                # A second change within the clock's tick would look the same.
                self._copied = version if stat.st_mtime < (self._folder / _COPY).stat().st_mtime - 1 else None
                return stat.st_size
        return 0

    def serve(self, perform: Callable[..., Any]) -> None:
        """Calls it with the words of each waiting request."""
        for request in self._folder.glob("[!.]*.request"):
            with suppress(OSError, ValueError):
                words = json.loads(request.read_bytes())
                request.unlink()  # Either we do this, or the visitor who withdraws it.
                try:
                    answer = {"result": perform(*words)}
                except HpsearchError as error:
                    answer = {"error": str(error)}
                self.copy()
                _write(request.with_suffix(".answer"), answer)

    def leave(self) -> None:
        """For a later keeper."""
        self.copy()
        del _kept[self.file]
        self.claim.abandon()

    def close(self) -> None:
        """From now on it is an ordinary file."""
        if self.claim.is_ours():
            (self._folder / _COPY).unlink(missing_ok=True)
        del _kept[self.file]
        self.claim.release()


def have_done(file: Path, words: list[Any], do_it: Callable[[], Any]) -> Any:
    """By the keeper, who is sent the `words` as JSON. Where there is none, this process does it."""
    folder = _folder(file)
    while is_kept_by_another(file):
        try:
            if (holder := holder_of(folder)) is None or holder.is_gone:
                with suppress(Taken), _standing_in(file):
                    return do_it()
            elif answer := _ask(folder / f"{uuid4().hex}.request", words):
                if "error" in answer:
                    raise InputError(answer["error"])
                return answer["result"]
        except OSError as error:
            if is_kept_by_another(file):
                raise InputError(f"{folder} cannot be written: {error.strerror}.") from None
    return do_it()


@contextmanager
def _standing_in(file: Path) -> Iterator[None]:
    desk = Desk(file, _VISIT_TIMEOUT)
    try:
        yield
    finally:
        desk.leave()
        desk.claim.release()


def _ask(request: Path, words: list[Any]) -> dict[str, Any] | None:
    """None if the keeper went away without taking the request."""
    answer, give_up_at = request.with_suffix(".answer"), None
    _write(request, words)
    try:
        while answer not in request.parent.iterdir():  # NFS remembers for long that a name was missing.
            time.sleep(0.1)
            if not give_up_at and ((holder := holder_of(request.parent)) is None or holder.is_gone):
                with suppress(FileNotFoundError):
                    request.unlink()
                    return None
                give_up_at = time.monotonic() + _ANSWER_PATIENCE
            if give_up_at and time.monotonic() > give_up_at:
                raise RunError("The search died before it answered. `hpsearch status` shows what was done.")
        return dict(json.loads(answer.read_bytes()))
    finally:
        with suppress(OSError):
            request.unlink(missing_ok=True)
            answer.unlink(missing_ok=True)
            request.parent.rmdir()


def _write(path: Path, content: object) -> None:
    with replacing_file(path) as draft:
        draft.write_text(json.dumps(content), "utf-8")


def _folder(file: Path) -> Path:
    return Path(f"{file.resolve()}-desk")
