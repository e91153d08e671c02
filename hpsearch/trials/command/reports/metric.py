"""Follows one metric through what a program prints."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from hpsearch.trials.command.reports.ambiguity import Unlike, Unreadable
from hpsearch.trials.command.reports.bars import Bar
from hpsearch.trials.command.reports.counters import Counters
from hpsearch.trials.command.reports.kinds import Kind, Match, contenders, matches_in
from hpsearch.trials.command.reports.lines import Line, Reading
from hpsearch.trials.command.reports.source import Entry, Nulls
from hpsearch.trials.command.reports.words import ROLES, VALIDATION, words_of

_MOST_KINDS = 100
_REMEMBERED = 1000


@dataclass
class _Series:
    """The lines of one kind."""

    example: Match
    bar: Bar = field(default_factory=Bar)
    count: int = 0
    first: Entry | None = None
    last: tuple[Match, Line] | None = None
    seen: set[tuple[str, tuple[float, ...]]] = field(default_factory=set)
    position: tuple[float, ...] = ()
    counted_by: set[frozenset[str]] = field(default_factory=set)
    has_rounded_epochs: bool = False
    is_an_afterword: bool = False


class Metric:
    def __init__(self, name: str) -> None:
        self.name = name
        self.unlike: Unlike | None = None
        self._has_role = not ROLES.isdisjoint(words_of(name))
        self._series: dict[Kind, _Series] = {}
        self._meant: _Series | None = None
        self._chosen: _Series | None = None
        """The one that the reports so far came from."""
        self._recent: deque[str] = deque(maxlen=_REMEMBERED)
        """Values as printed, by lines of any kind."""
        self._unread: dict[Kind, tuple[Match, Unreadable]] = {}
        self._nulls = defaultdict[tuple[Kind, frozenset[str]], Nulls](Nulls)
        """Apart for lines that count differently, so that a summary's null is not a step's."""
        self._has_clashed, self._new_kind_at = False, time.monotonic()

    def follow(
        self, line: Line, is_overwritten: bool, others: dict[str, float], above: Counters | None
    ) -> Iterator[Entry]:
        """`others` are the line's other metrics, and `above` the step that an earlier line has announced."""
        found = matches_in(self.name, line, line.counters.is_bar or is_overwritten)
        matches = list(self._with_numbers(found, line))
        matches = [each for each in matches if not (each.is_remark and self._is_no_news(each.reading.value))]
        self._note_kinds(matches)
        counters = line.counters if line.counters.step is not None or not above else above
        for match in matches:
            if not (series := self._series.get(match.kind)) or match.kind.is_fragment:
                continue
            value = match.reading.value
            entry = Entry(others | {self.name: float(value)}, counters.step, counters.position)
            if match.kind.is_bar:
                shown = series.bar.show(
                    entry, value, line.counters, is_overwritten, _is_carried(match.reading)
                )
                if entries := list(shown):
                    self._check_bar(series, match, line, counters)
                yield from self._take(series, entries)
            elif self._is_a_step(series, match, line, counters):
                yield from self._take_line(series, entry, value)
            if not self._recent or self._recent[-1] != value:
                self._recent.append(value)

    def finish(self) -> Iterator[Entry]:
        for series in self._series.values():
            yield from self._take(series, series.bar.flush())
        if (chosen := self._chosen) and chosen.last and not self.unlike:
            match, line = chosen.last
            if self._nulls[match.kind, frozenset(line.counters.steps)].end_in_nan:
                yield Entry({self.name: math.nan})

    def unreadable(self) -> Unreadable | None:
        """Only in lines that the name could mean."""
        for kind, (match, problem) in self._unread.items():
            others = [series.example for other, series in self._series.items() if other != kind]
            if match in contenders([*others, match]):
                return problem
        return None

    def warning(self) -> str | None:
        if not self._chosen:
            return None
        if self._chosen.bar.was_redrawn:
            return (
                f"{self.name} was read from a progress bar, which rounds its values and may skip some. "
                f"To be sure, print it on a line of its own after each evaluation, "
                "or name a file that has it under `reports`."
            )
        chosen = self._chosen.example.kind
        for other in (each.example for each in self._series.values()):
            more = set(other.kind.extra) - set(chosen.extra)
            if more and not other.kind.is_fragment and (more & VALIDATION or not more & ROLES):
                fuller = " ".join(
                    [*(word for word in dict.fromkeys(other.reading.words) if word in more), self.name]
                )
                return f'The program also prints "{fuller}", which is not read as "{self.name}".'
        return None

    def memory(self) -> list[Any]:
        return [
            [series.example, min(series.count, 2), series.is_an_afterword] for series in self._series.values()
        ]

    def recall(self, memory: list[Any]) -> None:
        for stored, count, is_an_afterword in memory:
            example = Match.from_json(stored)
            self._series[example.kind] = _Series(example, count=count, is_an_afterword=is_an_afterword)
        self._choose()
        self._chosen = self._to_read()

    def _with_numbers(self, matches: list[Match], line: Line) -> Iterator[Match]:
        """The others are noted."""
        for match in matches:
            value = match.reading.as_value
            if len(self._nulls) < _MOST_KINDS and not match.is_remark:
                self._nulls[match.kind, frozenset(line.counters.steps)].note(value.is_null)
            if number := value.number_for(self.name):
                yield match._replace(reading=match.reading._replace(value=number))
            elif not value.is_null and len(self._unread) < _MOST_KINDS:
                self._unread.setdefault(match.kind, (match, Unreadable(self.name, value, line.text)))

    def _note_kinds(self, matches: list[Match]) -> None:
        is_news = False
        for match in matches:
            if series := self._series.get(match.kind):
                if (match.is_remark, match.is_weak) < (series.example.is_remark, series.example.is_weak):
                    series.example, is_news = match, True
            elif len(self._series) < _MOST_KINDS:
                self._series[match.kind], is_news = _Series(match), True
        if is_news:
            self._choose()

    def _choose(self) -> None:
        left = contenders([series.example for series in self._series.values()])
        since, self._new_kind_at = self._new_kind_at, time.monotonic()
        if self._has_clashed:
            return
        if len(left) > 1:
            self.unlike = self.unlike or Unlike(self.name)
            self.unlike.note(left, self._new_kind_at - since)
        else:
            self.unlike = None
        self._meant = self._series[left[0].kind] if len(left) == 1 else None

    def _take(self, series: _Series, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            series.count, series.first = series.count + 1, series.first or entry
            if self.unlike or series is not self._to_read():
                continue
            if self._chosen is not series and self._chosen:
                yield Entry({}, replaces_all=True)
            if self._chosen is not series and series.count == 2 and series.first is not entry:
                yield series.first
            self._chosen = series
            yield entry

    def _take_line(self, series: _Series, entry: Entry, value: str) -> Iterator[Entry]:
        bar = self._series.get(series.example.kind._replace(is_bar=True))
        is_repeated = self._is_no_news(value) if bar and not series.count else False
        series.is_an_afterword = bool(bar and not series.count and (self._has_role or is_repeated))
        if bar:
            yield from self._take(bar, bar.bar.flush())
        yield from self._take(series, [entry])
        if bar and self._to_read() is bar and not is_repeated and not self.unlike:
            yield entry

    def _to_read(self) -> _Series | None:
        """A line of its own is better than a bar, unless it is a single one after many passes of the bar."""
        meant = self._meant
        bar = meant and self._series.get(meant.example.kind._replace(is_bar=True))
        return bar if meant and bar and meant.is_an_afterword and bar.count > 1 else meant

    def _check_bar(self, series: _Series, match: Match, line: Line, counters: Counters) -> None:
        """Keras shows a test score on a bar like those of the epochs, but under no new epoch."""
        if line.counters.position or counters.position not in ((), series.position):
            series.last, series.position = (match, line), counters.position
        elif series.last and not self._has_role:
            self._clash(series, series.last[0], match)

    def _clash(self, series: _Series, one: Match, other: Match) -> None:
        if series is self._meant:
            self._has_clashed, self.unlike = True, Unlike(self.name)
            self.unlike.note([one, other], 0)

    def _is_a_step(self, series: _Series, match: Match, line: Line, counters: Counters) -> bool:
        """Also finds lines that differ in more than their label. `counters` may be an earlier line's."""
        (before, earlier), series.last = series.last or (None, None), (match, line)
        value, steps, position = match.reading.value, line.counters.steps, line.counters.position
        if counters is not line.counters and counters.position != series.position:
            series.seen.clear()  # Under a new epoch, a count of batches starts again.
            position = ()
        if position and (value, position) in series.seen:
            return False  # Another process has printed the same, or a summary repeats it.
        if len(series.seen) > 10 * _REMEMBERED:
            series.seen.clear()
        series.seen.add((value, line.counters.position))
        was_at, series.position = series.position, counters.position
        if not before or not earlier:
            return True
        if (before.is_remark or () != was_at == counters.position) and _are_equal(
            value, before.reading.value
        ):
            return False
        series.counted_by.add(frozenset(earlier.counters.steps))
        if match.is_remark and self._has_role:
            return True
        if position and position == earlier.counters.position:
            series.has_rounded_epochs |= not position[0].is_integer() or steps.get("epoch") == "0.0"
            is_unlike = not series.has_rounded_epochs
        elif self._has_role or steps.keys() == earlier.counters.steps.keys():
            is_unlike = False
        elif steps:  # As with a line for each batch and another for each epoch.
            is_same_epoch = "epoch" in steps and steps["epoch"] == earlier.counters.steps.get("epoch")
            is_unlike = is_same_epoch or frozenset(steps) in series.counted_by
        else:  # As with a test score at the end.
            is_alike = {each.label for each in line.readings} == {each.label for each in earlier.readings}
            is_unlike = counters.step is None and (match.is_remark or not is_alike)
        if is_unlike and not self._is_no_news(value):
            self._clash(series, before, match)
        return True

    def _is_no_news(self, value: str) -> bool:
        return not math.isfinite(float(value)) or any(_are_equal(value, each) for each in self._recent)


def _is_carried(reading: Reading) -> bool:
    """Whether it is a validation score on another bar than the validation's own."""
    return not VALIDATION.isdisjoint((*reading.near, *words_of(reading.name))) and VALIDATION.isdisjoint(
        reading.far
    )


def _are_equal(one: str, other: str) -> bool:
    """To the digits of the shorter."""
    a, b = Decimal(one), Decimal(other)
    if not (a.is_finite() and b.is_finite()):
        return False
    last_digit = max(int(each.as_tuple().exponent) for each in (a, b))
    return abs(a - b) <= (Decimal(10) ** last_digit / 2 if last_digit < -1 or a >= 10 else 0)
