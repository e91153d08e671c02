"""A shared search under random kills and database restarts, which must lose and double nothing.

    python -m benchmarks.chaos [--database postgresql|mariadb|sqlite] [--seed 0]

Run it from the repository's root. It starts its own database. Each worker is a process with a child, as under
`hpsearch worker`, but trains by arithmetic so that the faults land on the bookkeeping. The seed fixes
which faults come after how many results. SQLite has no server, and is locked instead.
"""

import argparse
import math
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from hpsearch.listener import TrialRecord
from hpsearch.study import open_study
from tests.study.fakes import FakeTrainer, objective
from tests.study.searching import FINGERPRINT, Crew, outcomes, run_in_children, settings_for, wait_until
from tests.study.servers import SERVERS


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=SERVERS, default="postgresql")
    counts = {"seed": 0, "trials": 500, "workers": 8, "kills": 30, "child-kills": 10, "restarts": 3}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--outage", type=float, default=3, help="seconds that each restart takes")
    return parser.parse_args()


def plan_faults(options: argparse.Namespace) -> list[tuple[int, str, int]]:
    """After how many results, what to strike, and in which worker."""
    chance = random.Random(options.seed)
    targets = ["worker"] * options.kills + ["child"] * options.child_kills + ["database"] * options.restarts
    last = int(options.trials * 0.9)
    return sorted(
        (chance.randrange(1, last), target, chance.randrange(options.workers)) for target in targets
    )


def problems_with(trials: list[TrialRecord], budget: int) -> list[str]:
    results = [trial for trial in trials if trial.outcome not in (None, "lost")]
    retries = Counter(trial.retry_of for trial in trials if trial.retry_of is not None)
    attempts = Counter(trial.seed for trial in trials)
    forgotten = [t for t in trials if t.outcome == "lost" and not retries[t.number] and attempts[t.seed] < 3]
    wrong = [
        t for t in results if t.value and not math.isclose(t.value, objective(t.params) + 1 / t.best_epoch)
    ]
    checks = {
        f"{len(results)} results, not {budget}": len(results) != budget,
        "trials are still running": any(trial.outcome is None for trial in trials),
        "trial numbers have gaps or repeats": [trial.number for trial in trials] != [*range(len(trials))],
        "a configuration has two results": len({frozenset(t.params.items()) for t in results})
        != len(results),
        "a trial was retried twice over": max(retries.values(), default=0) > 1 or max(attempts.values()) > 3,
        "a trial failed, and not by being killed": any(
            trial.outcome == "failed" and "SIGKILL" not in trial.reason for trial in trials
        ),
        "a lost trial was never retried": bool(forgotten),
        "a value does not belong to its parameters": bool(wrong),
    }
    return [problem for problem, found in checks.items() if found]


def main() -> None:
    options, started, struck = parse_options(), time.monotonic(), Counter()
    with SERVERS[options.database]() as server, tempfile.TemporaryDirectory() as scratch, Crew() as crew:
        study = {
            "storage": server.new_url(),
            "trials": options.trials,
            "pruner": "median",
            "seed": options.seed,
        }

        def start_worker(index: int):
            settings = settings_for(Path(scratch, f"machine-{index}"), **study)
            return crew.start(run_in_children, settings, FakeTrainer(pause=0.05))

        workers = [start_worker(index) for index in range(options.workers)]
        with open_study(settings_for(scratch, **study), FINGERPRINT) as observer:
            for results, target, index in plan_faults(options):
                wait_until(lambda results=results: observer.done() >= results)
                if target == "database":
                    with server.outage():
                        time.sleep(options.outage)
                    struck[target] += 1
                elif target == "child":
                    with suppress(psutil.NoSuchProcess):
                        for child in psutil.Process(workers[index].pid).children():
                            child.kill()
                            struck[target] += 1
                elif workers[index].is_alive():
                    workers[index].kill()
                    workers[index] = start_worker(index)
                    struck[target] += 1
            exit_codes = Counter(crew.exit_codes())
            trials = observer.trials()

    print(f"{options.database}, seed {options.seed}, {time.monotonic() - started:.0f} s")
    print(f"killed {struck['worker']} workers and {struck['child']} children; {struck['database']} outages")
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes(trials).most_common()))
    problems = problems_with(trials, options.trials)
    if exit_codes.keys() - {0, -9}:
        problems.append(f"workers ended with {dict(exit_codes)}")
    print("\n".join(problems) or f"exactly {options.trials} results; none lost, doubled or running")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
