"""Dates and times in their common spellings, as seconds since 1970 in UTC."""

import re
from dataclasses import dataclass
from functools import cache
from typing import cast

import polars as pl

from hpsearch.tabular.columns.values import DateOrder

DATE_LIKE = r"[0-9][-/.:年T][0-9]|^[0-9]{8}|(?i-u:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*[0-9]{2}"
"""A quick test that every date passes, and little else."""

_ISO = {
    r"\d{4}-\d\d-\d\d": "%Y-%m-%d",
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d": "%Y-%m-%d %H:%M:%S",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d": "%Y-%m-%dT%H:%M:%S",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ": "%Y-%m-%dT%H:%M:%SZ",
}
_SERIAL_OF_1970 = 25569
_YEAR_1000 = -30610224000
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, 9)
}
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +"
_TIME = (
    r"(?:^|,? +(?:at +)?|[t_])(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2})(?:[.,][0-9]+)?)?"
    r"(?: ?(?<half>[ap])\.?m\.?)?(?: ?(?:z|utc|gmt))?"
    r"(?: ?(?<side>[-+])(?<zone_hour>[0-9]{2}):?(?<zone_minute>[0-9]{2})?)?"
)
_DATE = r"^(?<a>[0-9]{1,4}|[a-z]+)[-/., ]+(?<b>[0-9]{1,4}|[a-z]+)(?:[-/., ]+(?<c>[0-9]{1,4}))?\.?$"
_REWRITES = (
    (_WEEKDAY, ""),
    (r"([0-9])(?:st|nd|rd|th)\b(?: of)?", "${1}"),
    (r"^([0-9]{4})年([0-9]+)月([0-9]+)日", "${1}-${2}-${3}"),
    (r"^((?:19|20)[0-9]{2})([0-9]{2})([0-9]{2})($|[t ])", "${1}-${2}-${3}${4}"),
    (r"t([0-9]{2})([0-9]{2})([0-9]{2})", "t${1}:${2}:${3}"),
    (r"^([0-9]{1,2})([a-z]{3})([0-9]{4}):?", "${1} ${2} ${3} "),
    (r"^[0-9]\.[0-9]+\.[0-9]{2}$|^[0-9]+\.[0-9]\.[0-9]{2}$|^[0-9]+[.,][0-9]+$", "?"),  # versions, decimals
)


@dataclass(frozen=True)
class Dates:
    """A column's seconds under each order of day, month and year. Null where a text is not a date."""

    readings: dict[DateOrder, pl.Series]

    @classmethod
    def parse(cls, texts: pl.Series) -> "Dates":
        iso = parse_iso(texts)
        if iso.null_count() == texts.null_count():
            return cls({"dmy": iso, "mdy": iso, "ymd": iso})
        rest = texts.filter(iso.is_null()).drop_nulls().unique()
        fields = _fields(rest)

        def read(order: DateOrder) -> pl.Series:
            seconds = fields.select(_seconds(order)).to_series()
            return iso.fill_null(texts.replace_strict(rest, seconds, default=None))

        day_first = read("dmy")
        if not fields["a"].str.contains("^[0-9][0-9]?$").any():
            return cls({"dmy": day_first, "mdy": day_first, "ymd": day_first})
        return cls({"dmy": day_first, "mdy": read("mdy"), "ymd": read("ymd")})

    @property
    def depends_on_order(self) -> pl.Series:
        dmy, mdy, ymd = self.readings.values()
        return dmy.ne_missing(mdy) | dmy.ne_missing(ymd)

    @property
    def is_ambiguous(self) -> pl.Series:
        return (self.readings["dmy"] != self.readings["mdy"]).fill_null(False)

    def evident_order(self) -> DateOrder | None:
        """The order under which more of the texts are dates. The year is first only if nothing else fits."""
        dmy, mdy, ymd = (seconds.null_count() for seconds in self.readings.values())
        if ymd < min(dmy, mdy):
            return "ymd"
        return None if dmy == mdy else "dmy" if dmy < mdy else "mdy"

    def best(self) -> pl.Series:
        return self.readings[self.evident_order() or "dmy"]


def seconds_from_numbers(numbers: pl.Series) -> pl.Series:
    """20240131, a spreadsheet's serial day, a year, or Unix time in any unit from seconds to nanoseconds."""
    number = pl.first().cast(pl.Float64)
    compact = number.cast(pl.Int64, strict=False).cast(pl.String)
    seconds = (
        pl.when(number.is_between(1e7, 3e7))
        .then(compact.str.to_date("%Y%m%d", strict=False).dt.epoch("s"))
        .when(number.is_between(10_000, 80_000))
        .then(((number - _SERIAL_OF_1970) * 86400).round())
        .when(number.is_between(1000, 2999) & (number % 1 == 0))
        .then((compact + "-01-01").str.to_date("%Y-%m-%d", strict=False).dt.epoch("s"))
    )
    for least, unit in ((1e17, 1e9), (1e14, 1e6), (1e11, 1e3), (1e8, 1)):
        seconds = seconds.when(number.abs().is_between(least, 1e20)).then(number / unit)
    return numbers.to_frame().select(seconds.cast(pl.Float64).floor()).to_series().alias("")


def parse_iso(texts: pl.Series) -> pl.Series:
    """The seconds of those in the ISO spelling that the first have. It is far quicker than `Dates.parse`."""
    first = texts.head(100).drop_nulls().to_list()
    for pattern, form in _ISO.items():
        if any(re.fullmatch(pattern, text) for text in first[:5]):
            seconds = (
                texts.str.to_datetime(form, strict=False, cache=False, time_unit="ms").to_physical() // 1000
            )
            if cast(int, seconds.min() or 0) < _YEAR_1000:  # %Y also takes the 01 of 01-02-03.
                seconds = seconds.scatter((seconds < _YEAR_1000).arg_true(), None)
            return seconds.cast(pl.Float64)
    return pl.repeat(None, len(texts), dtype=pl.Float64, eager=True).alias("")


def _fields(texts: pl.Series) -> pl.DataFrame:
    texts = texts.str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    for pattern, replacement in _REWRITES:
        texts = texts.str.replace(pattern, replacement)
    date = texts.str.replace(_TIME, " ").str.strip_chars()
    fields = [texts.str.extract_groups(_TIME).struct.unnest(), date.str.extract_groups(_DATE).struct.unnest()]
    return fields[0].hstack(fields[1]).with_columns(is_time=date == "")


@cache
def _seconds(order: DateOrder) -> pl.Expr:
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    a_name, b_name = (each.replace_strict(_MONTHS, default=None, return_dtype=pl.Int64) for each in (a, b))
    one = pl.lit("1")
    by_order = {"dmy": (c, b, a), "mdy": (c, a, b), "ymd": (a, b, c)}[order]
    date = (
        pl.when(c.is_null() & a_name.is_not_null() & (b.str.len_bytes() == 4))
        .then(_day(b, a_name, one))
        .when(a_name.is_not_null())
        .then(_day(c, a_name, b))
        .when((a.str.len_bytes() == 4) & (c.is_not_null() | (b.str.len_bytes() > 1)))
        .then(_day(a, b_name.fill_null(_whole(b)), c.fill_null(one)))
        .when(b_name.is_not_null())
        .then(_day(c, b_name, a))
        .when(c.is_null() & (b.str.len_bytes() == 4) & (a.str.len_bytes() == 2))
        .then(_day(b, a, one))
        .when(pl.col("is_time") & pl.col("hour").is_not_null())
        .then(0)
        .otherwise(_day(*by_order))
    )
    hour, minute, second, zone_hour, zone_minute = (
        _whole(pl.col(name)).fill_null(0) for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    half = pl.col("half")
    is_time = (hour <= pl.when(half.is_null()).then(24).otherwise(12)) & (minute < 60) & (second <= 60)
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p").cast(pl.Int64))
    zone = (zone_hour * 3600 + zone_minute * 60) * pl.when(pl.col("side") == "-").then(-1).otherwise(1)
    return pl.when(is_time).then(date + hour * 3600 + minute * 60 + second - zone).cast(pl.Float64)


def _day(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    number, digits = _whole(year), year.str.len_bytes()
    full = pl.when((digits == 4) & (number >= 1000)).then(number)
    full_year = full.when(digits == 2).then(number + pl.when(number < 69).then(2000).otherwise(1900))
    written = pl.concat_str(full_year, _whole(month), _whole(day), separator="-")
    return written.str.to_date("%Y-%m-%d", strict=False).dt.epoch("s")


def _whole(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Int64, strict=False)
