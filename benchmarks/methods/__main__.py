"""Replays searches on surrogates, recorded curves and test functions, beside the peers' methods.

    python -m benchmarks.methods DATA [--plot docs/methods.png] [--only NAME...] [--seeds N]

DATA holds the folders yahpo, taskset and curves, which docs/benchmarks.md describes. Each search is kept in
DATA/replays, and is not run again: delete a method's folder after changing it.
"""

import argparse
import json
import os
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.methods import problems, results
from benchmarks.methods.contestants import CONTESTANTS
from benchmarks.methods.replay import Replay


def search(data: Path, name: str, suite: str, task: str, workers: int, seed: int) -> results.Search:
    contestant, path = CONTESTANTS[name], data / "replays" / name / f"{suite}-{task}-{workers}-{seed}.json"
    if not path.exists():
        problem, started = problems.load(data, suite, task), time.process_time()
        replay = Replay(problem, seed, workers, contestant.trials).run(contestant.method)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps([replay.history, replay.spent, time.process_time() - started]))
    return results.Search(*json.loads(path.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--half", choices=problems.TASKS, default="reported")
    parser.add_argument("--suites", nargs="+", choices=problems.SUITES, default=problems.SUITES)
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=CONTESTANTS, metavar="NAME")
    parser.add_argument("--seeds", type=int, help="for every method, in place of its own number")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    found: results.Results = defaultdict(lambda: defaultdict(list))
    for name in arguments.only:
        contestant = CONTESTANTS[name]
        for seed in range(arguments.seeds or contestant.seeds):
            for workers in contestant.workers:
                for suite in (each for each in arguments.suites if each in contestant.suites):
                    for task in problems.TASKS[arguments.half][suite]:
                        one = search(arguments.data, name, suite, task, workers, seed)
                        found[name, suite, workers][task].append(one)
    print(results.tables(found))
    if arguments.plot:
        results.plot(found, arguments.plot)


if __name__ == "__main__":
    main()
