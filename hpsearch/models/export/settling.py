"""Fits an export's calibration, threshold and intervals on the held-out predictions in its plan."""

from dataclasses import replace

import numpy as np

from hpsearch.models.export.plan import ExportPlan

_MOST_ROWS, _MOST_CELLS = 50_000, 5_000_000
"""For intervals. More would change them by less than their own error."""


def settled(plan: ExportPlan) -> ExportPlan:
    """The plan with the task as it is served, and with held-out predictions that are calibrated like it."""
    dataset, held_out = plan.dataset, plan.held_out
    encoding = dataset.encoding
    if not encoding.features:  # A loader's model is exported as it is.
        return plan
    fitted_on = held_out
    if held_out and plan.options.intervals:
        count = min(_MOST_ROWS, _MOST_CELLS // (encoding.number_count + encoding.index_count))
        some = held_out.take(np.sort(np.random.default_rng(0).permutation(len(held_out.rows))[:count]))
        matrices = dataset.numbers(plan.networks[0].config.scaling), dataset.categories()
        fitted_on = replace(
            some, features=np.hstack([each[some.rows] for each in matrices], dtype=np.float32)
        )
    label, facts = encoding.label.settled(plan.options, fitted_on)
    return replace(
        plan,
        dataset=replace(dataset, encoding=encoding.model_copy(update={"label": label})),
        held_out=held_out
        and replace(held_out, predictions=np.asarray(label.calibrated(held_out.predictions))),
        info={**plan.info, **facts},
    )
