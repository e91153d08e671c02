"""The numbers behind the report's plots of probabilities. Every row counts once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.metrics import Cuts, ratio, scored_classes

_CURVES, _POINTS, _BINS = 6, 200, 10


def precision_against_recall(
    classes: Sequence[str], labels: Array, probabilities: Array, chosen: Array
) -> list[dict[str, Any]]:
    """For the positive class, or the rarest few, with the point at which the model's own choices lie."""
    counts = np.bincount(labels[labels >= 0], minlength=len(classes))
    present = [index for index in scored_classes(len(classes)) if counts[index]]
    curves = []
    for index in sorted(present, key=lambda index: counts[index])[:_CURVES]:
        cuts = Cuts.of(labels == index, probabilities[:, index], None)
        shown = np.unique(cuts.recall.searchsorted(np.linspace(0, 1, _POINTS + 1)[1:]))
        right, said = np.sum((chosen == index) & (labels == index)), np.sum(chosen == index)
        curves.append(
            {
                "class": classes[index],
                "share": float(counts[index] / len(labels)),
                "recall": cuts.recall[shown].round(4).tolist(),
                "precision": cuts.precision[shown].round(4).tolist(),
                "chosen": {"recall": float(right / counts[index]), "precision": float(ratio(right, said))},
            }
        )
    return curves


def reliability(labels: Array, probabilities: Array) -> dict[str, list[float]]:
    """How often a class is right against its probability: the positive one, or else the likeliest."""
    judged = np.ones(len(labels), int) if probabilities.shape[1] == 2 else probabilities.argmax(axis=1)
    claimed = probabilities[np.arange(len(labels)), judged].astype(np.float64)
    # By quantile, since nearly all of a rare class's probabilities are close to 0.
    edges = np.quantile(claimed, np.linspace(0, 1, _BINS + 1)[1:-1])
    bins = np.unique(edges.searchsorted(claimed), return_inverse=True)[1]
    rows = np.bincount(bins)
    return {
        "predicted": (np.bincount(bins, claimed) / rows).round(5).tolist(),
        "observed": (np.bincount(bins, labels == judged) / rows).round(5).tolist(),
        "rows": rows.tolist(),
    }
