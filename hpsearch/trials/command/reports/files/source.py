"""Reports in the files that `reports.files` names.

A number counts once, however often its file is rewritten or copied into a checkpoint. What the files hold
when an attempt begins is not that attempt's.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hpsearch.config.section import digest
from hpsearch.trials.command.reports.files.choosing import Doubt, Label, meant_by
from hpsearch.trials.command.reports.files.following import Follower
from hpsearch.trials.command.reports.files.formats import parser_for
from hpsearch.trials.command.reports.files.places import MOST_NAMED, matching, nothing_matches, said_by
from hpsearch.trials.command.reports.files.records import Record
from hpsearch.trials.command.reports.source import Entry, Nulls, Source, Written
from hpsearch.trials.command.reports.words import spelt_as

_POLL_SECONDS = 0.1
_IDLE_PER_BUSY = 20
"""So a large folder, or a large JSON file that keeps changing, takes at most a twentieth of a core."""
_LONGEST_WAIT = 10.0
_MOST_LABELS = 100


class _Row(NamedTuple):
    file: str
    number: int
    """In its file, from 1. It is 0 for one that the next overwrites."""
    record: Record
    values: dict[Label, float | None]

    @property
    def place(self) -> tuple[float, ...] | int:
        """Where it is in the training. An epoch with a fraction is rounded, so it may come twice."""
        position = self.record.position
        return position if position and position[-1].is_integer() else self.number


@dataclass
class _Metric:
    name: str
    files: dict[Label, str] = field(default_factory=dict)
    """Where each label that the name matches was first seen."""
    meant: Label | None = None
    doubt: Doubt | None = None
    has_clashed: bool = False
    given: dict[tuple[float, ...] | int, tuple[str, str]] = field(default_factory=dict)
    """By place, the value and its file."""
    values: set[str] = field(default_factory=set)
    nulls: Nulls = field(default_factory=Nulls)

    def note(self, label: Label, file: str) -> bool:
        """Returns whether what was given so far has turned out to be another metric."""
        if self.has_clashed or len(self.files) >= _MOST_LABELS or not label.match(self.name):
            return False
        if Path(self.files.get(label.unnumbered, "")).name == Path(file).name:
            del self.files[label.unnumbered]  # A list of one item passes for a number, until it grows.
        self.files[label] = file
        meant, before = meant_by(self.name, list(self.files)), self.meant
        self.doubt = Doubt.among(self.name, meant, self.files) if len(meant) > 1 else None
        if len(meant) != 1 or meant[0] == before:
            return False
        self.meant = meant[0]
        self.forget()
        return before is not None

    def is_replaced_by(self, row: _Row) -> bool:
        """Whether a file with no steps has been written anew, with another first value."""
        if row.number != 1 or row.record.position or self.meant is None or self.meant not in row.values:
            return False
        earlier, file = self.given.get(1, (None, None))
        return file == row.file and earlier != repr(row.values[self.meant])

    def forget(self) -> None:
        self.given, self.values, self.nulls = {}, set(), Nulls()

    def is_news(self, row: _Row, value: float | None) -> bool:
        shown, (earlier, file) = repr(value), self.given.get(row.place, (None, row.file))
        if shown == earlier:
            return False
        if earlier not in (None, "None") and (
            file != row.file or not (row.record.is_latest_only or isinstance(row.place, int))
        ):
            # A last evaluation of the best checkpoint repeats that one's value.
            if value is not None and shown not in self.values:
                self.has_clashed = True
                self.doubt = Doubt.between(self.name, (str(earlier), file), (shown, row.file))
            return False
        self.given[row.place] = shown, row.file
        self.values.add(shown)
        self.nulls.note(value is None)
        return value is not None


class Files(Source):
    def __init__(self, needed: Sequence[str], globs: Sequence[str], folder: Path) -> None:
        super().__init__(needed)
        self._globs, self._folder = globs, folder.resolve()
        self._metrics = [_Metric(name) for name in needed]
        self._followers: dict[Path, Follower] = {}
        self._labels: set[Label] = set()
        self._has_begun, self._next_poll = False, 0.0
        self._last: str | None = None
        """The mark of the last row that was reported."""
        self._old: set[str] = set()
        """Those of the rows that earlier attempts have reported."""
        self._repeating: set[str] = set()
        """The files that have had nothing but those since their start."""
        self._written_once: set[tuple[str, str]] = set()
        self._overwritten: str | None = None

    def begin_attempt(self) -> None:
        marks = {self._mark(row) for row in self._rows() if not row.record.is_latest_only}
        self._has_begun, self._old = True, marks if self._last in marks else set()
        for follower in self._followers.values():
            follower.skip_rest()

    def entries(self, written: Written) -> Iterator[Entry]:
        started = time.monotonic()
        if started < self._next_poll and not written.is_last:
            return
        for row in self._new_rows(written.has_ended_well) if self._has_begun else self._unread_rows():
            # An object with no step may be a placeholder, so only what is there in the end is a result.
            if row.number or row.record.step is not None or written.has_ended_well:
                yield from self._read(row)
            else:
                for label in row.values:
                    self._keeps(str(label), row.file)
        wait = min(_IDLE_PER_BUSY * (time.monotonic() - started), _LONGEST_WAIT)
        self._next_poll = time.monotonic() + max(wait, _POLL_SECONDS)
        for metric in self._metrics if written.is_last else ():
            if metric.nulls.end_in_nan and len(metric.values) > 1:
                yield Entry({metric.name: math.nan})

    def ambiguity(self) -> Doubt | None:
        return next((metric.doubt for metric in self._metrics if metric.doubt), None)

    def warning(self) -> str | None:
        return self._overwritten and (
            f"The program overwrites {self._overwritten} in its file, so a value that is soon replaced may "
            "be missed. To be sure, add a line for each evaluation to a CSV or JSON lines file."
        )

    def what_was_seen(self) -> str:
        if not self._followers:
            return nothing_matches(self._globs, self._folder)
        unread = [
            f"{path.relative_to(self._folder)} could not be read: {follower.problem}. "
            for path, follower in self._followers.items()
            if follower.problem
        ]
        names = ", ".join(self._names) or "none"
        return f"{''.join(unread[-MOST_NAMED:])}The metrics that it wrote to those files: {names}."

    def memory(self) -> str | None:
        return self._last

    def recall(self, memory: str) -> None:
        self._last = memory

    def _rows(self, is_whole: bool = False) -> Iterator[_Row]:
        self._followers = {
            path: self._followers.get(path) or Follower(path, parser, self.needed)
            for path in matching(self._globs, self._folder)
            if (parser := parser_for(path))
        }
        for path, follower in self._followers.items():
            said = said_by(file := path.relative_to(self._folder))
            for index, own in follower.records(is_whole):
                record = own if own.counters else own._replace(counters=said.counters)
                values = {
                    Label(key, own.tags, own.parts or said.parts).within(said.tags): value
                    for key, value in own.values.items()
                }
                yield _Row(str(file), 0 if own.is_latest_only else index + 1, record, values)

    def _new_rows(self, is_whole: bool) -> Iterator[_Row]:
        """A resumed program may write its whole history again."""
        for row in self._rows(is_whole):
            if row.number == 1 and self._old:
                self._repeating.add(row.file)
            if row.number and row.file in self._repeating and self._mark(row) in self._old:
                continue
            self._repeating.discard(row.file)
            yield row

    def _unread_rows(self) -> list[_Row]:
        """What the attempt before wrote after its worker was gone."""
        rows: list[_Row] | None = None
        for row in self._rows() if self._last else ():
            if self._mark(row) == self._last:
                rows = [row]
            elif rows:
                rows.append(row)
        for row in (rows or [])[:1]:  # It was reported, and shows which labels are meant.
            list(self._read(row))
        return (rows or [])[1:]

    def _mark(self, row: _Row) -> str:
        return digest([row.place, sorted(f"{label} {value}" for label, value in row.values.items())])

    def _read(self, row: _Row) -> Iterator[Entry]:
        for label in [each for each in row.values if each not in self._labels]:
            self._labels.add(label)
            if any([metric.note(label, row.file) for metric in self._metrics]):  # noqa: C419
                yield Entry({}, replaces_all=True)
        if all(metric.is_replaced_by(row) for metric in self._metrics):
            for metric in self._metrics:
                metric.forget()
            yield Entry({}, replaces_all=True)
        others = {
            name: value
            for label, value in row.values.items()
            if value is not None
            and self._keeps(name := str(label), row.file)
            and spelt_as(name, self.needed) not in self.needed
        }
        news = {}
        for metric in self._metrics:
            if metric.meant and metric.meant in row.values and not metric.doubt:
                value = row.values[metric.meant]
                if metric.is_news(row, value) and value is not None:
                    news[metric.name], self._origins[metric.name] = value, f"{row.file}: {metric.meant}"
                    others.pop(str(metric.meant), None)
                    if not row.number and (row.file, metric.name) in self._written_once:
                        self._overwritten = metric.name
                    self._written_once.add((row.file, metric.name))
        if news:
            self._last = self._mark(row)
            yield Entry(others | news, row.record.step, row.record.position)
