"""Puts the report together from the study and the exported model. It reads no data and trains nothing."""

import io
import math
import shlex
from collections import Counter
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from ruamel.yaml import YAML

from hpsearch.base.files import replacing_file
from hpsearch.base.objective import direction_of
from hpsearch.config.dimensions import Range
from hpsearch.config.search_space import SearchSpace
from hpsearch.reporting.listing import count_outcomes, number, ran_out_of_time
from hpsearch.reporting.report import bounds, figures, findings
from hpsearch.reporting.report.gain import current_gain
from hpsearch.storage.export_folder import export_of
from hpsearch.storage.front import pareto_front
from hpsearch.storage.view import StudyView
from hpsearch.trials.base import Presentation, presentation_of

REPORT_FILE = "report.html"


@cache
def compiled_templates(*folders: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*folders, Path(__file__).parent / "templates"]),
        autoescape=True,
        optimized=False,  # each template is rendered once, so compiling is most of the time
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "yaml": _yaml, "shell": shlex.quote, "python": repr}
    for name in environment.list_templates(["html", "css"]):
        environment.get_template(name)
    return environment


@cache
def plotly_script() -> bytes:
    """It is put in after rendering, which would copy its 5 MB several times."""
    from plotly.offline import get_plotlyjs

    return b"<script>%s</script>" % get_plotlyjs().encode()


def write_report(output: Path, name: str, study: StudyView | None, space: SearchSpace) -> Path:
    """Replaces `report.html` whole. With no study, it describes the model alone."""
    info = export_of(study.name if study else None, output)
    shown = presentation_of(info) if info else Presentation()
    page = (
        compiled_templates(*shown.templates)
        .get_template("report.html")
        .render(
            name=name,
            written=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
            figures=figures,
            rules=findings,
            ran_out_of_time=ran_out_of_time,
            direction_of=direction_of,
            search=study and search_facts(study, space),
            gain=study and current_gain(study, space.defaults(), info),
            **(shown.report_facts(output / "best", info) if info else {}),
        )
    )
    output.mkdir(parents=True, exist_ok=True)
    with replacing_file(output / REPORT_FILE) as draft:
        draft.write_bytes(page.encode().replace(b"<!-- plotly.js -->", plotly_script(), 1))
    return output / REPORT_FILE


def search_facts(study: StudyView, space: SearchSpace) -> dict[str, Any]:
    objective, trials = study.objective, findings.results(study)
    ranked, dimensions = (
        findings.completed(trials, objective),
        findings.drawn_dimensions(study, trials, space),
    )
    lineage = study.lineage(ranked[0].number) if ranked else ()
    checked = bounds.check_bounds(ranked, dimensions, space)
    curves = findings.curves(study)
    at_most = math.prod(each.size or math.inf for each in dimensions.values()) if dimensions else math.inf
    return {
        "objective": objective,
        "is_validated": study.is_validated,
        "trials": trials,
        "outcomes": count_outcomes(trials),
        "out_of_time": study.total is None or any(map(ran_out_of_time, trials[-1:])),
        "reasons": Counter(trial.reason for trial in trials if trial.reason).most_common(3),
        "ranked": ranked,
        "best": ranked[0] if ranked else None,
        "costs": study.objectives[1:],
        "front": pareto_front(trials, study.objectives) if len(study.objectives) > 1 else (),
        "lineage": lineage,
        "mutated": {name for stage in lineage for name, _ in stage.params.items() - ranked[0].params.items()},
        "curves": curves,
        "dimensions": dimensions,
        "progress": findings.assess_progress(trials, objective, at_most),
        "effects": findings.effects(trials, objective, dimensions, curves, space),
        "has_ranges": any(isinstance(dimension, Range) for dimension in dimensions.values()),
        "bounds": checked,
        "best_few": len(bounds.best_few(ranked)),
        "next_space": bounds.next_space(space, checked),
    }


def _number(value: object, digits: int = 4) -> str:
    return f"{value:,}" if type(value) is int else number(value, digits)


def _yaml(tree: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.representer.sort_base_mapping_type_on_output = None, False
    yaml.dump(tree, text)
    return text.getvalue().strip()
