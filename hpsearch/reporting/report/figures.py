"""The charts, as Plotly's JSON. Its Python objects would take longer to build than the rest of the page."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from hpsearch.base.listener import TrialRecord
from hpsearch.base.objective import COSTS, as_cost, direction_of
from hpsearch.base.trial import Stage, with_none_as_text
from hpsearch.config.dimensions import Dimension, Range

Figure = dict[str, Any]

BLUE, _PALE_BLUE, ORANGE, GREY, _GRID = "#2563b0", "#9dbbe0", "#d9640f", "#b4bac4", "#e9ecf1"
_MOST_CURVES, _MOST_POINTS, _MOST_TICKS = 60, 2000, 5


def history(trials: Sequence[TrialRecord], objective: str, best: TrialRecord) -> Figure:
    steps: list[TrialRecord] = []
    for trial in trials:
        if trial.can_win and (not steps or _cost(trial, objective) < _cost(steps[-1], objective)):
            steps.append(trial)
    line = {
        "x": [*(trial.number for trial in steps), trials[-1].number],
        "y": [*(trial.value for trial in steps), steps[-1].value],
        "name": "best so far",
        "mode": "lines",
        "line": {"shape": "hv", "color": ORANGE, "width": 2},
        "hoverinfo": "skip",
    }
    figure = _scatter(
        trials, objective, best, {trial.number: trial.number for trial in trials}, titled_axis("trial")
    )
    return figure | {"data": [line, *figure["data"]]}


def slice_of(
    trials: Sequence[TrialRecord], objective: str, best: TrialRecord, name: str, dimension: Dimension
) -> Figure:
    drawn = {trial.number: trial.params[name] for trial in trials if name in trial.params}
    if isinstance(dimension, Range):
        axis = _log_axis(name, drawn.values()) if dimension.log else titled_axis(name)
        axis |= (
            {"dtick": 1}
            if dimension.is_integer and not dimension.log and dimension.max - dimension.min < 8
            else {}
        )
    else:
        drawn = {number: _wrapped(str(value)) for number, value in drawn.items()}
        axis = titled_axis(name) | {"type": "category", "categoryorder": "category ascending"}
    return _scatter(trials, objective, best, drawn, axis, legend=False)


def trade_off(
    trials: Sequence[TrialRecord], objective: str, best: TrialRecord, cost: str, front: Sequence[TrialRecord]
) -> Figure:
    costs = {trial.number: trial.metrics[cost] for trial in trials if cost in trial.metrics}
    title = "latency, ms for one row" if cost == "latency" else cost
    is_log = cost in COSTS and min(costs.values(), default=0) > 0
    axis = _log_axis(title, costs.values()) if is_log else titled_axis(title)
    on_front = [trial for trial in front if trial.number in costs]
    rings = {
        "x": [costs[trial.number] for trial in on_front],
        "y": [trial.value for trial in on_front],
        "name": "Pareto front",
        "mode": "markers",
        "marker": {"color": ORANGE, "size": 13, "symbol": "circle-open"},
        "hoverinfo": "skip",
    }
    figure = _scatter(trials, objective, best, costs, axis, shown=[trial.value or 0 for trial in on_front])
    return figure | {"data": [*figure["data"], rings]}


def lineage(stages: Sequence[Stage], best: TrialRecord, name: str, dimension: Dimension) -> Figure:
    """The value that a parameter had, epoch by epoch, while the winner's weights were trained."""
    trained: list[Stage | TrialRecord] = [*stages, best, best]
    values = [with_none_as_text(each.params).get(name) for each in trained]
    line = {
        "x": [0, *(stage.last_epoch for stage in stages), best.epochs],
        "y": [escape(value) if isinstance(value, str) else value for value in values],
        "text": [f"trial {each.number}" for each in trained],
        "name": escape(name),
        "mode": "lines+markers",
        "line": {"shape": "hv", "color": ORANGE, "width": 2},
    }
    axis = _log_axis(name, values) if getattr(dimension, "log", False) else titled_axis(name)
    return as_figure([line], titled_axis("epoch"), axis, legend=False)


def curves(
    trials: Sequence[TrialRecord],
    by_trial: Mapping[int, Mapping[int, float]],
    objective: str,
    best: TrialRecord,
) -> Figure:
    shown = [best, *trials[:: math.ceil(len(trials) / _MOST_CURVES)]]
    lines = []
    for name, color, width, own in (
        ("stopped by the pruner or a limit", GREY, 1, [trial for trial in shown if not trial.can_win]),
        ("completed", _PALE_BLUE, 1, [trial for trial in shown if trial.can_win and trial != best]),
        (f"trial {best.number}, the best", ORANGE, 2.5, [best]),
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
    return as_figure(lines, titled_axis("epoch"), _value_axis(trials, objective, also=early))


def _cost(trial: TrialRecord, objective: str) -> float:
    return as_cost(objective, trial.value or 0)


def _wrapped(choice: str) -> str:
    """A name like MeanAbsoluteError goes on several lines, or Plotly would tilt it and crush the chart."""
    words = re.split(r"(?<=[a-z]{3})(?=[A-Z][a-z])|(?<=_)", choice) if len(choice) > 12 else [choice]
    return "<br>".join(map(escape, words))


def _scatter(
    trials: Sequence[TrialRecord],
    objective: str,
    best: TrialRecord,
    places: Mapping[int, Any],
    x: dict[str, Any],
    *,
    legend: bool = True,
    shown: Sequence[float] = (),
) -> Figure:
    """Each trial's value against its place. The scale takes in the values that are to be `shown`."""
    y, low_is_good = _value_axis(trials, objective, also=shown), direction_of(objective) == "minimize"
    low, high = y.get("range", (-math.inf, math.inf))
    scored = [t for t in trials if t.number in places and t.value is not None and math.isfinite(t.value)]
    scored = scored[:: math.ceil(len(scored) / _MOST_POINTS) or 1]

    def points(name: str, own: list[TrialRecord], **marker: Any) -> Figure:
        return {
            "x": [places[trial.number] for trial in own],
            "y": [trial.value for trial in own],
            "text": [f"trial {trial.number}: {trial.value:.4g}" for trial in own],
            "name": name,
            "mode": "markers",
            "marker": marker,
            "hoverinfo": "text",
        }

    hidden = [trial for trial in scored if not low <= (trial.value or 0) <= high]
    arrows = points(
        "off the scale", hidden, color=GREY, size=9, symbol="triangle-up" if low_is_good else "triangle-down"
    )
    traces = [
        points("pruned", [trial for trial in scored if not trial.can_win], color=GREY, size=6),
        points("completed", [trial for trial in scored if trial.can_win], color=BLUE, size=7),
        points("best", [best] * (best.number in places), color=ORANGE, size=12, symbol="diamond"),
        arrows | {"y": [0.97 if low_is_good else 0.03] * len(hidden), "yaxis": "y2"},
    ]
    figure = as_figure([trace for trace in traces if trace["x"]], x, y, legend=legend)
    figure["layout"]["yaxis2"] = {"overlaying": "y", "range": [0, 1], "fixedrange": True, "visible": False}
    return figure


def _value_axis(trials: Sequence[TrialRecord], objective: str, also: Sequence[float] = ()) -> dict[str, Any]:
    """Zoomed in on the better trials, since one wild value would flatten all the others."""
    axis = titled_axis(objective)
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


def titled_axis(title: str) -> dict[str, Any]:
    return {
        "title": {"text": escape(title), "standoff": 8},
        "gridcolor": _GRID,
        "zeroline": False,
        "automargin": True,
    }


def _log_axis(title: str, values: Iterable[Any]) -> dict[str, Any]:
    """Plotly's own ticks on a log scale run into each other."""
    shown = [value for value in values if isinstance(value, int | float) and 0 < value < math.inf]
    ticks = _log_ticks(min(shown, default=1), max(shown, default=1))
    labels = [
        f"{tick:g}" if 1e-3 <= tick < 1e5 else np.format_float_scientific(tick, trim="-", exp_digits=1)
        for tick in ticks
    ]
    return titled_axis(title) | {"type": "log", "tickvals": ticks, "ticktext": labels}


def _log_ticks(low: float, high: float) -> list[float]:
    """A few round numbers, about evenly spaced."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in ((1, 2, 5), (1, 3), (1,)):
        every = (float(f"{digit}e{power}") for power in powers for digit in digits)
        if len(ticks := [tick for tick in every if low / 1.05 <= tick <= high * 1.05]) <= _MOST_TICKS:
            break
    if len(ticks) >= 3:
        return ticks[:: math.ceil(len(ticks) / _MOST_TICKS)]
    # Too short a range for those: its ends and its middle, with the digits that tell them apart.
    precision = max(2, 2 - math.floor(math.log10(high / low - 1 or 1)))
    return sorted({float(f"{tick:.{precision}g}") for tick in np.geomspace(low, high, 3)})


def as_figure(traces: list[Figure], x: dict[str, Any], y: dict[str, Any], *, legend: bool = True) -> Figure:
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
