"""What MLflow costs a search that four commands share, with its server up and with it killed halfway.

    python -m benchmarks.tracking search_spaces/flights.yaml

A search is timed from the start of the commands to the end of its last trial, which leaves out the flush.
"""

import argparse
import itertools
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC
from pathlib import Path

import optuna

from tests.reporting.services import MlflowServer, runs_of

WORKERS = 4
CASES = ("untracked", "server up", "server killed")


def search(space: Path, output: Path, trials: int, server: MlflowServer, case: str) -> float:
    """Returns the seconds of the search."""
    # The same trials every time, so that every case has the same work.
    sets = [f"study.name={output.name}", "study.sampler=random", "study.pruner=none"]
    sets += [] if case == "untracked" else [f"tracking.mlflow={server.uri}"]
    command = [sys.executable, "-m", "hpsearch", "worker", str(space), f"--output={output}", "--workers=1"]
    command += [f"--trials={trials}", *(f"--set={each}" for each in sets)]
    log = output.with_suffix(".log")
    with log.open("a") as file:
        started = time.time()
        workers = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=file) for _ in range(WORKERS)]
    if case == "server killed":
        while log.read_text().count(" trials, ") < trials // 2 and workers[0].poll() is None:
            time.sleep(0.2)
        server.kill()
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    if {worker.wait() for worker in workers} != {0}:
        sys.exit(log.read_text())
    processor, exited = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, time.time()

    study = optuna.load_study(study_name=output.name, storage=f"sqlite:///{output}/study.db")
    ended = max(trial.datetime_complete for trial in study.trials).astimezone(UTC).timestamp()
    line = (
        f"{case}: {ended - started:.1f} s, then {exited - ended:.1f} s to exit; {processor:.1f} processor s"
    )
    line += f"; {log.read_text().count('Warning:')} warnings"
    if case == "server up":
        parents, children = runs_of(server.client(), output.name)
        line += f"; {len(parents)} parent, children {dict(Counter(run.info.status for run in children))}"
    print(line, flush=True)
    return ended - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space", type=Path)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    seconds: dict[str, list[float]] = {case: [] for case in CASES}
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory() as scratch, MlflowServer(scratch) as server:
            server.client().search_experiments()
            for case in CASES:
                output = Path(scratch, case.replace(" ", "-"))
                seconds[case].append(search(options.space, output, options.trials, server, case))
    median = {case: statistics.median(seconds[case]) for case in CASES}
    for base, case in itertools.combinations(CASES, 2):
        print(f"{case} / {base}: {median[case] / median[base]:.2f}")


if __name__ == "__main__":
    main()
