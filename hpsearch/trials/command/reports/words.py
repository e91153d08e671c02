"""Names as words, and what the words that programs print around a number say about it."""

import re
from collections.abc import Iterable
from functools import lru_cache

Words = tuple[str, ...]


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


TRAINING = _set("train training trn")
VALIDATION = _set("val valid validation validating validate eval evaluation evaluating evaluate dev holdout")
ROLES = TRAINING | VALIDATION | _set("test testing")
"""Which rows it was measured on."""
SUMMARIES = _set("mean avg average averaged overall all cv oof")
REMARKS = _set("best new improved saving saved checkpoint lowest highest final restored loaded resumed wandb")
"""Of a line that may only repeat a number."""
FOLDS = _set("fold cv split repeat run seed")
PARTS = FOLDS | _set("rank worker process proc gpu device cuda node shard replica default class task")
"""With a number, each names one of several that print alike."""
FILLERS = _set(
    "epoch epochs step steps iter iteration set data dataset subset model results result metrics stats "
    "end start starting started running finished done complete completed now so far with and is the "
    "of on at in for after over to it ms sec min eta debug info warning warn root main stdout stderr "
    "am pm utc mon tue wed thu fri sat sun jan feb mar apr may jun jul aug sep oct nov dec"
)
"""They set no line apart from another."""
UNITS = {
    name: (measure, size)
    for measure, sizes in {
        "time": {"ns": 1e-9, "us μs": 1e-6, "ms msec": 1e-3, "s sec secs second seconds": 1}
        | {"min mins minute minutes": 60, "h hr hour hours": 3600},
        "size": {"bytes": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12}
        | {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40},
        "count": {"k": 1e3, "m": 1e6, "g b": 1e9},
    }.items()
    for names, size in sizes.items()
    for name in names.split()
}
"""Those that a program may switch between as a number grows."""


@lru_cache(4096)
def words_of(name: str) -> Words:
    """Letter case and the choice of separator do not matter."""
    return tuple(re.findall(r"[^\W\d_]+|\d+", name.casefold().replace("'s ", " ")))


def split_unit(name: str) -> tuple[Words, str]:
    """`latency_ms` may end in the unit that it is wanted in."""
    words = words_of(name)
    return (words[:-1], words[-1]) if len(words) > 1 and words[-1] in UNITS else (words, "")


def may_name(text: str, metrics: Iterable[str]) -> bool:
    """Whether it ends in the last word of one of them."""
    return any(words_of(text)[-1:] in (words_of(name)[-1:], split_unit(name)[0][-1:]) for name in metrics)


def spelt_as(name: str, names: Iterable[str]) -> str:
    """The one of `names` that it is, or else itself."""
    alike = [each for each in names if words_of(each) == words_of(name)]
    return next((each for each in alike if each == name), alike[0] if alike else name)


def contains(whole: Words, part: Words) -> bool:
    return any(whole[at : at + len(part)] == part for at in range(len(whole) - len(part) + 1))


@lru_cache(4096)
def telling(words: Words) -> Words:
    """Those that could set a line apart. A number does so only in a name such as valid_1 or top 5."""
    return tuple(
        word
        for before, word in zip(("", *words), words, strict=False)
        if (before in ROLES or before == "top" if word.isdigit() else len(word) > 1)
        and word not in FILLERS
        and word not in REMARKS
    )
