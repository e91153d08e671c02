"""Test errors on a folder of tables, beside CatBoost's and AutoGluon's.

    python -m benchmarks.quality SUITE RESULTS [--only NAME...] [--tables NAME...] [--peer-python PATH]

SUITE holds index.json, with each table's task and label, and NAME/train.csv.gz and NAME/test.csv.gz.
A table's entry may also list `dates`, and whole numbers that are `codes`, for the peers.
The error is RMSE or log loss. Each run is kept in RESULTS: delete a contestant's folder to repeat it.
The peers may live in an environment of their own, with autogluon.tabular[lightgbm,catboost,xgboost,fastai].
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.peers.measuring import measure
from benchmarks.quality import peers

OURS = "hpsearch"


def command(name: str, table: Path, about: dict, options: argparse.Namespace, scratch: Path) -> list[object]:
    if name != OURS:
        words = name, table, json.dumps(about), options.seconds, scratch
        return [options.peer_python, "-P", peers.__file__, *words]
    data = {role: str(table / f"{role}.csv.gz") for role in ("train", "test")}
    space = {
        "data": data | {"label": about["label"], "task": about["task"]},
        "objective": "rmse" if about["task"] == "regression" else "log_loss",
        "study": {"timeout": options.seconds},
        "output": str(scratch / "run"),
    }
    (scratch / "space.yaml").write_text(json.dumps(space))
    return [sys.executable, "-m", "hpsearch", "run", scratch / "space.yaml"]


def result(name: str, table: Path, about: dict, options: argparse.Namespace) -> dict[str, float]:
    """The error, and the seconds and peak memory of the whole process."""
    path = options.results / f"{name}-{options.seconds}s" / f"{table.name}.json"
    if not path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            python, *words = command(name, table, about, options, Path(scratch))
            done = measure(*words, python=str(python))
            if name == OURS:
                info = json.loads(Path(scratch, "run", "best", "info.json").read_text())
                found = {"error": info["test"][info["objective"]["name"]], "info": info}
            else:
                found = {"error": float(Path(scratch, "error").read_text())}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(found | {"seconds": done.seconds, "megabytes": done.megabytes}))
    return json.loads(path.read_text())


def cell(found: dict[str, float]) -> str:
    memory = f", {found['megabytes'] / 1024:.1f} GB" if "megabytes" in found else ""
    return f"{found['error']:.4g} ({found['seconds']:.0f} s{memory})"


def rows(tables: dict[str, dict], options: argparse.Namespace) -> Iterator[list[str]]:
    names, errors = options.only, {}
    yield ["table", *names]
    yield ["---"] * (1 + len(names))
    for table, about in tables.items():
        found = [result(name, options.suite.resolve() / table, about, options) for name in names]
        errors[table] = [each["error"] for each in found]
        yield [table, *map(cell, found)]
    classes = [table for table, about in tables.items() if about["task"] != "regression"]
    for title, some in (("all tables", tables), ("classes", classes))[: 1 + bool(classes)]:
        ratios = zip(*([errors[each][0] / error for error in errors[each]] for each in some), strict=True)
        yield [f"{names[0]}'s share, {title}", *(f"{statistics.geometric_mean(each):.3f}" for each in ratios)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--only", nargs="+", choices=[OURS, *peers.PEERS], default=[OURS, *peers.PEERS])
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--peer-python", default=sys.executable)
    options = parser.parse_args()
    index = json.loads((options.suite / "index.json").read_text())
    tables = {name: index[name] for name in options.tables or index if isinstance(index[name]["label"], str)}
    for row in rows(tables, options):
        print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
