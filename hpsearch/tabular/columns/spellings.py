"""The usual words for missing, true and false, and the plain form of a category."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

NO_CATEGORY = ("?", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N")
"""Missing in any column. `NA` and `None` are not here: they are Namibia, and a kind of garage."""

NO_VALUE = frozenset(
    [word.lower() for word in NO_CATEGORY]
    + ["", "na", "n.a.", "none", "nil", "nat", "missing", "(null)", "(blank)", "undefined"]
    + [
        "-",
        "--",
        "---",
        "\u2013",
        "\u2014",
        ".",
        "..",
        "#na",
        "#div/0!",
        "#value!",
        "#num!",
        "#ref!",
        "#null!",
    ]
)
"""Missing among numbers and dates, and beside both truths, in any letter case."""

_PAIRS = (
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("f", "t"),
    ("0", "1"),
    ("off", "on"),
    ("falsch", "wahr"),
    ("faux", "vrai"),
    ("falso", "verdadero"),
    ("nein", "ja"),
    ("non", "oui"),
)
TRUTH = {word: bool(truth) for pair in _PAIRS for truth, word in enumerate(pair)}
BOOLEANS = ("false", "true")
BOOLEAN_ALIASES = {
    spelling: BOOLEANS[truth]
    for pair in _PAIRS[:5]
    for truth, word in enumerate(pair)
    for spelling in (word, word.title(), word.upper())
    if spelling not in BOOLEANS
}


def is_boolean(texts: Collection[str]) -> bool:
    words = {text.lower() for text in texts} - NO_VALUE
    if not words <= TRUTH.keys() or words <= {"0", "1"}:
        return False
    # Among other letters, T and N are more likely two of several categories.
    letters = words & {"y", "n", "t", "f"}
    return letters <= {"y", "n"} or letters <= {"t", "f"}


def has_lone_truth(texts: Collection[str]) -> bool:
    """As in `yes` and `none`: beside only one of the truths, a word for no value is the other answer."""
    words = {text.lower() for text in texts} - {""}
    truths = {TRUTH[word] for word in words & TRUTH.keys()}
    return is_boolean(words) and len(truths) == 1 and not words.isdisjoint(NO_VALUE)


def as_text(cells: pl.Series) -> pl.Series:
    """Typed cells, the way a CSV file would hold them."""
    import polars as pl

    if cells.dtype == pl.Datetime:
        return cells.dt.to_string("%Y-%m-%d %H:%M:%S").str.strip_suffix(" 00:00:00")
    return (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)


def tidy(texts: pl.Series, missing: Collection[str]) -> pl.Series:
    """Without stray spaces, a spreadsheet's `="007"` or `1,234,567`, or pandas' `.0`. Missing is ""."""
    written = texts = texts.str.strip_chars()
    texts = texts.str.normalize("NFC").str.replace_many(["\r\n", "\xa0", "\0"], ["\n", " ", ""])
    texts = texts.str.replace(r'^="(.*)"$|^(-?[0-9]+)[.,]0$', "${1}${2}")
    is_grouped = texts.str.contains(r"^[1-9][0-9]?[0-9]?(?:[,. '][0-9]{3}){2,}$")
    if is_grouped.any():
        texts = texts.str.replace_all("[^0-9]", "").zip_with(is_grouped, texts)
    is_gone = texts.is_in([*NO_CATEGORY, *missing]) | written.is_in([*NO_CATEGORY, *missing])
    return texts.set(is_gone, "").fill_null("") if is_gone.any() else texts.fill_null("")


def is_no_value(texts: pl.Series, missing: Collection[str]) -> pl.Series:
    plain = texts.str.strip_chars().str.to_lowercase()
    return plain.is_in([*NO_VALUE, *(word.lower() for word in missing)]).fill_null(True)


def in_natural_order(texts: list[str]) -> list[str]:
    """Numbers by value, and then the other texts by their characters."""

    def key(text: str) -> tuple[float, str]:
        try:
            return (float(text) if math.isfinite(float(text)) else math.inf), text
        except ValueError:
            return math.inf, text

    return sorted(texts, key=key)


def unused_token(words: Collection[str]) -> str:
    """An out-of-vocabulary token for StringLookup, which refuses one that is also a word."""
    token = "[UNK]"
    while token in words:
        token += "_"
    return token
