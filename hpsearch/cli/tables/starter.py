"""The text of the space file that `init` writes."""

import os
import textwrap
from pathlib import Path
from typing import Any

from hpsearch.config.study import DEFAULT_TRIALS
from hpsearch.config.writing import SCHEMA_LINE, as_yaml, study_name
from hpsearch.models.settings.model import ModelSettings
from hpsearch.tabular.data.table import Table

PASSWORD_VARIABLE = "HPSEARCH_DATA_PASSWORD"

_LISTED_COLUMNS = 60


def starter_text(settings: ModelSettings, table: Table, folder: Path) -> str:
    """Paths in it are relative to `folder`."""
    given = settings.data.model_dump(mode="json", exclude_unset=True)
    for key in given.keys() & {"train", "validation", "test"}:
        given[key] = _source(given[key], folder)
    labels = [each.column for each in table.label.parts]
    data = {"train": given.pop("train")} | given | {"label": labels if labels[1:] else labels[0]}
    suggestions = {
        "task": f"{table.task}  # inferred from the label and the objective",
        "test": "0.1  # a fraction or a file that the search never sees, for an honest final score",
        "split": "{time: COLUMN}  # or {group: COLUMN}; without it, the validation rows are drawn at random",
        "drop": "[COLUMN]  # list what will not be known when you predict",
    }
    first = settings.data.train[0] if isinstance(settings.data.train, tuple) else ""
    name = study_name(Path(first).name)
    lines = [
        SCHEMA_LINE,
        "data:",
        *(f"  {key}: {as_yaml(value)}" for key, value in data.items()),
        *(f"  # {key}: {text}" for key, text in suggestions.items() if key not in data),
        *(f"  # {line}" for question in table.leaks for line in textwrap.wrap(question, 100)),
        *([] if "features" in data else _inferred_kinds(table)),
        "",
        f"objective: {table.label.parts[0].objective}  # the validation metric that ranks the trials",
        "",
        "# With no `space`, a built-in one is searched. To write your own, start from this:",
        "# space:",
        "#   hidden_units: {layers: {min: 1, max: 3}, units: {min: 16, max: 256, log: true}}",
        "#   learning_rate: {min: 1e-4, max: 3e-2, log: true}",
        "",
        "study:",
        f"  name: {as_yaml(name)}  # the results go to runs/{name}",
        f"  # The search ends at the first of these limits. With neither, it runs {DEFAULT_TRIALS} trials.",
        "  # timeout: 10m",
        "  # trials: 200",
    ]
    return "\n".join(lines) + "\n"


def _inferred_kinds(table: Table) -> list[str]:
    if len(table.features) > _LISTED_COLUMNS:
        return ["  # features: {one_hot: [COLUMN], rest: infer}  # to change a kind that `check` shows"]
    lines = ["  # These kinds were inferred. To change one, uncomment the lines.", "  # features:"]
    for kind in dict.fromkeys(feature.kind for feature in table.features):
        # Spaces within a name are hidden from the wrapping.
        names = [as_yaml(each.column).replace(" ", "\0") for each in table.features if each.kind == kind]
        wrapped = textwrap.wrap(
            f"{kind}: [{', '.join(names)}]",
            width=100,
            initial_indent="  #   ",
            subsequent_indent="  #     ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        lines += [line.replace("\0", " ") for line in wrapped]
    return [*lines, "  #   rest: infer"]


def _source(source: Any, folder: Path) -> Any:
    if isinstance(source, dict):
        return source | {"url": source["url"].replace("***", f"${{{PASSWORD_VARIABLE}}}")}
    if not isinstance(source, list):
        return source
    paths = []
    for given in source:
        if "://" in given:
            paths.append(given)
            continue
        path = Path(given).parent.resolve() / Path(given).name
        is_near = len(os.path.commonpath([path, folder.resolve()])) > 1
        paths.append(os.path.relpath(path, folder.resolve()) if is_near else str(path))
    return paths[0] if len(paths) == 1 else paths
