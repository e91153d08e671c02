"""What a built-in space takes from its table: a sample to screen on, and what a forecast needs."""

from typing import TYPE_CHECKING, Any

import numpy as np

from hpsearch.models.cautions import later_test_rows
from hpsearch.models.settings.model import ModelSettings
from hpsearch.tabular.columns.scaling import STEADY

if TYPE_CHECKING:
    from hpsearch.tabular.data.table import Table

_SAMPLED_PAST, _LEAST_SAMPLE, _SAMPLED_SHARE = 150_000, 100_000, 0.25
_FEWEST_TIMES = 20


def ranges_for(table: "Table", settings: ModelSettings) -> dict[str, Any]:
    rows = table.row_counts["train"]
    is_sampled = rows > _SAMPLED_PAST and settings.export.retrain_on == "all" and not table.stream
    ranges: dict[str, Any] = {
        "linear_path": True,
        "sample_rows": max(_LEAST_SAMPLE, int(_SAMPLED_SHARE * rows)) if is_sampled else 0,
    }
    if table.clocks:
        ranges["scaling"] = ["robust", STEADY] if table.has_trend else STEADY
    return ranges


def time_to_split_by(table: "Table", settings: ModelSettings) -> str | None:
    """A column of dates by which the test rows come later, if the file leaves the split open."""
    data = settings.data
    if data.model_fields_set & {"split", "folds"} or not isinstance(data.validation, float) or table.stream:
        return None
    if not ((later := later_test_rows(table, data)) and later["is_time"]):
        return None
    times = np.asarray(table.columns[later["column"]])
    is_usable = np.isfinite(times).all() and len(np.unique(times[table.fit_rows])) >= _FEWEST_TIMES
    return later["column"] if is_usable else None
