"""The report's charts of an exported model."""

import itertools
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from hpsearch.reporting.report.figures import BLUE, GREY, ORANGE, Figure, as_figure, titled_axis

_CLASS_COLORS = (BLUE, ORANGE, "#2f855a", "#805ad5", "#b83280", "#4b5563")


def retraining(losses: Sequence[float]) -> Figure:
    line = {"x": list(range(1, len(losses) + 1)), "y": losses, "line": {"color": BLUE}, "name": "loss"}
    return as_figure([line], titled_axis("epoch"), titled_axis("training loss"), legend=False)


def predicted_against_actual(errors: Mapping[str, Any], label: str) -> Figure:
    diagonal = _diagonal([min(errors["actual"]), max(errors["actual"])])
    points = {
        "x": errors["actual"],
        "y": errors["predicted"],
        "mode": "markers",
        "marker": {"color": BLUE, "size": 5, "opacity": 0.4},
        "hovertemplate": "actual %{x:.4g}, predicted %{y:.4g}<extra></extra>",
    }
    return as_figure(
        [diagonal, points], titled_axis(f"actual {label}"), titled_axis("predicted"), legend=False
    )


def residuals(errors: Mapping[str, Any]) -> Figure:
    bars = {
        "type": "bar",
        "x": [(low + high) / 2 for low, high in itertools.pairwise(errors["histogram"]["edges"])],
        "y": errors["histogram"]["counts"],
        "marker": {"color": BLUE},
        "hovertemplate": "%{y} rows near %{x:.3g}<extra></extra>",
    }
    return as_figure(
        [bars], titled_axis("predicted \N{MINUS SIGN} actual"), titled_axis("rows"), legend=False
    )


def precision_against_recall(curves: Sequence[Mapping[str, Any]]) -> Figure:
    """A dot marks where the model's own choices lie."""
    traces = []
    for curve, color in zip(curves, _CLASS_COLORS, strict=False):
        name, chosen = escape(curve["class"]), curve["chosen"]
        shared = {"name": name, "legendgroup": name, "hovertemplate": "recall %{x:.3f}, precision %{y:.3f}"}
        line = {"x": curve["recall"], "y": curve["precision"], "mode": "lines", "line": {"color": color}}
        dot = {"x": [chosen["recall"]], "y": [chosen["precision"]], "marker": {"color": color, "size": 10}}
        traces += [shared | line, shared | dot | {"mode": "markers", "showlegend": False}]
    whole = {"range": [0, 1.03]}
    return as_figure(traces, titled_axis("recall") | whole, titled_axis("precision") | whole)


def reliability(bins: Mapping[str, Any]) -> Figure:
    points = {
        "x": bins["predicted"],
        "y": bins["observed"],
        "customdata": bins["rows"],
        "mode": "lines+markers",
        "line": {"color": BLUE},
        "hovertemplate": "%{customdata} rows: predicted %{x:.3f}, observed %{y:.3f}<extra></extra>",
    }
    traces = [_diagonal([0, 1]), points]
    return as_figure(
        traces, titled_axis("predicted probability"), titled_axis("observed share"), legend=False
    )


def _diagonal(ends: list[float]) -> dict[str, Any]:
    return {"x": ends, "y": ends, "mode": "lines", "line": {"color": GREY, "width": 1}, "hoverinfo": "skip"}
