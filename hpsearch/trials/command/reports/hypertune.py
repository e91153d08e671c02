"""The reports of `cloudml-hypertune`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress

from hpsearch.trials.command.reports.source import Entry, Source, Written
from hpsearch.trials.command.reports.words import spelt_as

_REMEMBERED = 5000
_NOT_METRICS = ("timestamp", "trial", "global_step", "checkpoint_path")


class Hypertune(Source):
    """With each report the library writes that object's last hundred again, each with its time."""

    def __init__(self, needed: Sequence[str]) -> None:
        super().__init__(needed)
        self._unended, self._seen = b"", dict[bytes, None]()
        self._latest = self._read_until = 0.0

    def entries(self, written: Written) -> Iterator[Entry]:
        *lines, self._unended = (self._unended + written.piped).split(b"\n")
        for line in lines:
            is_new = self._seen.pop(line, True)
            self._seen[line] = None
            if len(self._seen) > _REMEMBERED:
                del self._seen[next(iter(self._seen))]
            if is_new and (entry := self._entry(line)):
                yield entry

    def memory(self) -> float:
        return self._latest

    def recall(self, memory: float) -> None:
        self._latest = self._read_until = memory

    def _entry(self, line: bytes) -> Entry | None:
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            fields = dict(json.loads(line))
            if (time := float(fields["timestamp"])) <= self._read_until:
                return None
            # The step is 0 also where the trainer gives none. Reports then count on from there.
            self._latest, step = max(self._latest, time), float(fields.get("global_step", 0))
            metrics = {
                spelt_as(tag, self.needed): float(value)
                for tag, value in fields.items()
                if tag not in _NOT_METRICS
                and (self._keeps(tag, "cloudml-hypertune") or spelt_as(tag, self.needed) in self.needed)
            }
            return Entry(metrics, step, (step,) if step else ())
        return None
