"""Reports in what a program prints, found by the metrics' names."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from hpsearch.trials.command.reports.ambiguity import Unlike, Unreadable
from hpsearch.trials.command.reports.bars import apart
from hpsearch.trials.command.reports.counters import Counters
from hpsearch.trials.command.reports.lines import LineReader
from hpsearch.trials.command.reports.metric import Metric
from hpsearch.trials.command.reports.source import Entry, Source, Written
from hpsearch.trials.command.reports.words import FOLDS, ROLES, spelt_as, words_of

_LINES_READ_WHOLE = 10_000
"""After so many, those that cannot matter are skipped, so that a talkative program is not held up."""


class Printed(Source):
    def __init__(self, needed: Sequence[str]) -> None:
        super().__init__(needed)
        self._metrics, self._reader = [Metric(name) for name in needed], LineReader(needed)
        words = {"epoch", "step", *ROLES, *FOLDS, *(word for name in needed for word in words_of(name))}
        self._may_matter = re.compile("|".join([*words, r"[{}]|^[\s|│]*\d[\d\s.,|│/%e+-]*$"]))
        self._lines = 0
        self._above: dict[str, Counters] = {}
        """For each metric, the step that a line has announced since its last report."""

    def entries(self, written: Written) -> Iterator[Entry]:
        for text, is_overwritten in apart(written.lines):
            self._lines += 1
            if self._lines <= _LINES_READ_WHOLE or self._may_matter.search(text.casefold()):
                yield from self._read(text, is_overwritten)
        for metric in self._metrics if written.is_last else ():
            yield from metric.finish()

    def ambiguity(self) -> Unlike | Unreadable | None:
        return next(filter(None, (metric.unlike or metric.unreadable() for metric in self._metrics)), None)

    def warning(self) -> str | None:
        return next(filter(None, (metric.warning() for metric in self._metrics)), None)

    def memory(self) -> list[Any]:
        return [metric.memory() for metric in self._metrics]

    def recall(self, memory: list[Any]) -> None:
        for metric, its in zip(self._metrics, memory, strict=True):
            metric.recall(its)

    def _read(self, text: str, is_overwritten: bool) -> Iterator[Entry]:
        line = self._reader.read(text)
        labelled = ((each.label, float(each.value)) for each in line.readings if each.value)
        others = {
            label: value
            for label, value in labelled
            if self._keeps(label, text) and spelt_as(label, self.needed) not in self.needed
        }
        found = []
        for metric in self._metrics:
            above = self._above.get(metric.name)
            if entries := list(metric.follow(line, is_overwritten, others, above)):
                self._above.pop(metric.name, None)
                self._origins[metric.name] = text
            elif line.counters.step is not None and (
                "epoch" in line.counters.steps or not above or "epoch" not in above.steps
            ):
                self._above[metric.name] = line.counters
            found += entries
        yield from sorted(found, key=lambda entry: not entry.replaces_all)
