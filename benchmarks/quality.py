"""Test scores of the built-in space, beside scikit-learn's HistGradientBoosting on the same rows.

    python benchmarks/quality.py SPACE... [--seeds 0 1 2] [--set KEY=VALUE]

Each SPACE needs test rows. The trees have their default settings, and are fitted on all the other rows.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from hpsearch.columns.categories import Ordinal
from hpsearch.columns.values import Coded
from hpsearch.data.splitting import TEST
from hpsearch.data.table import load_table
from hpsearch.metrics import score
from hpsearch.spec.loading import load_settings

MOST_CATEGORIES = 255  # the most that the trees can treat as unordered


def search(space: Path, sets: list[str], seed: int) -> tuple[dict[str, float], float]:
    options = [f"--set={each}" for each in (*sets, f"study.seed={seed}")]
    with tempfile.TemporaryDirectory() as output:
        command = [sys.executable, "-m", "hpsearch", "run", space, "--json", "--output", output, *options]
        started = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(done.stderr)
    result = json.loads(done.stdout)
    scores = result["info"]["test"]
    print(f"{space.stem}, seed {seed}: {scores}, {result['trials']} trials, {seconds:.0f} s", file=sys.stderr)
    return scores, seconds


def trees(space: Path, sets: list[str], names: list[str], seed: int) -> dict[str, float]:
    """They get the raw numbers with their gaps, categories as categories, and the same date features."""
    table = load_table(load_settings([space], sets)[0].data)
    columns, is_category = [], []
    for feature in table.features:
        values = table.columns[feature.column]
        # Every kind of category is one column of indices here, with none for a rare or unseen one.
        floats = feature.floats(values) if feature.measure_names else Ordinal.floats(feature, values)
        own = feature.measures(floats)
        columns += own
        is_category += [isinstance(values, Coded) and len(feature.vocabulary) < MOST_CATEGORIES] * len(own)
    x, y, test = np.stack(columns, axis=1), table.labels, table.roles == TEST
    kind = HistGradientBoostingRegressor if table.task == "regression" else HistGradientBoostingClassifier
    model = kind(categorical_features=is_category, random_state=seed).fit(x[~test], y[~test])
    predict = model.predict if table.task == "regression" else model.predict_proba
    return score(names, y[test], predict(x[test]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", dest="sets", action="append", default=[])
    arguments = parser.parse_args()

    print(
        "| data | metric | hpsearch, median | each seed | trees, median | longest run |\n" + "|---" * 6 + "|"
    )
    for space in arguments.spaces:
        ours, seconds = zip(*(search(space, arguments.sets, seed) for seed in arguments.seeds), strict=True)
        theirs = [trees(space, arguments.sets, list(ours[0]), seed) for seed in arguments.seeds]
        for name in ours[0]:
            values = [scores[name] for scores in ours]
            cells = [
                space.stem,
                name,
                f"{statistics.median(values):.4g}",
                ", ".join(f"{value:.4g}" for value in values),
                f"{statistics.median(scores[name] for scores in theirs):.4g}",
                f"{max(seconds):.0f} s",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
