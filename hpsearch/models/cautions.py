"""What a model's owner should know beside its scores: why they may mislead, and what its files give away."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hpsearch.base.errors import listed, quoted
from hpsearch.base.objective import Array
from hpsearch.reporting.listing import number
from hpsearch.tabular.columns.base import ColumnKind
from hpsearch.tabular.columns.numeric import Datetime
from hpsearch.tabular.data.splitting import TEST, TRAIN, VALIDATION
from hpsearch.tabular.settings.data import DataSettings

if TYPE_CHECKING:
    from hpsearch.tabular.data.table import Table

_FAR_WORSE = 1.2
"""Times the validation error. For a score such as accuracy, the error is its distance from 1."""
_FEWEST_ROWS = 10


def vocabulary_sizes(features: Iterable[ColumnKind]) -> dict[str, int]:
    """The columns whose values, or pieces of them, an export holds, each with their number."""
    return {each.column: size for each in features if (size := sum(map(bool, each.vocabulary)))}


def later_test_rows(table: "Table", data: DataSettings) -> dict[str, Any] | None:
    """For info.json: a column by which every test row comes after every training row. Dates come first."""
    if data.split.time and isinstance(data.test, float):
        return {
            "column": data.split.time,
            "is_time": True,
            "validation_too": isinstance(data.validation, float),
        }
    for feature in sorted(table.features, key=lambda each: not isinstance(each, Datetime)):
        if not feature.is_text:
            values, is_time = np.asarray(table.columns[feature.column]), isinstance(feature, Datetime)
            train, validation, test = (values[table.roles == role] for role in (TRAIN, VALIDATION, TEST))
            if _comes_after(test, train, may_touch=is_time):
                too = not data.folds and _comes_after(validation, train, may_touch=is_time)
                return {"column": feature.column, "is_time": is_time, "validation_too": too}
    return None


def _comes_after(later: Array, earlier: Array, *, may_touch: bool) -> bool:
    """A day may be shared. A number may not, or every column of zeros and ones would be suspect."""
    later, earlier = later[np.isfinite(later)], earlier[np.isfinite(earlier)]
    if min(len(later), len(earlier)) < _FEWEST_ROWS:
        return False
    return bool(later.min() > earlier.max() or (may_touch and later.min() == earlier.max() < later.max()))


def later_rows_caution(later: Mapping[str, Any]) -> str:
    column = quoted(later["column"])
    if later["is_time"]:
        found = f"The test rows are all later than the training rows, by {column}."
    else:
        found = f"The test rows all have a higher {column} than any training row, as later rows would."
    if later["validation_too"]:
        return f"{found} So are the validation rows, and both scores are those of a forecast."
    return f"{found} The validation rows are not later, so they may flatter the model. See data.split.time."


def score_cautions(info: Mapping[str, Any]) -> list[str]:
    """Why the test score may differ from the one that chose the model."""
    cautions, objective = [], info["objective"]
    name, validation = objective["name"], objective["value"]
    if validation is not None and name in info.get("test_interval", ()):
        scores = [validation, info["test"][name], *info["test_interval"][name]]
        expected, found, *ends = (
            each if objective["direction"] == "minimize" else 1 - each for each in scores
        )
        if expected < min(ends) and found > _FAR_WORSE * expected >= 0:
            cautions.append(
                f"The test {name}, {number(scores[1])}, is far worse than the validation one, "
                f"{number(validation)}. The test rows may be of another kind, or the validation rows too "
                "like the training rows. Expect the test score, and see data.split."
            )
    return cautions + ([later_rows_caution(later)] if (later := info.get("later_test_rows")) else [])


def vocabulary_note(sizes: Mapping[str, int]) -> str:
    """For `check`."""
    if not sizes:
        return "An export holds no column's values, only the numbers that scale them."
    return f"An export holds the values of {listed(list(sizes), 30)}, as vocabularies that anyone can read."
