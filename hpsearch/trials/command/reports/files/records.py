"""What a file says of one step, whatever its format."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hpsearch.trials.command.reports.counters import NUMBER, WRAPPED
from hpsearch.trials.command.reports.words import PARTS, ROLES, Words, words_of

Key = tuple[str, ...]
"""A metric's name, after those of the mappings that it is in."""

_STEPS = ("step", "global step", "iteration", "iter", "it", "round", "episode")
_COUNTERS = ("epoch", *_STEPS, "batch", "batch idx")
_TAGS = ("split", "phase", "mode", "stage", "dataset", "subset", "task")
HISTORY = "history"
_HISTORIES = {HISTORY, "log", "logs", "epochs", "steps"}
_MOST_ITEMS = 20
"""Of a list that is no history."""
_PLAIN = re.compile(rf"({NUMBER}) ?%?", re.IGNORECASE)


class Record(NamedTuple):
    values: dict[Key, float | None]
    counters: dict[str, float]
    tags: Words = ()
    """Such as "val", from a field that labels all the others."""
    parts: Words = ()
    """Such as "fold 1"."""
    is_latest_only: bool = False
    """Whether the next takes its place in the file."""

    @property
    def step(self) -> float | None:
        return next((self.counters[name] for name in (*_STEPS, "epoch") if name in self.counters), None)

    @property
    def position(self) -> tuple[float, ...]:
        return tuple(self.counters[name] for name in _COUNTERS if name in self.counters)


def number_in(given: Any) -> float | None:
    if isinstance(given, str):
        found = _PLAIN.fullmatch(given.strip()) or WRAPPED.fullmatch(given.strip())
        return float(found[1]) if found else None
    return float(str(given) if type(given) is int else given) if isinstance(given, int | float) else None


def record_of(fields: Mapping[str, Any], tags: Words = ()) -> Record:
    values, counters, parts = dict[Key, float | None](), dict[str, float](), list[str]()
    for key, given in _leaves(fields, ()):
        name, number = " ".join(words_of(key[0])) if len(key) == 1 else "", number_in(given)
        if number is None and isinstance(given, str):
            tags += words_of(given) if name and (name in _TAGS or given.lower() in ROLES) else ()
        elif name in _COUNTERS:
            counters |= {name: number} if number is not None and 0 <= number < 2**31 else {}
        elif name in PARTS and number is not None and math.isfinite(number) and number.is_integer():
            parts.append(f"{name} {number:.0f}")
        else:
            values[key] = number
    return Record(values, counters, tags, tuple(parts))


def records_in(document: Any, name: str, needed: Sequence[str]) -> Iterator[Record]:
    """Of a whole JSON file with that name: first its histories, then what it says besides."""
    if isinstance(document, list):
        yield from (record_of(each) for each in document if isinstance(each, dict))
    elif isinstance(document, dict):
        histories: list[Record] = []
        named = [words for each in needed if HISTORY in (words := words_of(each))]
        rest = _without_histories(document, (), histories, HISTORY in words_of(name), named)
        yield from histories
        yield record_of(rest)._replace(is_latest_only=True)


def _without_histories(
    mapping: dict[str, Any], tags: Words, found: list[Record], is_history: bool, named: Sequence[Words]
) -> dict[str, Any]:
    """A list is one only where something says so, as history.loss does. It could as well hold folds."""

    def shows_steps(key: str) -> bool:
        return _is_counter(key) or any(words_of(key) and {*words_of(key)} <= {*each} for each in named)

    mapping = {key: _as_list(each) if shows_steps(key) else each for key, each in mapping.items()}
    columns = {key: each for key, each in mapping.items() if _is_list_of(each, int | float | None)}
    if not is_history:
        length = next((len(columns[key]) for key in filter(_is_counter, columns)), None)
        length = length or min((len(columns[key]) for key in filter(shows_steps, columns)), default=None)
        columns = {key: each for key, each in columns.items() if len(each) == length}
    for at in range(max(map(len, columns.values()), default=0)):
        found.append(record_of({key: each[at] for key, each in columns.items() if at < len(each)}, tags))
    rest = {}
    for key, each in mapping.items():
        words = words_of(key)
        inner = (*tags, *(word for word in words if word not in _HISTORIES))
        if _is_list_of(each, dict) and (_HISTORIES.intersection(words) or any(map(shows_steps, each[0]))):
            found += (record_of(item, inner) for item in each)
        elif isinstance(each, dict):
            rest[key] = _without_histories(each, inner, found, is_history or HISTORY in words, named)
        elif key not in columns:
            rest[key] = each
    return rest


def _as_list(given: Any) -> Any:
    """pandas writes a column as a mapping from the numbers of its rows."""
    is_column = isinstance(given, dict) and all(key == str(at) for at, key in enumerate(given))
    return list(given.values()) if is_column else given


def _is_counter(name: str) -> bool:
    return " ".join(words_of(name)) in _COUNTERS


def _is_list_of(given: Any, kind: Any) -> bool:
    return isinstance(given, list) and bool(given) and all(isinstance(each, kind) for each in given)


def _leaves(given: Any, key: Key) -> Iterator[tuple[Key, Any]]:
    if isinstance(given, Mapping):
        for name, each in given.items():
            yield from _leaves(each, (*key, name))
    elif isinstance(given, list):
        for at, each in enumerate(given[:_MOST_ITEMS]):
            yield from _leaves(each, (*key, str(at)) if len(given) > 1 else key)
    else:
        yield key, given
