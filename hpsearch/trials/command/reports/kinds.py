"""The kinds of line that a metric's name matches, and which of them it means."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

from hpsearch.trials.command.reports.lines import Line, Reading
from hpsearch.trials.command.reports.words import (
    PARTS,
    REMARKS,
    ROLES,
    SUMMARIES,
    TRAINING,
    VALIDATION,
    Words,
    contains,
    split_unit,
    telling,
    words_of,
)

_MOST_IN_A_LINE = 30


class Kind(NamedTuple):
    extra: Words
    """The words of its label that the name lacks, sorted."""
    parts: Words
    """Such as "rank 1"."""
    is_bar: bool
    is_fragment: bool
    """As `loss` is of `val_loss`. That is never read, but shows that the name is in doubt."""
    place: int = 0
    """Among the numbers in one line that are labelled alike."""


class Match(NamedTuple):
    kind: Kind
    reading: Reading
    text: str
    """The line."""
    is_remark: bool
    is_weak: bool
    """Whether it could well be a training batch's: in a bar or in running text, under a name like `loss`."""

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        def as_tuples(value: Any) -> Any:
            return tuple(map(as_tuples, value)) if isinstance(value, list | tuple) else value

        kind, reading, *rest = as_tuples(stored)
        return cls(Kind(*kind), Reading(*reading), *rest)


def match_of(name: str, reading: Reading, text: str, parts: Sequence[str], is_bar: bool) -> Match | None:
    wanted = words_of(name)
    if reading.unit and not set(reading.words).issuperset(wanted):
        wanted = split_unit(name)[0]
    if not {*reading.words, *words_of(" ".join(parts))}.issuperset(wanted):
        return None
    if any(part.split()[0] in wanted and not contains(wanted, words_of(part)) for part in parts) and any(
        before in PARTS and word.isdigit() for before, word in pairwise(wanted)
    ):
        return None
    is_fragment = not any(own and contains(wanted, own) for own in reading.own)
    if is_fragment and not contains(reading.own[0], wanted[-1:]):
        return None
    extra = tuple(sorted(set(telling(reading.words)).difference(wanted)))
    other_parts = tuple(sorted(part for part in parts if not contains(wanted, words_of(part))))
    is_remark = not REMARKS.difference(wanted).isdisjoint(reading.words)
    is_weak = (is_bar or reading.is_spaced) and ROLES.isdisjoint(wanted)
    return Match(Kind(extra, other_parts, is_bar, is_fragment), reading, text, is_remark, is_weak)


def matches_in(name: str, line: Line, is_bar: bool) -> list[Match]:
    """Of several in one line, only those whose label is closest to the name."""
    parts = [f"{part} {number}" for part, number in line.counters.parts.items()]
    found = [match for each in line.readings if (match := match_of(name, each, line.text, parts, is_bar))]
    if len(found) < 2:
        return found
    found = ([each for each in found if not each.is_remark] or found)[:_MOST_IN_A_LINE]
    if any(not each.kind.is_fragment and TRAINING.isdisjoint(each.kind.extra) for each in found):
        found = [each for each in found if not each.kind.is_fragment]
    found = [
        each for each in found if not any(set(other.kind.extra) < set(each.kind.extra) for other in found)
    ]
    placed: list[Match] = []
    for each in found:
        alike = [other for other in found if other.kind == each.kind]
        alike = [other for other in alike if name in (other.reading.name, other.reading.label)] or alike
        alike = [other for other in alike if set(words_of(name)).isdisjoint(other.reading.far)] or alike
        if each in alike:
            placed.append(each._replace(kind=each.kind._replace(place=alike.index(each))))
    return placed


def outranks(one: Match, other: Match) -> bool:
    """Whether a name that matches both can only mean the first."""
    if one.kind.is_fragment:
        return False
    is_doubtful = one.is_remark or (one.is_weak and not other.is_weak)
    more = set(other.kind.extra) - set(one.kind.extra)
    if other.kind.is_fragment:
        may_be_training = is_doubtful or TRAINING.intersection(one.kind.extra)
        return not ((more & VALIDATION and may_be_training) or (more & SUMMARIES and one.kind.parts))
    if one.kind._replace(is_bar=True) == other.kind:
        return not one.is_remark
    if is_doubtful or not set(one.kind.parts) <= set(other.kind.parts):
        return False
    # Under "Validation:" or as a mean, it is the same metric once more, and not one with a longer name.
    is_same_metric = more & SUMMARIES or more & VALIDATION.intersection(other.reading.far)
    return set(one.kind.extra) < set(other.kind.extra) and not is_same_metric


def contenders(examples: Sequence[Match]) -> list[Match]:
    """The kinds that the name could mean. It is ambiguous if there are several."""
    if all(each.kind.is_fragment for each in examples):
        return []
    if meant := [one for one in examples if all(one is other or outranks(one, other) for other in examples)]:
        return meant[:1]
    left = [
        one for one in examples if not any(other is not one and outranks(other, one) for other in examples)
    ]
    return left if len(left) > 1 else list(examples)
