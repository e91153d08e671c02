"""Numbers with decimal commas, thousands marks, currency signs and percent signs."""

import polars as pl

from hpsearch.tabular.settings.data import DecimalMark

_CURRENCY = r"[$€£¥₹]|^(?:USD|EUR|GBP|CHF|R\$)|(?:USD|EUR|GBP|CHF)$"
_NUMBER_LIKE = r"^[^A-Za-z]*(?:USD|EUR|GBP|CHF|R|[eE]|[iI]nf|INF)?[^A-Za-z]*$"
_DATE_LIKE = r"[0-9][-/:][0-9]"
_EITHER = r"^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9.,eE]*$"


def parse_numbers(texts: pl.Series, decimal: DecimalMark) -> pl.Series:
    """Float64, with null for a text that is not a number."""
    if decimal == ".":
        plain = texts.cast(pl.Float64, strict=False)
    else:
        plain = texts.str.replace_many([".", ","], ["_", "."]).cast(pl.Float64, strict=False)
    if plain.null_count() == texts.null_count():
        return plain
    others = (plain.is_null() & texts.is_not_null()).arg_true()
    rest = texts.gather(others).str.strip_chars()
    if decimal == "." and not (stripped := rest.cast(pl.Float64, strict=False)).has_nulls():
        return plain.scatter(others, stripped)
    if not (rest.str.contains(_NUMBER_LIKE) & ~rest.str.contains(_DATE_LIKE)).any():
        return plain
    return plain.scatter(others, _parse_formatted(rest, decimal))


def parse_whole_numbers(texts: pl.Series) -> pl.Series | None:
    """The common case, in which no mark needs to be understood. None unless every text is plain digits."""
    for some in (texts.head(100), texts):
        whole = some.cast(pl.Int64, strict=False)
        if whole.null_count() > some.null_count():
            return None
    return whole


def evident_mark(texts: pl.Series) -> DecimalMark | None:
    """The decimal mark under which more of these texts are numbers."""
    marked = texts.filter(texts.str.contains_any([".", ","]))
    if marked.is_empty():
        return None
    lead = parse_numbers(marked, ",").null_count() - parse_numbers(marked, ".").null_count()
    return None if not lead else "." if lead > 0 else ","


def reads_both_ways(texts: pl.Series) -> pl.Series:
    """True for the likes of 1.234 and 1,234."""
    return texts.str.contains(_EITHER).fill_null(False)


def _parse_formatted(texts: pl.Series, decimal: DecimalMark) -> pl.Series:
    group = f"[{',' if decimal == '.' else '.'} '\u2019]"
    whole = (
        rf"[0-9]*|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}"
    )
    pattern = (
        rf"^(?<sign>[-+(]?) ?(?<whole>{whole})(?:[{decimal}](?<fraction>[0-9]*))?(?<power>[eE][-+]?[0-9]+)?"
        r" ?(?<percent>%?)(?<end>[-)]?)$"
    )
    plain = (
        texts.str.normalize("NFKC")
        .str.replace(r'^="(.*)"$', "${1}")
        .str.replace_all("[\u2212\u2013]", "-")
        .str.replace(_CURRENCY, "")
        .str.strip_chars()
    )
    sign, end, fraction = pl.col("sign"), pl.col("end"), pl.col("fraction").fill_null("")
    digits = pl.col("whole").str.replace_all("[^0-9]", "")
    size = pl.concat_str(digits, pl.lit("."), fraction, pl.col("power").fill_null("")).cast(
        pl.Float64, strict=False
    )
    size = pl.when(pl.col("percent") == "%").then(size / 100).otherwise(size)
    signs = sign + end
    value = pl.when(signs.is_in(["", "+"])).then(size).when(signs.is_in(["-", "()"])).then(-size)
    numbers = plain.str.extract_groups(pattern).struct.unnest().select(value).to_series().alias("")
    return numbers.scatter(plain.str.contains(r"^[-+]?(?:[iI]nf|INF)$").arg_true(), float("inf"))
