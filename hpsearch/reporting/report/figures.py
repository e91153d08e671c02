"""The charts, as Plotly's JSON. Its Python objects would take longer to build than the rest of the page."""

import itertools
import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from hpsearch.listener import TrialRecord
from hpsearch.metrics import as_cost, direction_of
from hpsearch.spec.dimensions import Dimension, Range

Figure = dict[str, Any]

_BLUE, _PALE_BLUE, _ORANGE, _GREY, _GRID = "#2563b0", "#9dbbe0", "#d9640f", "#b4bac4", "#e9ecf1"
_MOST_CURVES, _MOST_POINTS = 60, 2000


def history(trials: Sequence[TrialRecord], objective: str, best: TrialRecord) -> Figure:
    steps: list[TrialRecord] = []
    for trial in trials:
        if _is_complete(trial) and (not steps or _cost(trial, objective) < _cost(steps[-1], objective)):
            steps.append(trial)
    line = {
        "x": [*(trial.number for trial in steps), trials[-1].number],
        "y": [*(trial.value for trial in steps), steps[-1].value],
        "name": "best so far",
        "mode": "lines",
        "line": {"shape": "hv", "color": _ORANGE, "width": 2},
        "hoverinfo": "skip",
    }
    points = _trial_points(trials, best, {trial.number: trial.number for trial in trials})
    return _figure([line, *points], _axis("trial"), _value_axis(trials, objective))


def slice_of(
    trials: Sequence[TrialRecord], objective: str, best: TrialRecord, name: str, dimension: Dimension
) -> Figure:
    drawn = {trial.number: trial.params[name] for trial in trials if name in trial.params}
    if isinstance(dimension, Range):
        axis = _axis(name, log=dimension.log)
        axis |= (
            {"dtick": 1}
            if dimension.is_integer and not dimension.log and dimension.max - dimension.min < 8
            else {}
        )
    else:
        drawn = {number: escape(str(value)) for number, value in drawn.items()}
        axis = _axis(name) | {"type": "category", "categoryorder": "category ascending"}
    return _figure(_trial_points(trials, best, drawn), axis, _value_axis(trials, objective), legend=False)


def trade_off(trials: Sequence[TrialRecord], objective: str, best: TrialRecord, cost: str) -> Figure:
    costs = {trial.number: trial.metrics[cost] for trial in trials if cost in trial.metrics}
    axis = _axis("latency, ms for one row" if cost == "latency" else cost, log=True)
    return _figure(_trial_points(trials, best, costs), axis, _value_axis(trials, objective))


def curves(
    trials: Sequence[TrialRecord],
    by_trial: Mapping[int, Mapping[int, float]],
    objective: str,
    best: TrialRecord,
) -> Figure:
    shown = [best, *trials[:: math.ceil(len(trials) / _MOST_CURVES)]]
    lines = []
    for name, color, width, own in (
        ("stopped by the pruner or a limit", _GREY, 1, [trial for trial in shown if not _is_complete(trial)]),
        ("completed", _PALE_BLUE, 1, [trial for trial in shown if _is_complete(trial) and trial != best]),
        (f"trial {best.number}, the best", _ORANGE, 2.5, [best]),
    ):
        for index, trial in enumerate(own):
            curve = {
                epoch: value
                for epoch, value in sorted(by_trial[trial.number].items())
                if math.isfinite(value)
            }
            lines.append(
                {
                    "x": list(curve),
                    "y": [float(f"{value:.6g}") for value in curve.values()],
                    "name": name,
                    "legendgroup": name,
                    "showlegend": index == 0,
                    "mode": "lines" if len(curve) > 1 else "markers",
                    "line": {"color": color, "width": width},
                    "hovertemplate": f"trial {trial.number}, epoch %{{x}}: %{{y:.4g}}<extra></extra>",
                }
            )
    early = [value for _, value in sorted(by_trial[best.number].items())[1:] if math.isfinite(value)]
    return _figure(lines, _axis("epoch"), _value_axis(trials, objective, also=early))


def retraining(losses: Sequence[float]) -> Figure:
    line = {"x": list(range(1, len(losses) + 1)), "y": losses, "line": {"color": _BLUE}, "name": "loss"}
    return _figure([line], _axis("epoch"), _axis("training loss"), legend=False)


def predicted_against_actual(errors: Mapping[str, Any], label: str) -> Figure:
    ends = [min(errors["actual"]), max(errors["actual"])]
    diagonal = {
        "x": ends,
        "y": ends,
        "mode": "lines",
        "line": {"color": _GREY, "width": 1},
        "hoverinfo": "skip",
    }
    points = {
        "x": errors["actual"],
        "y": errors["predicted"],
        "mode": "markers",
        "marker": {"color": _BLUE, "size": 5, "opacity": 0.4},
        "hovertemplate": "actual %{x:.4g}, predicted %{y:.4g}<extra></extra>",
    }
    return _figure([diagonal, points], _axis(f"actual {label}"), _axis("predicted"), legend=False)


def residuals(errors: Mapping[str, Any]) -> Figure:
    bars = {
        "type": "bar",
        "x": [(low + high) / 2 for low, high in itertools.pairwise(errors["histogram"]["edges"])],
        "y": errors["histogram"]["counts"],
        "marker": {"color": _BLUE},
        "hovertemplate": "%{y} rows near %{x:.3g}<extra></extra>",
    }
    return _figure([bars], _axis("predicted \N{MINUS SIGN} actual"), _axis("rows"), legend=False)


def _is_complete(trial: TrialRecord) -> bool:
    return bool(trial.outcome and trial.outcome.is_complete) and trial.value is not None


def _cost(trial: TrialRecord, objective: str) -> float:
    return as_cost(objective, trial.value or 0)


def _trial_points(
    trials: Sequence[TrialRecord], best: TrialRecord, places: Mapping[int, Any]
) -> list[Figure]:
    scored = [t for t in trials if t.number in places and t.value is not None and math.isfinite(t.value)]
    scored = scored[:: math.ceil(len(scored) / _MOST_POINTS) or 1]
    return [
        {
            "x": [places[trial.number] for trial in own],
            "y": [trial.value for trial in own],
            "text": [trial.number for trial in own],
            "name": name,
            "mode": "markers",
            "marker": marker,
            "hovertemplate": "trial %{text}: %{y:.4g}<extra></extra>",
        }
        for name, marker, own in (
            ("pruned", {"color": _GREY, "size": 6}, [t for t in scored if not _is_complete(t)]),
            ("completed", {"color": _BLUE, "size": 7}, [t for t in scored if _is_complete(t)]),
            ("best", {"color": _ORANGE, "size": 12, "symbol": "diamond"}, [best] * (best.number in places)),
        )
        if own
    ]


def _value_axis(trials: Sequence[TrialRecord], objective: str, also: Sequence[float] = ()) -> dict[str, Any]:
    """Zoomed in on the better trials, since one wild value would flatten all the others."""
    axis = _axis(f"validation {objective}")
    costs = np.array([_cost(trial, objective) for trial in trials if trial.value is not None])
    best, middle = np.quantile(costs[np.isfinite(costs)], [0, 0.6])
    reach = [
        best + 3 * (middle - best),
        *(min(as_cost(objective, v), best + 10 * (middle - best)) for v in also),
    ]
    if not best < max(reach) < costs.max():
        return axis
    margin = 0.06 * (max(reach) - best)
    low, high = best - margin, max(reach) + margin
    return axis | {"range": [low, high] if direction_of(objective) == "minimize" else [-high, -low]}


def _axis(title: str, *, log: bool = False) -> dict[str, Any]:
    axis = {
        "title": {"text": escape(title), "standoff": 8},
        "gridcolor": _GRID,
        "zeroline": False,
        "automargin": True,
    }
    return axis | (
        {"type": "log", "dtick": "D2", "minorloglabels": "complete", "tickformat": "~g"} if log else {}
    )


def _figure(traces: list[Figure], x: dict[str, Any], y: dict[str, Any], *, legend: bool = True) -> Figure:
    layout = {
        "xaxis": x,
        "yaxis": y,
        "margin": {"l": 50, "r": 10, "t": 10, "b": 40},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#4b5563"},
        "showlegend": legend,
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"},
        "hovermode": "closest",
        "bargap": 0.08,
    }
    return {"data": traces, "layout": layout}
