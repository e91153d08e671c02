"""Tells the user which lines a name matches, and what to write for each."""

import re
import time
from collections.abc import Sequence

from hpsearch.trials.command.reports.counters import Value
from hpsearch.trials.command.reports.kinds import Match, contenders, match_of
from hpsearch.trials.command.reports.words import FOLDS, ROLES, split_unit, words_of

_WAIT_SECONDS = 1.0
_MOST_SHOWN = 6
_PIECE = re.compile(r"(?<![\w.])-?\d[\d.]*(?:e[-+]?\d+)?|\s+|[^\W\d]\w*|.")
_VALUE = r"[-+.\w]+"


class Unlike:
    """Lines that one name matches, though they do not report the same thing."""

    def __init__(self, name: str) -> None:
        self._name, self._examples = name, list[Match]()
        self._ends_at = 0.0

    def note(self, examples: Sequence[Match], seconds_apart: float) -> None:
        """With the time since a new kind of line last showed."""
        self._examples = list(examples)
        # The mean of folds comes after the last of them, and is what the user wants.
        are_folds = all(FOLDS.intersection(words_of(" ".join(each.kind.parts))) for each in examples)
        self._ends_at = time.monotonic() + _WAIT_SECONDS + (3 * seconds_apart if are_folds else 0)

    @property
    def is_fully_seen(self) -> bool:
        return time.monotonic() > self._ends_at

    def message(self) -> str:
        examples = self._examples
        shown = examples if len(examples) <= _MOST_SHOWN else [*examples[:3], *examples[-3:]]
        ways = [self._way_to_choose(each) for each in shown]
        lines = [f'"{self._name}" matches lines that report different things. Say which you mean.']
        for example, way in zip(shown, ways, strict=True):
            lines += [f"  {_shortened(example.text)}", *([f"      {way}"] if way else [])]
        if not all(ways):
            pattern = _pattern_setting(pattern_for(self._name, shown[ways.index(None)]))
            lines += [
                "Nothing tells some of these apart, as when each of several processes prints its own share.",
                "Print the overall value from one process. Or, to take each such line as a step:",
                f"      {pattern}",
            ]
        return "\n".join(lines)

    def _way_to_choose(self, example: Match) -> str | None:
        reading, kind = example.reading, example.kind
        roles = [word for word in dict.fromkeys(reading.words) if word in kind.extra and word in ROLES]
        extra = [word for word in dict.fromkeys(reading.words) if word in kind.extra]
        names = [" ".join([*words, self._name]) for words in (roles, extra, [*kind.parts, *extra]) if words]
        for name in [reading.name] * kind.is_fragment + names:
            matches = [
                match._replace(text=str(at))
                for at, each in enumerate(self._examples)
                if (match := match_of(name, each.reading, "", each.kind.parts, each.kind.is_bar))
            ]
            if [each.text for each in contenders(matches)] == [str(self._examples.index(example))]:
                return _objective_setting(name, self._name)
        others = [each.text for each in self._examples if each.text != example.text]
        # Launchers number a process at the start of its lines.
        for pattern in (pattern_for(self._name, example, keeps_start) for keeps_start in (False, True)):
            if not any(re.search(pattern, text) for text in others):
                return _pattern_setting(pattern)
        return None


class Unreadable:
    """A value of a needed metric that is no number, or is in a unit that another trial's may not be in."""

    def __init__(self, name: str, value: Value, line: str) -> None:
        self._name, self._value, self._line = name, value, line
        self._ends_at = time.monotonic() + _WAIT_SECONDS

    @property
    def is_fully_seen(self) -> bool:
        return time.monotonic() > self._ends_at

    def message(self) -> str:
        name, unit, line = self._name, self._value.unit, _shortened(self._line)
        if unit and not split_unit(name)[1]:
            fuller = f"{name}_{unit}"
            return (
                f'"{name}" is printed with a unit, which may differ between trials.\n  {line}\n'
                f"End its name in the unit that you want, and other units are converted to that:\n"
                f"      {_objective_setting(fuller, name) if hasattr(name, 'direction') else fuller}"
            )
        return (
            f'A value of "{name}" cannot be read as one number.\n  {line}\n'
            "Print a plain number, or choose the lines and the part to read with reports.pattern."
        )


def _objective_setting(name: str, objective: str) -> str:
    return f"objective: {{name: {name}, direction: {getattr(objective, 'direction', 'minimize')}}}"


def pattern_for(name: str, example: Match, keeps_start: bool = False) -> str:
    """For lines like the example, whatever their numbers are, apart from those of a rank or a fold."""
    text, start = example.text, example.reading.at
    group = "_".join(words_of(name))
    group = group if group.isidentifier() else f"_{group}"
    printed = example.reading.printed or example.reading.value
    before, after = text[:start].lstrip(), text[start + len(printed) :].rstrip()
    value = _VALUE if printed == example.reading.value else r"\S+" + r" \S+" * printed.count(" ")
    first_word = before.partition(" ")[0] if keeps_start and " " in before else ""
    begins, before = rf"^\s*{re.escape(first_word)}", before.removeprefix(first_word)
    number, parts = f"(?P<{group}>{value})", example.kind.parts
    if example.kind.is_bar:
        title, label = re.match(r"[^\W\d]*", before), before[max(before.rfind(example.reading.name), 0) :]
        return rf"{begins}{title[0] if title else ''}.*\b{_like(label, ())}{number}"
    return rf"{begins}{_like(before, parts)}{number}{_like(after, parts)}\s*$"


def _like(text: str, parts: Sequence[str]) -> str:
    pieces = []
    for piece in _PIECE.finditer(text):
        if piece[0].isspace():
            pieces.append(r"\s+" if len(piece[0]) > 1 or piece[0] != " " else " +")
        elif piece[0].lstrip("-")[:1].isdigit() and " ".join(words_of(text[: piece.end()])[-2:]) not in parts:
            pieces.append(r"\S+")
        else:
            pieces.append(re.escape(piece[0]))
    return re.sub(r"(?:\\S\+(?:\\?[^\w\s\\+])?)+\\S\+", r"\\S+", "".join(pieces))


def _pattern_setting(pattern: str) -> str:
    quoted = pattern.replace("'", "''")
    return f"reports: {{pattern: '{quoted}'}}"


def _shortened(line: str) -> str:
    text = " ".join(re.sub(r"([^\w\s])\1{3,}", r"\1\1\1", line).split())
    return text if len(text) <= 200 else f"{text[:120]} ... {text[-75:]}"
