"""How a table and an exported Keras model are shown: by `check`, the summary, the report and MLflow."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpsearch.base.errors import InputError, printable
from hpsearch.base.objective import KNOWN_METRICS, LOSS
from hpsearch.models import cautions
from hpsearch.models.export.folder import DIAGNOSTICS_FILE, read_folder
from hpsearch.models.settings.model import ModelSettings
from hpsearch.reporting.listing import number, pairs
from hpsearch.trials.base import Description, Presentation

if TYPE_CHECKING:
    from hpsearch.tabular.data.summary import ColumnSummary
    from hpsearch.tabular.data.table import Table


class ModelPresentation(Presentation):
    templates = (Path(__file__).parent / "templates",)

    def summary_rows(self, info: Mapping[str, Any], folder: str) -> list[tuple[str, str]]:
        rows = []
        if ensemble := info.get("ensemble"):
            members = ", ".join(f"{each['trial']} ({each['share']:.0%})" for each in ensemble["members"])
            rows.append(("Exported", f"an average of trials {members}"))
        for index, (name, value) in enumerate(info.get("test", {}).items()):
            context = ""
            if "test_interval" in info:  # A model that scores itself has none.
                low, high = map(number, info["test_interval"][name])
                context = f" (95%: {low} to {high}; a constant gets {number(info['test_constant'][name])}"
                linear = info.get("test_linear", {}).get(name)
                context += ")" if linear is None else f", a linear model {number(linear)})"
            rows.append(("" if index else "Test", f"{name} {number(value)}{context}"))
        rows += [("Caution", each) for each in cautions.score_cautions(info)]
        for name, found in info.get("by_label", {"": info}).items():
            rows += _decisions(found, name and f"{printable(name)}: ")
        rows.append(("Model", folder))
        if info.get("skipped_formats"):
            rows.append(("", "It has no LiteRT file, so it predicts in TensorFlow. info.json says why."))
        if info.get("holds_training_rows"):
            rows.append(
                ("", "It holds the training rows, in its kernel network. Share it only as you would those.")
            )
        return rows

    def report_facts(self, folder: Path, info: Mapping[str, Any]) -> dict[str, Any]:
        from hpsearch.models import figures
        from hpsearch.models.export.diagnosis import FORMAT_VERSION

        try:
            features = read_folder(folder)[2].features
        except InputError:
            return {}
        diagnostics, history = _read(folder / DIAGNOSTICS_FILE), _read(folder / "history.json")
        known = diagnostics if diagnostics.get("format_version") == FORMAT_VERSION else {}
        with suppress(ValueError):
            folder = folder.absolute().relative_to(Path.cwd())
        model = {
            "folder": folder.as_posix(),
            "info": info,
            "features": features,
            "cautions": cautions.score_cautions(info),
            "losses": history.get("loss"),
        }
        model |= {key: known.get(key) for key in ("errors", "columns")}
        return {"model": model, "model_figures": figures, "known_metrics": {*KNOWN_METRICS, LOSS}}

    def log_to_mlflow(
        self, client: Any, experiment: str, run: str, folder: Path, info: Mapping[str, Any]
    ) -> str:
        from hpsearch.models.export.mlflow_model import log_model

        return log_model(client, experiment, run, folder, info)


def described(table: "Table", settings: ModelSettings) -> Description:
    from hpsearch.tabular.data.summary import summarize

    columns, folds = summarize(table) if table.features else [], settings.data.folds
    later = cautions.later_test_rows(table, settings.data)
    facts = {
        "task": table.label.task,
        "label": table.label.column,
        "classes": table.label.classes,
        "objective": settings.objective,
        "rows": table.row_counts,
        "folds": folds,
        "columns": [asdict(column) for column in columns],
        "vocabularies": (vocabularies := cautions.vocabulary_sizes(table.features)),
        "notes": (notes := [*table.notes, *([cautions.later_rows_caution(later)] if later else [])]),
        "fingerprint": table.fingerprint,
    }
    rows = ", ".join(f"{count:,} {role}" for role, count in table.row_counts.items() if count)
    if folds:
        held_out = f", {count:,} test" if (count := table.row_counts["test"]) else ""
        rows = f"{sum(table.row_counts.values()) - count:,} in {folds} folds{held_out}"
    head = f"Task: {table.label.task}, ranked by {settings.objective}\nRows: {rows}"
    about_columns = (_columns_table(columns), cautions.vocabulary_note(vocabularies)) if columns else ()
    parts = head, *about_columns, "\n".join(notes)
    return Description(facts, "\n\n".join(filter(None, parts)))


def _columns_table(columns: "list[ColumnSummary]") -> str:
    from rich.cells import cell_len, set_cell_size

    lines = [("column", "kind", "missing", "examples")]
    for column in columns:
        detail = column.reason or column.categories
        missing = "<1%" if 0 < column.missing < 0.01 else f"{column.missing:.0%}"
        examples = " | ".join(printable(example, 24) for example in column.examples)
        kind = f"{column.kind} ({detail})" if detail else column.kind
        lines.append((printable(column.name), kind, missing.rjust(len("missing")), examples))
    widths = [max(cell_len(line[at]) for line in lines) for at in range(4)]
    return "\n".join("  ".join(map(set_cell_size, line, widths)).rstrip() for line in lines)


def _decisions(found: Mapping[str, Any], whose: str) -> list[tuple[str, str]]:
    rows = [("Test", f"{whose}{pairs(found['test'])}")] if whose and found.get("test") else []
    if threshold := found.get("threshold"):
        held_out = f" (held-out rows: {pairs(threshold['held_out'])})" if "held_out" in threshold else ""
        cut = f"{printable(threshold['class'])} from a probability of {number(threshold['value'])}"
        rows.append(("Threshold", f"{whose}{cut}{held_out}"))
    if intervals := found.get("intervals"):
        test = f" (test rows: {pairs(intervals['test'])})" if "test" in intervals else ""
        rows.append(("Intervals", f"{whose}{100 * intervals['level']:g}%{test}"))
    return rows


def _read(path: Path) -> Any:
    with suppress(OSError, ValueError):
        return json.loads(path.read_text("utf-8"))
    return {}
