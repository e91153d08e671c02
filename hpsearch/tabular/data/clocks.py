"""Finds the measures that only tell the date, by which a model could learn each past day by heart.

Every later row would then be predicted as the last day was, with that day's weather, strikes and luck.
"""

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.base import ColumnKind
from hpsearch.tabular.columns.values import Values

_FEWEST_ROWS, _MOST_ROWS = 20, 2000
_EDGE, _SHARE_PAST_EDGE = 0.1, 0.5
_FEWEST_CYCLES = 2
_STRETCHES, _LATEST_SHARE = 10, 0.005


def clocks_of(feature: ColumnKind, values: Values, trained: Array, validated: Array) -> list[int]:
    """Places among its measures: its value, if the validation rows have moved on from the training rows'.

    A date's place in a cycle joins it, unless training has seen that cycle come round again.
    """
    before, after = (
        _known(feature, values[rows[:: len(rows) // _MOST_ROWS + 1]]) for rows in (trained, validated)
    )
    if min(len(before), len(after)) < _FEWEST_ROWS:
        return []
    low, high = np.quantile(before, [_EDGE, 1 - _EDGE])
    if max(np.mean(after < low), np.mean(after > high)) < _SHARE_PAST_EDGE:
        return []
    unseen = [at for at, period in enumerate(feature.periods) if np.ptp(before) < _FEWEST_CYCLES * period]
    return [0, *(1 + 2 * at + wave for at in unseen for wave in (0, 1))]


def has_trend(targets: Array) -> bool:
    """Whether the latest rows foretell the next stretch better than all earlier rows do, by a backtest.

    `targets` is [rows, any], in order of time. The validation rows cannot judge this: they all follow the
    same last day, so they are a single draw.
    """
    size, latest = len(targets) // _STRETCHES, max(_FEWEST_ROWS, int(_LATEST_SHARE * len(targets)))
    errors = np.zeros(2)
    for start in range(size, size * _STRETCHES, size):
        past, coming = targets[:start], targets[start : start + size].mean(axis=0, dtype=float)
        errors += [
            np.square(each.mean(axis=0, dtype=float) - coming).sum() for each in (past[-latest:], past)
        ]
    return bool(errors[0] < errors[1])


def _known(feature: ColumnKind, values: Values) -> Array:
    measure = feature.measures(feature.floats(values))[0]
    return measure[np.isfinite(measure)].astype(float)
