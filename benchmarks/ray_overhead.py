"""What a trial costs on Ray against local workers, once both have started.

    python benchmarks/ray_overhead.py [SPACE] [--trials 60] [--rounds 3] [--workers 2] [--ray ADDRESS]

Both run the same trials: seeded random sampling, no pruning. The rounds alternate, so that a change in the
machine's load falls on both. By default Ray is local, and its own processes compete for the same cores.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from hpsearch.base.listener import Listener
from hpsearch.base.trial import EpochReport, Trial, TrialResult
from hpsearch.config.loading import load_settings
from hpsearch.job.steps import run_search

FLIGHTS = Path(__file__).parents[1] / "search_spaces" / "flights.yaml"


class Stopwatch(Listener):
    """A trial's cost is the time that it holds a worker: from being sent until its result is stored."""

    def __init__(self) -> None:
        self.opened, self.started, self.seconds, self.epochs = time.monotonic(), {}, {}, 0

    def trial_started(self, trial: Trial) -> None:
        self.started[trial.number] = time.monotonic()

    def epoch_ended(self, trial: Trial, report: EpochReport) -> None:
        self.epochs += 1

    def trial_ended(self, trial: Trial, result: TrialResult) -> None:
        self.seconds[trial.number] = time.monotonic() - self.started[trial.number]


def measure(space: Path, trials: int, workers: int, ray: str | None) -> float:
    study = {"trials": trials, "workers": workers, "sampler": "random", "pruner": "none"}
    with tempfile.TemporaryDirectory() as output:
        settings, _ = load_settings([space, {"study": study, "ray": {"address": ray}, "output": output}])
        watch = Stopwatch()
        run_search(settings, [watch], export=False)
    # A worker's first trial warms TensorFlow up.
    cost = statistics.fmean(seconds for number, seconds in watch.seconds.items() if number >= 2 * workers)
    print(
        f"{'Ray' if ray else 'local':5}  first trial after {watch.started[0] - watch.opened:5.1f} s  "
        f"{watch.epochs} epochs  {cost:.3f} s a trial",
        flush=True,
    )
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space", type=Path, nargs="?", default=FLIGHTS)
    for name, default in {"trials": 60, "rounds": 3, "workers": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--ray", default="local")
    given = parser.parse_args()
    ratios = []
    for index in range(given.rounds):
        order = (None, given.ray) if index % 2 == 0 else (given.ray, None)
        costs = {ray: measure(given.space, given.trials, given.workers, ray) for ray in order}
        ratios.append(costs[given.ray] / costs[None])
    print(f"Ray / local: {statistics.median(ratios):.2f} (rounds: {', '.join(f'{r:.2f}' for r in ratios)})")


if __name__ == "__main__":
    main()
