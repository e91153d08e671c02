"""Reports in the printed lines that match `reports.pattern`, by its named groups."""

import re
from collections.abc import Iterator, Sequence

from hpsearch.base.errors import SettingError
from hpsearch.trials.command.reports.bars import Bar, apart
from hpsearch.trials.command.reports.counters import NUMBER, WRAPPED, take_counters
from hpsearch.trials.command.reports.source import Entry, Source, Written
from hpsearch.trials.command.reports.words import VALIDATION, spelt_as, words_of

_STEPS = ("step", "epoch")
_NUMBER = re.compile(rf"\s*({NUMBER})(?!\w|[.,]\d)", re.IGNORECASE)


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

    def entries(self, written: Written) -> Iterator[Entry]:
        for text, is_overwritten in apart(written.lines):
            if found := self._pattern.search(text):
                yield from self._read(found, is_overwritten)
        if written.is_last:
            yield from self._bar.flush()

    def what_was_seen(self) -> str:
        return f"The numbers that reports.pattern found: {', '.join(self._names) or 'none'}."

    def _read(self, found: re.Match[str], is_overwritten: bool) -> Iterator[Entry]:
        metrics = {
            spelt_as(group, [*self.needed, *_STEPS]): float(number[1])
            for group, text in found.groupdict().items()
            if text and (number := WRAPPED.match(text) or _NUMBER.match(text)) and self._keeps(group)
        }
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
