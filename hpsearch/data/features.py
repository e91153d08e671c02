"""Reads each column as a feature and fits it to the training rows, or says why it is left out."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hpsearch.columns.spellings import (
    BOOLEAN_ALIASES,
    BOOLEANS,
    TRUTH,
    in_natural_order,
    is_boolean,
    is_no_value,
)
from hpsearch.columns.values import Coded, Values
from hpsearch.data.column import Column
from hpsearch.data.encoding import TICK_SECONDS, Feature, Kind
from hpsearch.data.kinds import infer_content
from hpsearch.errors import SettingError, quoted
from hpsearch.metrics import Array

INFERRED_ONE_HOT = 32
MAX_ONE_HOT = 2000
MAX_VOCABULARY = 50_000

_DAY = 86400 // TICK_SECONDS
_WEEK = 7 * _DAY
_YEAR = round(365.2425 * _DAY)


@dataclass(frozen=True)
class Fitted:
    feature: Feature
    values: Values
    """For every row, whatever its role."""


@dataclass(frozen=True)
class LeftOut:
    reason: str


def fit_feature(column: Column, kind: Kind | None, rows: Array) -> Fitted | LeftOut:
    """`rows` are those to fit on, and the first `parts` parts are not test files.

    A column whose `kind` was declared is never left out.
    """
    if kind is None and column.is_nested:
        return LeftOut("lists or binary data")
    content = {"numeric": "numbers", "datetime": "dates"}.get(kind, "text") if kind else infer_content(column)
    if content == "nothing":
        return LeftOut("empty")
    if content == "text":
        return _fit_text(column, kind, rows)
    values = column.numbers() if content == "numbers" else column.seconds()
    is_known = np.isfinite(values)
    known = rows if is_known.all() else rows[is_known.take(rows)]
    if kind is None:
        if not len(known):
            return LeftOut("empty")
        if len(known) == len(rows) and all(_is_constant(values.take(some)) for some in (rows[:100], rows)):
            return LeftOut("constant")
        before_test = values[: column.rows_before_test]
        if content == "numbers" and _counts_rows(before_test, column.parts[0].thinning):
            return LeftOut("a row number")
    feature = Feature(
        column=column.name,
        kind="numeric" if content == "numbers" else "datetime",
        periods=() if content == "numbers" else _periods(values.take(known)),
        flags_missing=len(known) < len(rows),
        date_order=column.date_order,
    )
    return Fitted(feature, values)


def _fit_text(column: Column, kind: Kind | None, rows: Array) -> Fitted | LeftOut:
    values = column.texts()
    aliases = column.respellings
    counts = values[rows].counts()
    seen = values.texts.filter(counts > 0)
    if is_flag := len(seen) < 50 and is_boolean(seen.to_list()):
        plain = {
            text: BOOLEANS[TRUTH[text.lower()]] if text.lower() in TRUTH else "" for text in values.texts
        }
        aliases = BOOLEAN_ALIASES | plain | {written: plain[text] for written, text in aliases.items()}
        values = values.respelled(pl.Series(list(plain.values())))
        counts = values[rows].counts()
    is_known = (values.texts != "").to_numpy()
    least = 1 if len(rows) < 50 else 2 if len(rows) < 200 else 5
    if kind is None and (
        reason := _why_useless(values.texts.filter(is_known), counts[is_known], least, len(rows))
    ):
        return LeftOut(reason)

    if len(seen) <= MAX_ONE_HOT and not is_flag:
        alike = seen.filter(seen.str.to_lowercase().is_duplicated()).sort(descending=True).to_list()
        if alike:
            pair = [text for text in alike if text.lower() == alike[0].lower()]
            column.notes.append(
                f"{quoted(column.name)} has categories that differ in letter case only, such as "
                f"{' and '.join(map(quoted, pair[:2]))}. They are kept apart."
            )

    if kind == "ordinal" or (kind is None and is_flag):
        kind = "ordinal"
        vocabulary = (
            BOOLEANS if is_flag else in_natural_order(values.texts.filter((counts > 0) & is_known).to_list())
        )
        limit = MAX_VOCABULARY
    else:
        commonest = np.argsort(-counts, kind="stable")[: min(int((counts >= least).sum()), MAX_VOCABULARY)]
        vocabulary = values.texts.gather(commonest).to_list()
        kind = kind or ("one_hot" if len(vocabulary) <= INFERRED_ONE_HOT else "embedding")
        limit = MAX_ONE_HOT if kind == "one_hot" else MAX_VOCABULARY
    if len(vocabulary) > limit:
        raise SettingError(
            ("data", "features", kind),
            f"{quoted(column.name)} has {len(vocabulary):,} categories, more than the limit of {limit:,}. "
            "List it under embedding.",
        )
    feature = Feature(
        column=column.name,
        kind=kind,
        vocabulary=tuple(vocabulary) or ("",),  # a lookup layer needs an entry
        aliases=_aliases(aliases, list(vocabulary), values),
        flags_missing=kind == "ordinal" and bool(counts[~is_known].any()),
    )
    return Fitted(feature, values)


def _why_useless(texts: pl.Series, counts: Array, least: int, rows: int) -> str | None:
    texts, counts = texts.filter(counts > 0), counts[counts > 0]
    known = int(counts.sum())
    if not known:
        return "empty"
    if len(texts) == 1 and known == rows:
        return "constant"
    if len(texts) > 5 and np.median(counts) < max(least, 2):
        is_written = ~is_no_value(texts, ()).to_numpy()
        words = texts.head(1000).str.count_matches(r"\p{L}{2,}").to_numpy()
        if len(texts) > counts[is_written].sum() / 10 and words.mean() >= 5:
            return "free text"
    if counts[counts >= max(least, 2)].sum() < known / 10 and known >= 5:
        return "an identifier"
    return None if counts.max() >= least else "nearly empty"


def _aliases(spellings: dict[str, str], vocabulary: list[str], values: Coded) -> dict[str, str]:
    entries = set(vocabulary)
    # A spreadsheet that opens a file of codes saves it without their leading zeros.
    stripped = {
        text.lstrip("0") or "0": text for text in vocabulary if text.startswith("0") and text.isdecimal()
    }
    distinct = set(values.texts.filter(values.texts.is_in(list(stripped)))) if stripped else set()
    spellings = {short: text for short, text in stripped.items() if short not in distinct} | spellings
    return {alias: text for alias, text in spellings.items() if text in entries and alias not in entries}


def _is_constant(values: Array) -> bool:
    return bool(values.min() == values.max())


def _counts_rows(values: Array, thinning: float) -> bool:
    """0, 1, 2, ... or 1, 2, 3, ..., but for the few rows that had no label, and those that a sample skips."""
    if len(values) < 20 or not 0 <= values[0] <= 1 + 20 * (thinning - 1):
        return False
    # Past 2^24, float32 cannot tell neighbours apart.
    rises = (np.diff(values) >= 1) | ((np.diff(values) == 0) & (values[1:] >= 2**24))
    return bool(values[-1] <= 1.2 * thinning * len(values) and rises.all() and not (values % 1).any())


def _periods(seconds: Array) -> tuple[int, ...]:
    """The cycles that the training rows go through. A place in a year seen only in part would mislead."""
    if not len(seconds):
        return ()
    span = (float(seconds.max()) - float(seconds.min())) / TICK_SECONDS
    ticks = np.floor(seconds[:: len(seconds) // 10_000 + 1] / TICK_SECONDS).astype(np.int64)
    least_spans = {_DAY: _DAY / 2, _WEEK: _WEEK, _YEAR: 0.8 * _YEAR}
    return tuple(period for period, least in least_spans.items() if span >= least and np.ptp(ticks % period))
