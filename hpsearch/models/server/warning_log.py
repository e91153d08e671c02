"""Logs what is odd about requests, without a line for each."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Hashable

from hpsearch.base.errors import counted

QUIET_SECONDS = 600

_logger = logging.getLogger("hpsearch.serve")


class WarningLog:
    """A warning is logged at once. Others of its key are then only counted for a while."""

    def __init__(self, source: str) -> None:
        self._source, self._lock = source, threading.Lock()
        self._logged_at: dict[Hashable, float] = {}
        self._skipped: Counter[Hashable] = Counter()

    def add(self, key: Hashable, text: str) -> None:
        """Keys must be few, whatever the requests hold."""
        with self._lock:
            now = time.monotonic()
            if key in self._logged_at and now - self._logged_at[key] < QUIET_SECONDS:
                self._skipped[key] += 1
                return
            self._logged_at[key], skipped = now, self._skipped.pop(key, 0)
        more = f" Not logged since the last one like it: {counted(skipped, 'other')}." if skipped else ""
        _logger.warning("%s: %s%s", self._source, text, more)
