"""A trial's reports over all its attempts, kept in its folder."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hpsearch.base.files import replacing_file
from hpsearch.base.objective import as_cost
from hpsearch.trials.command.reports.source import Entry

_MOST_REPORTS = 4000
_LAST_STEP = 2**31 - 1
"""That a study can store."""


class Report(NamedTuple):
    step: int
    metrics: dict[str, float]
    position: tuple[float, ...] = ()


class History:
    """Its file is JSON lines: `key`, then reports and notes. It is ignored under another key."""

    def __init__(self, path: Path, objective: str, key: list[Any]) -> None:
        self._path, self._objective, self._key = path, objective, key
        self.reports: list[Report] = []
        self.note: Any = None
        """The last that was saved."""
        self._saved: int | None = None
        """How many reports the file has, unless it must be written anew."""
        self._is_first, self._may_go_on, self._counts = False, True, False
        with suppress(OSError, ValueError), path.open(encoding="utf-8") as file:
            for each in map(json.loads, file) if json.loads(file.readline()) == key else ():
                if isinstance(each, list):
                    self.reports.append(Report(each[0], each[1], tuple(each[2])))
                else:
                    self.note, self._counts = each["note"], each["counts"]

    def begin_attempt(self, may_go_on: bool) -> None:
        self._is_first, self._may_go_on = True, may_go_on

    def add(self, entry: Entry) -> Report:
        """Each report gets a higher step than the last: its own where that will do, and else the next."""
        if self._is_first and self.reports:
            self._drop_superseded(entry)
        self._is_first, given = False, entry.step
        self._counts = self._counts or (given is not None and not given.is_integer())
        least = self.reports[-1].step + 1 if self.reports else 0
        step = max(least, 1 if given is None or self._counts else int(given))
        self.reports.append(report := Report(min(step, _LAST_STEP), entry.metrics, entry.position))
        return report

    def clear(self) -> None:
        self.reports, self._saved, self._counts = [], None, False

    def discard(self) -> None:
        self.clear()
        self._path.unlink(missing_ok=True)

    def best_and_last(self, until: float = math.inf) -> tuple[Report, Report] | None:
        """Of the finite ones."""
        finite = [each for each in self.reports if each.step <= until and math.isfinite(self._cost(each))]
        return (min(finite, key=self._cost), finite[-1]) if finite else None

    def save(self, note: Any) -> None:
        if len(self.reports) > _MOST_REPORTS and self._saved is not None:
            ends, thinned = self.best_and_last() or (), self.reports[:-1:2]
            kept = {each.step: each for each in (*thinned, *ends, self.reports[-1])}
            self.reports, self._saved = [kept[step] for step in sorted(kept)], None
        lines: list[Any] = [self._key, *self.reports] if self._saved is None else self.reports[self._saved :]
        if note != self.note or self._saved is None or (lines and self._counts):
            lines.append({"note": note, "counts": self._counts})
        text = "".join(f"{json.dumps(line)}\n" for line in lines)
        with suppress(OSError):  # On a full disk the trial goes on, and only a retry would know less.
            if self._saved is None:
                with replacing_file(self._path) as draft:
                    draft.write_text(text, "utf-8")
            elif text:
                with self._path.open("a", encoding="utf-8") as file:
                    file.write(text)
            self._saved, self.note = len(self.reports), note

    def _drop_superseded(self, entry: Entry) -> None:
        """A retry's first report replaces the earlier ones from its own position on."""
        first, self._saved = self.reports[0], None
        if entry.position and first.position:
            if entry.position <= first.position:
                self.clear()
            elif entry.step is not None:
                self.reports = [each for each in self.reports if each.position < entry.position]
        elif not self._may_go_on or entry.metrics[self._objective] == first.metrics[self._objective]:
            self.clear()

    def _cost(self, report: Report) -> float:
        return as_cost(self._objective, report.metrics[self._objective])
