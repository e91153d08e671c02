"""Keeps `study.timeout`, which covers retraining and export as well as the search."""

import math
import time
from collections.abc import Collection

from hpsearch.export.conversion import CONVERTERS

_START_AND_EXIT = 2.0
_EXPORT = 4.3
"""A second of it weighs the columns, and 0.3 writes the report."""
_EXPORT_PER_NETWORK = 1.5
_CONVERSION = 1.0
_CONVERSION_PER_NETWORK = 0.8


class Clock:
    def __init__(self, timeout: float | None, formats: Collection[str] = ()) -> None:
        self._conversions = len(CONVERTERS.keys() & formats)
        self.timeout = timeout or math.inf
        self._end = time.time() + self.timeout - _START_AND_EXIT

    def seconds_left(self) -> float:
        return self._end - time.time()

    def training_deadline(self, networks: int) -> float | None:
        """The `time.time()` by which training must end, to leave time for exporting this many networks."""
        return None if self.timeout == math.inf else self._end - self.export_seconds(networks)

    def export_seconds(self, networks: int) -> float:
        conversion = _CONVERSION + _CONVERSION_PER_NETWORK * networks
        return _EXPORT + _EXPORT_PER_NETWORK * networks + self._conversions * conversion
