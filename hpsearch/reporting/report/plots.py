"""The report's charts of a search, as Plotly figures for a notebook."""

from typing import Any

from hpsearch.reporting.report import figures
from hpsearch.reporting.report.page import search_facts
from hpsearch.storage.view import StudyView


def plots(study: StudyView) -> dict[str, Any]:
    """There are none until a trial has completed."""
    from plotly.graph_objects import Figure

    facts = search_facts(study, study.spaces.current)
    if facts["best"] is None:
        return {}
    search = trials, objective, best = facts["trials"], facts["objective"], facts["best"]
    charts = {
        "history": figures.history(*search),
        "curves": figures.curves(trials, facts["curves"], objective, best),
        **{f"metrics.{cost}": figures.trade_off(*search, cost, facts["front"]) for cost in facts["costs"]},
        **{f"params.{name}": figures.slice_of(*search, name, of) for name, of in facts["dimensions"].items()},
    }
    return {name: Figure(chart) for name, chart in charts.items()}
