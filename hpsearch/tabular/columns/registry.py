"""Every kind of column, by its name under `data.features`. The first that fits a column gets it."""

from collections.abc import Hashable, Iterable

from hpsearch.tabular.columns.base import ColumnKind
from hpsearch.tabular.columns.categories import Embedding, OneHot, Ordinal
from hpsearch.tabular.columns.numeric import Datetime, Numeric
from hpsearch.tabular.columns.text import ShortText, Text

KINDS: dict[str, type[ColumnKind]] = {
    "numeric": Numeric,
    "datetime": Datetime,
    "ordinal": Ordinal,
    "one_hot": OneHot,
    "embedding": Embedding,
    "text": Text,
    "short_text": ShortText,
}


def sharing(features: Iterable[ColumnKind], method: str) -> list[list[ColumnKind]]:
    """The features in groups that have that static method in common, in the order of their kinds."""
    groups: dict[Hashable, list[ColumnKind]] = {getattr(kind, method): [] for kind in KINDS.values()}
    for feature in features:
        groups[getattr(feature, method)].append(feature)
    return [group for group in groups.values() if group]
