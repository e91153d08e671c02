"""Reports in the printed lines that match `reports.pattern`, by its named groups."""

import re
from collections.abc import Iterator, Sequence

from hpsearch.base.errors import SettingError
from hpsearch.trials.command.reports.ambiguity import Unreadable
from hpsearch.trials.command.reports.bars import Bar, apart
from hpsearch.trials.command.reports.counters import WRAPPED, take_counters, value_at
from hpsearch.trials.command.reports.source import Entry, Nulls, Source, Written
from hpsearch.trials.command.reports.words import VALIDATION, spelt_as, words_of

_STEPS = ("step", "epoch")


def check_pattern(pattern: str, needed: Sequence[str]) -> None:
    groups = {spelt_as(group, needed) for group in re.compile(pattern).groupindex}
    for name in needed:
        if name not in groups:
            group = "_".join(words_of(name))
            raise SettingError(
                ("reports", "pattern"), rf"it has no group for {name}. Write that number as (?P<{group}>\S+)."
            )


class Matched(Source):
    def __init__(self, needed: Sequence[str], pattern: str) -> None:
        super().__init__(needed)
        self._pattern, self._bar = re.compile(pattern), Bar()
        self._is_carried = not VALIDATION.isdisjoint(words_of(needed[0]))
        self._step: float | None = None
        """From a line that had no metric."""
        self._nulls = {name: Nulls() for name in needed}
        self._unreadable: Unreadable | None = None

    def entries(self, written: Written) -> Iterator[Entry]:
        for text, is_overwritten in apart(written.lines):
            if found := self._pattern.search(text):
                yield from self._read(found, is_overwritten)
        if written.is_last:
            yield from self._bar.flush()
            if lost := [name for name, nulls in self._nulls.items() if nulls.end_in_nan]:
                yield Entry(dict.fromkeys(lost, float("nan")))

    def ambiguity(self) -> Unreadable | None:
        return self._unreadable

    def what_was_seen(self) -> str:
        return f"The numbers that reports.pattern found: {', '.join(self._names) or 'none'}."

    def _read(self, found: re.Match[str], is_overwritten: bool) -> Iterator[Entry]:
        metrics = {}
        for group, text in found.groupdict().items():
            if not text or not text.strip():
                continue
            name, wrapped = spelt_as(group, [*self.needed, *_STEPS]), WRAPPED.match(text)
            value = value_at(
                wrapped[1] if wrapped else text.strip().split("/")[0] if name in _STEPS else text.strip()
            )
            number = value.number_for(name) if name in self.needed else value.number
            if number and self._keeps(group, found.string):
                metrics[name] = float(number)
            if name in self.needed:
                self._nulls[name].note(value.is_null)
                if not number and not value.is_null:
                    self._unreadable = self._unreadable or Unreadable(name, value, found.string)
        steps = [metrics.pop(name) for name in _STEPS if name in metrics and name not in self.needed]
        self._step = next((step for step in steps if 0 <= step < 2**31), self._step)
        if metrics:
            counters, _ = take_counters(found.string)
            step, self._step = self._step, None
            entry = Entry(metrics, step, counters.position or (() if step is None else (step,)))
            if counters.is_bar or is_overwritten:
                yield from self._bar.show(entry, repr(metrics), counters, is_overwritten, self._is_carried)
            else:
                yield entry
