"""Keeps `study.timeout`, which covers retraining and export as well as the search."""

import math
import time

_START_AND_EXIT = 2.0
_EXPORT = 3.0
_EXPORT_PER_NETWORK = 1.5


class Clock:
    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout or math.inf
        self._end = time.time() + self.timeout - _START_AND_EXIT

    def seconds_left(self) -> float:
        return self._end - time.time()

    def training_deadline(self, networks: int) -> float | None:
        """The `time.time()` by which training must end, to leave time for exporting this many networks."""
        return None if self.timeout == math.inf else self._end - export_seconds(networks)


def export_seconds(networks: int) -> float:
    return _EXPORT + _EXPORT_PER_NETWORK * networks
