"""A tracker that writes its calls to a file. It imports little, so that its process starts fast."""

import os
import threading
from dataclasses import dataclass
from pathlib import Path

from hpsearch.reporting.tracking.tracker import Refused


@dataclass
class FlakyTracker:
    journal: Path
    outage: Path | None = None
    """Every call fails while this file exists."""
    fails_at: str | None = None
    refuses: str | None = None
    dies_at: str | None = None
    hangs_at: str | None = None
    name = "Flaky"

    def open(self, study, search):
        pass

    def trial_started(self, trial, time):
        self._record("started")

    def epochs_ended(self, number, points):
        self._record(f"epochs:{len(points)}")

    def trial_ended(self, trial, result, time):
        self._record("ended")

    def close(self, status, time):
        self._record(status)

    def _record(self, call):
        if call == self.dies_at:
            os._exit(1)
        if call == self.hangs_at:
            threading.Event().wait()
        if call == self.refuses:
            raise Refused("no")
        if call == self.fails_at or (self.outage and self.outage.exists()):
            raise ConnectionError("down")
        with self.journal.open("a") as journal:
            print(call, file=journal)
