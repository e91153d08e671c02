"""Where a model errs and which columns it leans on: the numbers behind the report. No TensorFlow."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hpsearch.data.examples import Examples
from hpsearch.export.plan import ExportPlan
from hpsearch.metrics import Array, as_cost, score

Predict = Callable[[Mapping[str, Array]], Array]
"""From inputs by column to what the metrics take."""

FORMAT_VERSION = 1
_PLOTTED_ROWS = 1500
_SHOWN_CLASSES = 30
_FIRST_ROWS, _MOST_ROWS, _BATCH_ROWS = 64, 2048, 2048
_USUAL_SECONDS, _MOST_SECONDS = 1.0, 3.0


def diagnose(plan: ExportPlan, predict: Predict, test_predictions: Array | None) -> dict[str, Any]:
    """Without test rows, the errors are the trials' own: the export may be trained on validation rows."""
    dataset, classes = plan.dataset, plan.dataset.encoding.label.classes
    errors = None
    if plan.test is not None and plan.test.labels is not None and test_predictions is not None:
        errors = {"on": "test", **describe_errors(plan.test.labels, test_predictions, classes)}
    elif plan.validation_predictions is not None:
        labels = dataset.labels()[dataset.validation_rows()]
        errors = {"on": "validation", **describe_errors(labels, plan.validation_predictions, classes)}
    on, examples = ("test", plan.test) if plan.test is not None else ("training", plan.training_rows)
    reliance = permutation_importance(predict, examples, plan.metrics[0]) if examples else None
    return {
        "format_version": FORMAT_VERSION,
        "errors": errors,
        "columns": reliance and {"on": on, **reliance},
    }


def describe_errors(labels: Array, predictions: Array, classes: tuple[str, ...]) -> dict[str, Any]:
    """Every row counts once, whatever its weight."""
    if classes:
        return {"rows": len(labels), **_confusion(labels, predictions.argmax(axis=1), classes)}
    residuals = predictions.astype(np.float64) - labels
    sizes = np.sort(np.abs(residuals))
    shown = np.random.default_rng(0).permutation(len(labels))[:_PLOTTED_ROWS]
    low, high = np.quantile(residuals, [0.005, 0.995])
    counts, edges = np.histogram(residuals, 50, (low, high))
    return {
        "rows": len(labels),
        "mean": float(residuals.mean()),
        "within": {f"{share:.0%}": float(np.quantile(sizes, share)) for share in (0.5, 0.9, 0.99)},
        "histogram": {"edges": edges.tolist(), "counts": counts.tolist()},
        "actual": _short(labels[shown]),
        "predicted": _short(predictions[shown]),
    }


def _short(values: Array) -> list[float]:
    return [float(f"{value:.6g}") for value in values]


def _confusion(labels: Array, predicted: Array, classes: tuple[str, ...]) -> dict[str, Any]:
    """Rows are the true classes. The rarest of very many, and any that the model lacks, count as `other`."""
    frequency = np.bincount(labels[labels >= 0], minlength=len(classes))
    shown = np.sort(np.argsort(-frequency, kind="stable")[:_SHOWN_CLASSES])
    places = np.full(len(classes) + 1, len(shown))  # the last entry is for the label -1
    places[shown] = np.arange(len(shown))
    counts = np.zeros((len(shown) + 1, len(shown) + 1), int)
    np.add.at(counts, (places[labels], places[predicted]), 1)
    size = len(shown) + bool(counts[-1].any() or counts[:, -1].any())
    return {
        "wrong": int(np.count_nonzero(labels != predicted)),
        "classes": [classes[index] for index in shown],
        "confusion": counts[:size, :size].tolist(),
    }


def permutation_importance(predict: Predict, examples: Examples, metric: str) -> dict[str, Any] | None:
    """How much worse the metric gets when a column's values come from other rows.

    The number of rows doubles while there is time. None if there was no time even for the first few.
    """
    assert examples.labels is not None
    random, started = np.random.default_rng(0), time.monotonic()
    order, donors = random.permutation(len(examples))[:_MOST_ROWS], random.permutation(len(examples))
    blocks, done = [], 0
    while done < len(order) and time.monotonic() - started < _USUAL_SECONDS / 2:
        part = slice(done, min(len(order), max(_FIRST_ROWS, 2 * done)))
        block = _shuffled(predict, examples.inputs, order[part], donors[part], started + _MOST_SECONDS)
        if block is None:
            break
        blocks.append(block)
        done = part.stop
    if not blocks:
        return None
    labels = examples.labels[order[:done]]
    weights = None if examples.weights is None else examples.weights[order[:done]]
    weights = weights if weights is not None and weights.any() else None
    intact, *shuffled = (score([metric], labels, each, weights)[metric] for each in np.concatenate(blocks, 1))
    harm = {
        column: as_cost(metric, value - intact)
        for column, value in zip(examples.inputs, shuffled, strict=True)
    }
    return {"rows": done, "metric": metric, "intact": intact, "harm": harm}


def _shuffled(
    predict: Predict, inputs: Mapping[str, Array], rows: Array, donors: Array, deadline: float
) -> Array | None:
    """[1 + columns, rows, ...]: the predictions with no column replaced, then with each in turn."""
    variants, parts = [None, *inputs], []
    step = max(1, _BATCH_ROWS // len(rows))
    for start in range(0, len(variants), step):
        if start and time.monotonic() > deadline:
            return None
        batch = variants[start : start + step]
        stacked = {
            column: values[np.concatenate([donors if column == replaced else rows for replaced in batch])]
            for column, values in inputs.items()
        }
        predictions = predict(stacked)
        parts.append(predictions.reshape(-1, len(rows), *predictions.shape[1:]))
    return np.concatenate(parts)
