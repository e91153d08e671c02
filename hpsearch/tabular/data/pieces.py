"""Whether a column of loosely typed names or titles is better read by the pieces of its words."""

import re
from collections import Counter

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.categories import INFERRED_ONE_HOT, LEAST_ROWS
from hpsearch.tabular.columns.values import Coded

_JUDGED_ROWS, _LEAST_RARE_ROWS, _LEAST_RARE_SHARE = 4000, 30, 0.03
_MOST_CLASSES, _PRIOR_ROWS = 8, 5
_LEAST_CORRELATION, _LEAST_STANDARD_ERRORS = 0.15, 4.5
_PIECE = re.compile(r"(?=([^\W\d]{3}))")
_CHARACTERS_READ = 100


def pieces_tell(values: Coded, labels: Array) -> bool:
    """Whether they predict the label in the rows whose whole value is too rare to be a category.

    Values with digits are left to be codes: the pieces of a serial number would give a sorted label away.
    """
    counts = values.counts()
    is_rare = ((counts < LEAST_ROWS) & values.texts.str.contains(r"^\D*\p{L}{3}\D*$").to_numpy())[
        values.codes
    ]
    if np.count_nonzero(counts) <= INFERRED_ONE_HOT or is_rare.mean() < _LEAST_RARE_SHARE:
        return False
    shuffled = np.random.default_rng(0).permutation(len(values))
    rows = np.concatenate([shuffled[is_rare[shuffled] == each][:_JUDGED_ROWS] for each in (True, False)])
    if (rare := np.count_nonzero(is_rare[rows])) < _LEAST_RARE_ROWS:
        return False
    codes = values.codes[rows]
    pieces = [set(_PIECE.findall(text[:_CHARACTERS_READ].lower())) for text in values.texts.gather(codes)]
    places = {piece: place for place, piece in enumerate(set().union(*pieces))}
    owners = np.repeat(np.arange(len(rows)), list(map(len, pieces)))
    found = np.array([places[piece] for own in pieces for piece in own], int)
    halves = codes[owners] % 2
    least = max(_LEAST_CORRELATION, _LEAST_STANDARD_ERRORS / np.sqrt(rare))
    for target in _targets(labels[rows]):
        predicted = np.zeros(len(rows))
        for half in (0, 1):  # By value, so that no row is predicted from its twin.
            seen, asked = halves == half, halves != half
            sums = np.bincount(found[seen], target[owners[seen]], len(places))
            means = sums / (np.bincount(found[seen], minlength=len(places)) + _PRIOR_ROWS)
            predicted += np.bincount(owners[asked], means[found[asked]], len(rows))
        guess, truth = (each[:rare] - each[:rare].mean() for each in (predicted, target))
        if guess @ truth > least * np.linalg.norm(guess) * np.linalg.norm(truth):
            return True
    return False


def _targets(labels: Array) -> list[Array]:
    """Centered: the ranks of each number, or an indicator for each of the commonest classes."""
    targets = []
    for each in labels.reshape(len(labels), -1).T:
        if each.dtype.kind == "f":
            targets.append(np.sort(each).searchsorted(each))
        else:
            targets += [each == label for label, _ in Counter(each.tolist()).most_common(_MOST_CLASSES)]
    return [each - each.mean() for each in targets]
