"""Chooses the probability from which the positive one of two classes is predicted."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.metrics import Cuts, ratio

Threshold = float | str | dict[Literal["precision", "recall"], float]
"""As it is, a metric to maximise, or the least precision or recall to reach."""

MAXIMISED: dict[str, Callable[[Array, Array, Array, Array], Array]] = {
    "f1": lambda tp, fp, fn, tn: ratio(2 * tp, 2 * tp + fp + fn),
    "accuracy": lambda tp, fp, fn, tn: (tp + tn) / (tp + fp + fn + tn),
    "balanced_accuracy": lambda tp, fp, fn, tn: (ratio(tp, tp + fn) + ratio(tn, tn + fp)) / 2,
    "mcc": lambda tp, fp, fn, tn: ratio(
        tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    ),
}
"""Metrics at every cut at once, from the true and false positives and negatives."""

_ROUNDING = 1e-9


def choose_threshold(
    goal: Threshold, is_positive: Array, probabilities: Array, weights: Array | None
) -> tuple[float, str | None]:
    """Halfway between the rows on either side of the best cut. Also says so if no cut reaches the goal."""
    if isinstance(goal, float):
        return goal, None
    cuts, problem = Cuts.of(is_positive, probabilities, weights), None
    _, found, false = cuts
    if isinstance(goal, str):
        best = MAXIMISED[goal](found, false, found[-1] - found, false[-1] - false).argmax()
    elif "recall" in goal:
        best = (cuts.recall >= goal["recall"] - _ROUNDING).argmax()
    else:
        if (reached := min(goal["precision"], cuts.precision.max())) < goal["precision"]:
            problem = (
                f"no threshold reaches a precision of {goal['precision']:g} on the held-out rows. "
                f"The one exported has the highest, {reached:.3g}."
            )
        best = np.where(cuts.precision >= reached - _ROUNDING, found, -1).argmax()
    above, below = np.append(cuts.scores, 0).astype(np.float32)[best : best + 2]
    # Between neighbouring float32 values there is no halfway.
    return float(middle if (middle := (above + below) / 2) > below else above), problem
