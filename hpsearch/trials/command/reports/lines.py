"""Finds the numbers in a line, each with all the words that label it."""

import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from hpsearch.trials.command.reports.counters import (
    NULL,
    ODD,
    WRITTEN,
    Counters,
    Value,
    take_counters,
    value_at,
)
from hpsearch.trials.command.reports.tables import Tables
from hpsearch.trials.command.reports.words import (
    FILLERS,
    FOLDS,
    REMARKS,
    ROLES,
    SUMMARIES,
    Words,
    may_name,
    telling,
    words_of,
)

_MOST_NUMBERS = 2000
"""In one line."""
_WORD = r"(?<![\w./@-])[^\W\d][\w./@-]{0,99}"
_ARROW = r"(?:[-=]{1,3}>|→) ?(?!\d+ [a-z]{4})"
"""From an old value to the new one."""
_PAIR = re.compile(
    rf"""(?:(?P<quote>["'])(?P<key>[^"'=:{{}},]{{1,100}})(?P=quote) ?[=:]|(?P<name>{_WORD})"""
    rf"""(?P<note> ?[(\[][^()\[\]]{{0,30}}[)\]])?(?:[ *]{{0,60}}(?P<sign>[=:]| is\b)|(?=[ \t])))"""
    rf"""[ \t]{{0,80}}["']?(?:(?:{WRITTEN}|{NULL})(?:%| ?[a-z]{{1,3}})? ?{_ARROW})?"""
    rf"""(?P<value>(?:{WRITTEN}|(?<=": )(?:true|false))(?!\w|[.,:]\d)|(?P<odd>{NULL}|{ODD}))"""
    rf"""(?: ?\( {{0,3}}(?P<average>\d{{1,9}}\.\d{{1,20}}(?:e[-+]\d\d)?)\))?"""
    r"""(?:%? ?(?P<after>\([a-z ]{2,30}\)|on (?:the )?[a-z]{3,10}))?""",
    re.IGNORECASE,
)
_ENDS_A_CELL = re.compile(r"""%|\s*(?:$|[,;|│)\]]|- |\S+[=:])|\s\s|\t""")
_PHRASE = re.compile(r"(?<![\w./@'-])[^\W\d][\w./@'-]*(?: +[\w./@'-]+)* *$")
_TEXT_FIELD = re.compile(
    rf"""(?:["'](?P<key>[\w ./-]{{1,60}})["']: ?["']|(?P<name>{_WORD})=["']?)"""
    r"""(?!nan\b|inf\b|infinity\b)(?P<value>[^\W\d][\w./-]{0,200})["']?(?=[\s,;})\]]|$)""",
    re.IGNORECASE,
)
_TAGS = ("split", "phase", "mode", "stage", "dataset", "subset", "task")
_BRACE = re.compile(r"""(?:(?<![\w./-])([\w./@-]{1,99})["']? ?[:=] ?)?\{|\}""")
_PREPOSITION = re.compile(r"(\S+) +(?:on|of|for|at|after|over|in)\b(.*)")
_TOP = re.compile(r"\b(top) (?=\d\b)", re.IGNORECASE)


class Reading(NamedTuple):
    name: str
    """The last word of its label, or a whole key, as printed."""
    own: tuple[Words, ...]
    """What the metric itself may be called: that name, or the first word of "accuracy on the test set"."""
    near: Words
    """The words just before and after it, and its path in a nested mapping."""
    far: Words
    """Those that it shares: from the start of the line, an earlier number or a heading."""
    value: str
    """Empty if it is null, or cannot be read."""
    at: int
    is_spaced: bool = False
    """Whether nothing but a space ties the value to its name."""
    printed: str = ""
    unit: str = ""

    @property
    def as_value(self) -> Value:
        return Value(self.printed, self.value or None, self.unit)

    @property
    def words(self) -> Words:
        return (*self.far, *self.near, *words_of(self.name))

    @property
    def label(self) -> str:
        return " ".join((*(word for word in self.far if word in ROLES), *telling(self.near), self.name))


class Line(NamedTuple):
    text: str
    readings: list[Reading]
    counters: Counters


class LineReader:
    """Remembers what reaches over several lines: a heading, a fold, an open mapping or a table's header."""

    def __init__(self, metrics: Collection[str]) -> None:
        self._metrics = [" ".join(words_of(name)) for name in metrics]
        self._tables = Tables(metrics)
        self._heading: Words = ()
        self._folds: dict[str, int] = {}
        self._path: list[Words] = []

    def read(self, text: str) -> Line:
        text = self._tables.as_pairs(text)
        counters, rest = take_counters(text, self._metrics)
        if not text.startswith((" ", "\t", "}")):
            self._path.clear()
        readings = list(self._readings(rest, counters))
        words = words_of(rest) if len(rest) < 500 and not readings else ()
        if not readings and not counters.is_bar:
            self._folds |= {name: at for name, at in counters.parts.items() if name in FOLDS}
        elif not any(SUMMARIES.intersection(each.words) for each in readings):
            counters.parts = self._folds | counters.parts
        if ROLES.intersection(words) and ROLES.issuperset(telling(words)) and not counters.is_bar:
            self._heading = () if REMARKS.intersection(words) else telling(words)
        elif counters.steps.keys() & {"epoch", "step"} or any(
            ROLES.intersection(each.words) for each in readings
        ):
            self._heading = ()
        elif self._heading:
            readings = [each._replace(far=(*self._heading, *each.far)) for each in readings]
        return Line(text, readings, counters)

    def _readings(self, text: str, counters: Counters) -> Iterator[Reading]:
        tags, text = _take_tags(_TOP.sub(r"\1-", text), self._metrics)
        opener: Words | None = None
        role: Words = ()
        lead: Words = ()
        role_is_a_phrase, end = False, 0
        for pair in islice(_PAIR.finditer(text), _MOST_NUMBERS):
            is_spaced = not pair["key"] and not pair["sign"]
            name, read = pair["key"] or pair["name"], value_at(text, pair.start("value"))
            is_whole = pair["value"].replace(",", "").isdigit()
            is_unclear = is_spaced and is_whole and not _ENDS_A_CELL.match(text, pair.end("value"))
            # Where a needed metric may be meant, what is no plain number must not be passed over.
            if (pair["odd"] or is_unclear) and not (
                (read.unit or not is_spaced) and may_name(name, self._metrics)
            ):
                continue
            gap = self._follow_braces(text[end : pair.start()])
            phrase = found[0] if not pair["key"] and (found := _PHRASE.search(gap[-200:])) else ""
            before, near = _words_in(gap.removesuffix(phrase)), _words_in(phrase)
            if opener is None:
                opener = tuple(word for word in before if word not in ROLES and not word.isdigit())
                # In "cifar loss: 0.4 acc: 0.9", the first word labels both.
                lead = tuple(
                    word for word in telling(near) if word not in ROLES | SUMMARIES and not word.isdigit()
                )
            if found_role := _role_in(near) or _role_in(before):
                role, role_is_a_phrase = found_role, bool(_role_in(near))
            is_own_role = _role_in(near) or (role_is_a_phrase and _role_in(words_of(name)))
            far = (*tags, *opener, *(() if telling(near) else lead), *(() if is_own_role else role))
            after = words_of(pair["after"] or "")
            if is_labelled_after := not (ROLES | SUMMARIES).isdisjoint(after):
                near = (*near, *after)
            end = pair.end() if is_labelled_after else pair.end("value")
            path = tuple(word for words in self._path for word in words)
            # A meter shows the last batch's value, and in brackets the average so far.
            value = "average" if pair["average"] and counters.progress else "value"
            counters.is_bar |= value == "average"
            read = value_at(text, pair.start(value)) if value == "average" else read
            yield Reading(
                name,
                (words_of(name), *(() if is_spaced else _subject_of(phrase + name))),
                (*path, *near, *words_of(pair["note"] or "")),
                far,
                {"true": "1", "false": "0"}.get(pair[value], read.number or ""),
                pair.start(value),
                is_spaced,
                read.printed,
                read.unit,
            )
        self._follow_braces(text[end:])

    def _follow_braces(self, gap: str) -> str:
        """Returns the gap without them and their keys."""
        for brace in _BRACE.finditer(gap):
            self._path = self._path[:-1] if brace[0] == "}" else [*self._path[:20], words_of(brace[1] or "")]
        return _BRACE.sub("|", gap)


def _take_tags(text: str, metrics: Collection[str]) -> tuple[Words, str]:
    """Fields such as phase=val label the whole line. Others, such as optimizer=adam, label nothing."""
    tags: list[str] = []

    def take(field: re.Match[str]) -> str:
        if field["key"] and field[0][-1] not in "\"'":
            return field[0]
        if value_at(field["value"]).is_null and may_name(field["key"] or field["name"], metrics):
            return field[0]
        if field["value"].lower() in ROLES or (field["key"] or field["name"]).lower() in _TAGS:
            tags.extend(words_of(field["value"]))
        return "|".ljust(len(field[0]))

    text = _TEXT_FIELD.sub(take, text)
    return tuple(tags), text


def _words_in(text: str) -> Words:
    """Without numbers and their units."""
    return tuple(word for each in re.findall(_WORD, text[-500:]) for word in words_of(each))


def _role_in(words: Words) -> Words:
    """The last, with its number if it has one. That of a logger named "train" comes earlier."""
    at = next((at for at in reversed(range(len(words))) if words[at] in ROLES), None)
    return () if at is None else (words[at], *filter(str.isdigit, words[at + 1 : at + 2]))


def _subject_of(phrase: str) -> tuple[Words, ...]:
    found = _PREPOSITION.search(phrase)
    rest = set(words_of(found[2])) if found else set()
    return (words_of(found[1]),) if found and (rest <= FILLERS or rest & ROLES) else ()
