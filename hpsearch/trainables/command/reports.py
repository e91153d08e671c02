"""Finds a program's reports: in the lines that it prints, or in the file of `cloudml-hypertune`."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_NAME = r"(?<![\w./@-])([^\W\d][\w./@-]{0,99})"
_NUMBER = r"[-+]?(?:(?:\d{1,400}(?:\.\d{0,400})?|\.\d{1,400})(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_PAIR = re.compile(rf"""{_NAME}["']? {{0,9}}[=:][ \t]{{0,30}}["']?({_NUMBER})(?!\w|[.,]\d)""", re.IGNORECASE)
_STEPS = ("step", "epoch")
_MOST_NAMES = 50
_LINES_READ_FOR_NAMES = 10_000

Pairs = dict[str, float]


class Report(NamedTuple):
    step: int
    metrics: Pairs


class Reports:
    """A report is whole once every needed metric has come, on one line or on several."""

    def __init__(self, needed: Sequence[str]) -> None:
        self.count = 0
        self.names: dict[str, None] = {}
        """The first that it printed, for an error message."""
        self._needed, self._pending = needed, dict[str, float]()
        self._wanted = re.compile("|".join(map(re.escape, (*needed, *_STEPS))), re.IGNORECASE)
        self._step, self._lines = 0, 0

    def pairs_in(self, lines: Iterable[str]) -> Iterator[Pairs]:
        for line in lines:
            self._lines += 1
            if self._lines <= _LINES_READ_FOR_NAMES or self._wanted.search(line):
                yield _numbers(_json_object(line) or dict(_PAIR.findall(line)))

    def among(self, entries: Iterable[Pairs]) -> Iterator[Report]:
        for pairs in entries:
            steps = {name.lower(): pairs.pop(name) for name in list(pairs) if name.lower() in _STEPS}
            self.names |= dict.fromkeys(list(pairs)[: _MOST_NAMES - len(self.names)])
            self._pending |= {name: step for name, step in steps.items() if 0 <= step < 2**31}
            if not pairs.keys().isdisjoint(self._needed):
                self._pending |= {k: v for k, v in pairs.items() if k in self._needed or k in self.names}
            if not self.missing():
                given = [self._pending.pop(name) for name in _STEPS if name in self._pending]
                self._step, self.count = int(given[0]) if given else self._step + 1, self.count + 1
                report, self._pending = Report(self._step, self._pending), {}
                yield report

    def missing(self) -> list[str]:
        return [name for name in self._needed if name not in self._pending]


class HypertuneFile:
    """The library rewrites it whole, with its last 100 reports, so each is known by its time."""

    def __init__(self, path: Path) -> None:
        self.path, self._latest, self._content = path, -math.inf, b""

    def new_entries(self) -> list[Pairs]:
        try:
            with self.path.open("rb") as file:
                content = file.read(2**20)
        except OSError:
            return []
        entries, self._content, before = [], content, self._content
        for line in content.decode(errors="replace").splitlines() if content != before else ():
            pairs = _numbers(_json_object(line))
            if (time := pairs.pop("timestamp", -math.inf)) > self._latest:
                self._latest, step = time, pairs.pop("global_step", 0)  # 0 when the trainer gives none
                pairs.pop("trial", None)
                entries.append(pairs | ({"step": step} if step else {}))
        return entries


def _json_object(line: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        return dict(json.loads(line)) if line.lstrip().startswith("{") else {}
    return {}


def _numbers(values: Mapping[str, Any]) -> Pairs:
    numbers = {}
    for name, value in values.items():
        with suppress(TypeError, ValueError, OverflowError):
            numbers[name] = float(value)
    return numbers
