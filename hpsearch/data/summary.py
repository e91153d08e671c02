"""What `check` and `init` show of each column."""

from dataclasses import dataclass

import numpy as np

from hpsearch.columns.spellings import as_text, is_no_value
from hpsearch.columns.values import Coded, Values, is_missing
from hpsearch.data.encoding import Feature
from hpsearch.data.table import Table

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
    label, labels = table.label, table.label.shown(table.labels[table.fit_rows])
    summaries = [ColumnSummary(label.column, "label", 0, _examples(labels), len(label.classes) or None)]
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


def _of_feature(feature: Feature, values: Values) -> ColumnSummary:
    examples = _examples(values)
    if feature.kind == "datetime":
        # Features hold times to about two minutes, so seconds would mislead.
        times = (np.datetime64(round(float(np.float32(text)) / 60), "m") for text in examples)
        examples = [str(time).replace("T", " ").removesuffix(" 00:00") for time in times]
    categories = sum(map(bool, feature.vocabulary)) if feature.is_text else None
    return ColumnSummary(feature.column, feature.kind, float(is_missing(values).mean()), examples, categories)


def _examples(values: Values) -> list[str]:
    """The commonest categories, or the least, middle and greatest of the numbers."""
    if isinstance(values, Coded):
        counts = values.counts() * (values.texts != "").to_numpy()
        return [values.texts[int(at)] for at in np.argsort(-counts, kind="stable")[:_EXAMPLES] if counts[at]]
    known = np.sort(values[np.isfinite(values)])
    picked = known[[0, len(known) // 2, -1]] if len(known) else known
    return list(dict.fromkeys(f"{float(str(value)):.12g}" for value in picked))
