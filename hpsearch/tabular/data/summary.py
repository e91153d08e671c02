"""What `check` and `init` show of each column."""

from dataclasses import dataclass

from hpsearch.tabular.columns.base import ColumnKind
from hpsearch.tabular.columns.spellings import as_text, is_no_value
from hpsearch.tabular.columns.values import Values, examples_of, is_missing
from hpsearch.tabular.data.table import Table

_EXAMPLES = 3


@dataclass(frozen=True)
class ColumnSummary:
    name: str
    kind: str
    """A feature's kind, `label`, or `left out`."""
    missing: float
    examples: list[str]
    categories: int | None = None
    reason: str | None = None


def summarize(table: Table) -> list[ColumnSummary]:
    """The label, the features and then the other columns, as they are in the training rows."""
    by_label = table.labels[table.fit_rows].reshape(len(table.fit_rows), -1).T
    summaries = [
        ColumnSummary(label.column, "label", 0, examples_of(label.shown(own)), len(label.classes) or None)
        for label, own in zip(table.label.parts, by_label, strict=True)
    ]
    features = {feature.column: feature for feature in table.features}
    summaries += [
        _of_feature(features[name], values[table.fit_rows]) for name, values in table.columns.items()
    ]
    for name, unused in table.left_out.items():
        known = as_text(unused.sample)
        known = known.filter(~is_no_value(known, ())).str.strip_chars()
        missing = 1 - len(known) / len(unused.sample) if len(unused.sample) else 0
        examples = known.unique(maintain_order=True).head(_EXAMPLES).to_list()
        summaries.append(ColumnSummary(name, "left out", missing, examples, reason=unused.reason))
    return summaries


def _of_feature(feature: ColumnKind, values: Values) -> ColumnSummary:
    examples = feature.examples(values)
    categories = sum(map(bool, feature.categories)) if feature.categories else None
    return ColumnSummary(feature.column, feature.kind, float(is_missing(values).mean()), examples, categories)
