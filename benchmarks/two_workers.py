"""Times one search with two workers against two one-worker searches that run at once.

    python benchmarks/two_workers.py SPACE

Both sides train the same configurations for the same epochs, so nothing is pruned or stopped early.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, median

from hpsearch.config.loading import load_settings
from hpsearch.launchers.resources import worker_environment
from hpsearch.storage.reading import read_study


def search(space: Path, epochs: int, folder: Path, study: dict) -> float:
    """The whole process's seconds."""
    folder.mkdir()
    training = {"epochs": epochs, "early_stopping_epochs": 0}
    layer = folder / "layer.json"
    layer.write_text(json.dumps({"training": training, "study": study | {"pruner": "none", "name": "two"}}))
    command = [sys.executable, "-m", "hpsearch", "run", space, layer, "--no-export", "--output", folder]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started


def one_round(space: Path, trials: int, epochs: int, folder: Path) -> float:
    shared = search(space, epochs, folder / "shared", {"workers": 2, "trials": trials})
    settings, _ = load_settings([space, {"output": str(folder / "shared"), "study": {"name": "two"}}])
    with read_study(settings) as study:
        params = [dict(trial.params) for trial in study.trials()]

    def alone(half: int) -> float:
        study = {"workers": 1, "trials": len(params[half::2]), "start_with": params[half::2]}
        return search(space, epochs, folder / str(half), study)

    with ThreadPoolExecutor(2) as pool:
        apart = mean(pool.map(alone, (0, 1)))
    print(f"two workers {shared:.1f} s, two searches {apart:.1f} s: {apart / shared:.0%}")
    return apart / shared


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space", type=Path)
    parser.add_argument("--trials", type=int, default=120)
    parser.add_argument("--epochs", type=int, default=8)
    options = parser.parse_args()
    # With two cores each lone worker would take two threads, and they would fight over them.
    os.environ.update(worker_environment(2))
    shares = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            shares.append(one_round(options.space, options.trials, options.epochs, Path(folder)))
    print(f"median {median(shares):.0%}")


if __name__ == "__main__":
    main()
