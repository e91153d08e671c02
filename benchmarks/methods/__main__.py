"""Scores search methods on the curves that `benchmarks.methods.record` wrote, and on test functions.

    python -m benchmarks.methods CURVES [--plot docs/methods.png] [--only NAME...] [--seeds N]

Each search is kept in CURVES/replays, and is not run again: delete a method's folder after changing it.
Optuna's GP needs torch.
"""

import argparse
import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.methods import problems, results
from benchmarks.methods.ours import hpsearch_with
from benchmarks.methods.peers import keras_tuner_with, optuna_with
from benchmarks.methods.replay import Method, replay
from hpsearch.config.study import DEFAULT_TRIALS


@dataclass(frozen=True)
class Contestant:
    method: Method
    curves: tuple[int, ...] = ()
    """How many seeds it gets with 1 worker, and with 8. The slow ones get few."""
    functions: tuple[int, ...] = ()
    evaluations: int = problems.EVALUATIONS
    trials: int = 0
    """On curves, a search with 1 worker goes on past its budget until it has had so many."""


CONTESTANTS = {
    results.OURS: Contestant(hpsearch_with("auto", "auto"), (30, 30), (30, 10), trials=DEFAULT_TRIALS),
    results.OPTUNA: Contestant(optuna_with(), (30, 30), (30, 10), trials=DEFAULT_TRIALS),
    "Random search": Contestant(hpsearch_with("random", "none"), (30, 30), (30, 10), trials=DEFAULT_TRIALS),
    "KerasTuner Hyperband": Contestant(keras_tuner_with("hyperband"), (10, 10)),
    "KerasTuner Bayesian": Contestant(keras_tuner_with("bayesian"), (2,)),
    "tpe, none": Contestant(hpsearch_with("tpe", "none"), (10,), trials=DEFAULT_TRIALS),
    "auto, none": Contestant(hpsearch_with("auto", "none"), (10,), trials=DEFAULT_TRIALS),
    "gp": Contestant(hpsearch_with("gp", "none"), (), (5,), evaluations=40),
    "Optuna GP": Contestant(optuna_with("GPSampler"), (), (5,), evaluations=40),
    "cmaes": Contestant(hpsearch_with("cmaes", "none"), (), (10,)),
    "Optuna CMA-ES": Contestant(optuna_with("CmaEsSampler"), (), (10,)),
}


def searches(name: str, problem: str, workers: int, seeds: int, curves: Path) -> Iterator[results.Search]:
    contestant, folder = CONTESTANTS[name], curves / "replays" / name
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(seeds):
        if not (path := folder / f"{problem}-{workers}-{seed}.json").exists():
            posed, started = problems.load(problem, curves, seed, contestant.evaluations), time.process_time()
            trials = contestant.trials if workers == 1 and problems.is_recorded(problem) else 0
            history = replay(contestant.method, posed, seed, workers, trials)
            path.write_text(json.dumps([posed.budget, history, time.process_time() - started]))
        yield results.Search(*json.loads(path.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("curves", type=Path)
    parser.add_argument("--half", choices=problems.HALVES, default="reported")
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=CONTESTANTS, metavar="NAME")
    parser.add_argument("--seeds", type=int, help="for every method, in place of its own number")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    found: results.Results = defaultdict(dict)
    for name in arguments.only:
        for problem in problems.HALVES[arguments.half]:
            counts = (
                CONTESTANTS[name].curves if problems.is_recorded(problem) else CONTESTANTS[name].functions
            )
            for workers, seeds in zip(results.WORKERS, counts, strict=False):
                found[name, workers][problem] = list(
                    searches(name, problem, workers, arguments.seeds or seeds, arguments.curves)
                )
    print(results.tables(found))
    if arguments.plot:
        results.plot(found, arguments.plot)


if __name__ == "__main__":
    main()
