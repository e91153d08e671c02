"""Gives each row its role, and deals rows into folds.

The test rows are drawn first, so they stay the same whatever share the validation rows take.
"""

import numpy as np

from hpsearch.base.errors import SettingError
from hpsearch.base.objective import Array
from hpsearch.tabular.data.dataset import ALWAYS_TRAINED

TRAIN, VALIDATION, TEST = range(3)

Shares = dict[int, float]
"""The fraction of the rows for each role that is held out."""


def split_at_random(strata: Array, shares: Shares, seed: int) -> Array:
    """Every stratum trains on at least one row, and if it has enough, has one in each other role."""
    roles = np.full(len(strata), TRAIN, np.int8)
    owed = dict.fromkeys(shares, 0.0)
    for rows in _shuffled_strata(strata, seed):
        start = 0
        for role, share in sorted(shares.items(), reverse=True):
            owed[role] += share * len(rows)
            # The last spare row goes to validation rather than to test.
            spare = len(rows) - start - 1 - (role == TEST and VALIDATION in shares)
            count = max(min(max(round(owed[role]), 1), spare), 0)
            owed[role] = max(min(owed[role] - count, 0.5), -0.5)
            roles[rows[start : start + count]] = role
            start += count
    return roles


def split_by_time(times: Array, shares: Shares) -> Array:
    """The latest rows are held out. Rows of one instant stay together."""
    _, instants, sizes = np.unique(times, return_inverse=True, return_counts=True)
    return np.asarray(_cut(sizes[::-1], shares, "time", "distinct times")[::-1][instants])


def split_by_group(groups: Array, shares: Shares, seed: int) -> Array:
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(sizes))
    # A group that would overfill the held-out rows by itself goes last, to training.
    order = order[np.argsort(sizes[order] > 2 * max(shares.values(), default=1) * len(groups), kind="stable")]
    roles = np.empty(len(sizes), np.int8)
    roles[order] = _cut(sizes[order], shares, "group", "groups")
    return np.asarray(roles[members])


def deal_folds(strata: Array, groups: Array | None, count: int, seed: int) -> Array:
    """A class with one row is never validated on, since no model could have learned it."""
    if groups is not None:
        _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        _need_for_folds(count, len(sizes), "groups")
        order = np.random.default_rng(seed).permutation(len(sizes))
        order = order[np.argsort(-sizes[order], kind="stable")]
        there_and_back = np.r_[np.arange(count), np.arange(count)[::-1]]
        dealt = np.empty(len(sizes), np.int8)
        dealt[order] = np.resize(there_and_back, len(sizes))
        return np.asarray(dealt[members])
    shared = [rows for rows in _shuffled_strata(strata, seed) if len(rows) > 1]
    _need_for_folds(count, sum(map(len, shared)), "rows")
    order = np.concatenate(shared)
    folds = np.full(len(strata), ALWAYS_TRAINED, np.int8)
    folds[order] = np.arange(len(order)) % count
    return folds


def _shuffled_strata(strata: Array, seed: int) -> list[Array]:
    order = np.random.default_rng(seed).permutation(len(strata))
    if not strata.any():
        return [order]
    order = order[np.argsort(strata.astype(np.int16)[order], kind="stable")]
    return np.split(order, np.cumsum(np.bincount(strata))[:-1])


def _cut(sizes: Array, shares: Shares, key: str, units: str) -> Array:
    """Roles for blocks of rows: test, validation and training in turn, each as near its share as can be."""
    if len(sizes) <= len(shares):
        raise SettingError(
            ("data", "split", key),
            f"this split needs at least {len(shares) + 1} {units}, and has {len(sizes)}.",
        )
    ends = np.cumsum(sizes)
    roles = np.full(len(sizes), TRAIN, np.int8)
    start = 0
    for done, (role, share) in enumerate(sorted(shares.items(), reverse=True)):
        wanted = (ends[start - 1] if start else 0) + share * ends[-1]
        stop = start + 1 + int(np.abs(ends[start : len(sizes) - len(shares) + done] - wanted).argmin())
        roles[start:stop] = role
        start = stop
    return roles


def _need_for_folds(count: int, found: int, units: str) -> None:
    if found < count:
        raise SettingError(
            ("data", "folds"), f"{count} folds need at least {count} {units}, and there are {found}."
        )
