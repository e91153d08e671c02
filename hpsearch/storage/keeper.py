"""What the keeper of a SQLite file does for other processes, beside its search. See `desk`."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hpsearch.config.free_space import FreeSpace
from hpsearch.storage import steering
from hpsearch.storage.desk import Desk
from hpsearch.storage.reading import read_at
from hpsearch.storage.url import parse_url

_LEAST_PAUSE = 0.5
_BYTES_COPIED_PER_SECOND = 10_000_000
"""Spares the disk a large study. Pacing by the time taken would turn one stall into a long-stale copy."""


@contextmanager
def keeping(
    file: Path, timeout: float, notice: Callable[[str], None], is_over: Callable[[], bool]
) -> Iterator[None]:
    """Unless `is_over()` afterwards, the file stays closed to others until a later keeper has finished."""
    desk, stop = Desk(file, timeout, notice), threading.Event()

    def perform(name: str, change: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        with read_at(parse_url(str(file)), name, FreeSpace()) as study:
            return steering.CHANGES[change](study, *arguments, **options)

    def attend() -> None:
        copy_at = 0.0
        while not stop.wait(_LEAST_PAUSE):
            if desk.claim.is_ours():
                desk.serve(perform)
            if time.monotonic() >= copy_at:
                copy_at = desk.copy() / _BYTES_COPIED_PER_SECOND + time.monotonic()

    (thread := threading.Thread(target=attend, name="hpsearch-desk", daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        desk.close() if is_over() else desk.leave()
