"""Where a model errs and which columns it leans on: the numbers behind the report. No TensorFlow."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hpsearch.base.objective import Array, as_cost
from hpsearch.models.export.plan import ExportPlan
from hpsearch.tabular.data.examples import Examples
from hpsearch.tabular.metrics import score

Predictor = Callable[[Mapping[str, Array]], Array]
"""From inputs by column to what the metrics take."""

FORMAT_VERSION = 1
_FIRST_ROWS, _MOST_ROWS, _BATCH_ROWS = 64, 2048, 2048
_USUAL_SECONDS, _MOST_SECONDS = 1.0, 3.0


def diagnose(plan: ExportPlan, predict: Predictor | None, test_predictions: Array | None) -> dict[str, Any]:
    """Without test rows, the errors are the trials' own: the export may be trained on validation rows."""
    label = plan.dataset.encoding.label
    errors = None
    if plan.test is not None and plan.test.labels is not None and test_predictions is not None:
        errors = {"on": "test", **label.describe_errors(plan.test.labels, test_predictions)}
    elif held_out := plan.held_out:
        errors = {"on": "validation", **label.describe_errors(held_out.labels, held_out.predictions)}
    on, examples = (plan.unseen.on, plan.unseen.rows) if plan.unseen else ("test", plan.test)
    reliance = permutation_importance(predict, examples, plan.metrics[0]) if predict and examples else None
    return {
        "format_version": FORMAT_VERSION,
        "errors": errors,
        "columns": reliance and {"on": on, **reliance},
    }


def ranked_columns(diagnostics: Mapping[str, Any]) -> dict[str, Any]:
    """For info.json."""
    if not (found := diagnostics["columns"]):
        return {}
    ranked = dict(sorted(found["harm"].items(), key=lambda each: -each[1]))
    return {"importance": {key: found[key] for key in ("on", "rows", "metric")} | {"columns": ranked}}


def permutation_importance(predict: Predictor, examples: Examples, metric: str) -> dict[str, Any] | None:
    """How much worse the metric gets when a column's values come from other rows.

    The first rows tell how many more there is time for. None if there was no time even for the first few.
    """
    assert examples.labels is not None
    random, started = np.random.default_rng(0), time.monotonic()
    order, donors = random.permutation(len(examples))[:_MOST_ROWS], random.permutation(len(examples))
    blocks, done, affordable = [], 0, float(_FIRST_ROWS)
    while done < len(order) and affordable >= 2 * done:
        part = slice(done, int(min(len(order), affordable)))
        block = _shuffled(predict, examples.inputs, order[part], donors[part], started + _MOST_SECONDS)
        if block is None:
            break
        blocks.append(block)
        done = part.stop
        affordable = done * _USUAL_SECONDS / max(time.monotonic() - started, 1e-9)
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
    predict: Predictor, inputs: Mapping[str, Array], rows: Array, donors: Array, deadline: float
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
