"""hpsearch beside four peers, one after another, on the same cores, rows and trials.

    python -m benchmarks.peers SPACE --test TEST.csv [--seeds 3] [--plot FILE.png]

Run it from the repository's root, on Linux, with the `bench` extra. SPACE must name numeric CSV files for
`train` and `validation`, have the objective rmse, and search what `Task.suggest` does.

For each seed, the peers try the configurations that hpsearch drew, in the same order, each with its own
stopping and pruning. Then hpsearch runs again with no trial limit, for a fifth of the slowest peer's time.
Validation rows choose every model. Test rows are scored after the clock has stopped.
"""

import argparse
import json
import multiprocessing
import os
import pickle
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.peers import ours
from benchmarks.peers.measuring import leaders, measure, silence_tensorflow
from benchmarks.peers.results import OURS, OURS_LONGER, show
from benchmarks.peers.task import Task
from hpsearch.config.loading import load_settings

ONE_THREAD = dict.fromkeys(
    ["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"
)
PEERS = {
    "usual script": ("usual", {}),
    "tuned script": ("tuned", ONE_THREAD),
    "KerasTuner": ("kerastuner", ONE_THREAD),
    "Ray Tune": ("raytune", ONE_THREAD),
}
SPACE_KEYS = {"hidden_units", "optimizer", "loss", "learning_rate", "batch_size"}
PACKAGES = ("hpsearch", "tensorflow", "keras", "optuna", "keras-tuner", "ray", "matplotlib")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("space", type=Path)
    parser.add_argument("--test", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3, help="how many, counting from 0")
    parser.add_argument("--trials", type=int, help="default: as in SPACE")
    parser.add_argument("--cores", type=int, default=cores, help="default: all")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--results", type=Path, default="runs/peers.json", help="default: %(default)s")
    options = parser.parse_args()
    if not 1 <= options.cores <= cores:
        parser.error(f"--cores: expected 1 to {cores}, got {options.cores}.")
    if not options.test.is_file():
        parser.error(f"--test: {options.test} is not a file.")
    return options


def shared_settings(space: Path) -> dict[str, Any]:
    settings, _ = load_settings([space])
    if settings.space.model_fields_set != SPACE_KEYS or settings.objective != "rmse":
        sys.exit(f"{space}: the peers need the objective rmse, and exactly {', '.join(sorted(SPACE_KEYS))}.")
    written, training = settings.model_dump(mode="json"), settings.training
    stopping = {"epochs": training.epochs, "patience": training.early_stopping_epochs}
    return {"data": written["data"], "space": written["space"], **stopping}


def run_peer(name: str, task: Task, test: Path) -> dict[str, Any]:
    (module, environment), folder = PEERS[name], Path(task.folder)
    folder.mkdir()
    (folder / "task.json").write_text(json.dumps(asdict(task)))
    measured = measure("-m", f"benchmarks.peers.{module}", folder / "task.json", environment=environment)
    trials = [pickle.loads(path.read_bytes()) for path in folder.glob("*.trial")]
    if (trained := sum(trial["epochs"] > 0 for trial in trials)) != len(task.trials):
        sys.exit(f"{name} trained {trained} of the {len(task.trials)} trials.")
    # In another process: with TensorFlow loaded here, part of its pages would leave the contestants' PSS.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), silence_tensorflow) as pool:
        errors = pool.submit(task.errors_on, test, leaders(trials)).result()
    return measured.summary(trials, errors)


def main() -> None:
    options = parse_options()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    space, test, shared = options.space, options.test.resolve(), shared_settings(options.space)
    versions, runs = {name: version(name) for name in PACKAGES}, {}
    options.results.parent.mkdir(parents=True, exist_ok=True)

    def keep(name: str, seed: int, run: dict[str, Any]) -> None:
        runs.setdefault(name, {})[seed] = run
        saved = {"space": space.name, "cores": options.cores, "versions": versions, "runs": runs}
        options.results.write_text(json.dumps(saved, indent=1))
        figures = f"{run['seconds']:.1f} s, {run['epochs']} epochs, test RMSE {run['curve'][-1]['test']:.4f}"
        print(f"seed {seed}, {name}: {figures}", file=sys.stderr)

    for seed in range(options.seeds):
        # So that nobody pays for a cold disk cache.
        measure("-c", "import hpsearch.models.built_in.trainer, keras_tuner, optuna, polars")
        with tempfile.TemporaryDirectory() as scratch:
            sets = [f"study.seed={seed}"] + [f"study.trials={options.trials}"] * bool(options.trials)
            run, trials = ours.search(space, sets, test, Path(scratch, "ours"))
            keep(OURS, seed, run)
            for name, (module, _) in PEERS.items():
                folder = str(Path(scratch, module))
                task = Task(**shared, trials=trials, seed=seed, workers=options.cores, folder=folder)
                keep(name, seed, run_peer(name, task, test))
            fifth = max(runs[name][seed]["seconds"] for name in PEERS) / 5
            # hpsearch stops 2 s before its timeout, to have exited by then.
            sets += ["study.trials=null", f"study.timeout={max(fifth, run['seconds']) + 2:.1f}"]
            keep(OURS_LONGER, seed, ours.search(space, sets, test, Path(scratch, "longer"))[0])
    show(options.results, options.plot)


if __name__ == "__main__":
    main()
