"""One command feeds 1,000 simulated jobs.

    python -m benchmarks.slurm.thousand [--jobs 1000] [--trials 2000]

The command, its default sampler, its SQLite file and its mail are real. Slurm is not: one other process plays
all the jobs. Each trial lasts 2 to 6 minutes and reports five times, and none is pruned.
"""

import argparse
import heapq
import multiprocessing
import random
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

import hpsearch
from hpsearch.base.trial import EpochReport, Outcome, TrialResult
from hpsearch.launchers.base import Reply
from hpsearch.launchers.slurm import mail, workers
from hpsearch.launchers.slurm.mail import Letter, Places
from hpsearch.launchers.slurm.scheduler import Listed

REPORTS, SBATCH_SECONDS, LOOK_SECONDS = 5, 0.02, 0.5


class SimulatedSlurm:
    def __init__(self, cluster: Connection) -> None:
        self._cluster, self._jobs, self.listings = cluster, dict[str, Listed](), 0

    def submit(self, options: Sequence[str], script: Path) -> str:
        time.sleep(SBATCH_SECONDS)
        id = str(len(self._jobs))
        self._jobs[id] = Listed(id, "RUNNING", None, "None", str(script))
        self._cluster.send(script)
        return id

    def listing(self) -> list[Listed]:
        self.listings += 1
        return list(self._jobs.values())

    def cancel(self, ids: Iterable[str]) -> None:
        for id in ids:
            self._jobs[id] = self._jobs[id]._replace(state="CANCELLED")


def job(script: Path, trials: list[tuple[float, float, float | None]]) -> Iterator[float]:
    """Yields the seconds that it sleeps. It notes each trial's start, its end, and the wait before it."""
    places, name, letters, idle_since = Places(script.parents[2]), script.parent.name, count(), None

    def post(reply: Reply, nth: int = 0) -> None:
        mail.post(places.inbox / f"{name}.{next(letters)}", Letter(reply, task, nth, 0, reply.kind == "lost"))

    for task in count():
        while not (path := places.orders(name) / str(task)).exists():
            if not script.exists():
                return
            yield LOOK_SECONDS
        order = mail.read(path)
        if order.kind in ("start", "load"):
            post(Reply("done", []))
        elif order.kind == "quit":
            return post(Reply("lost", "It was told to quit."))
        elif order.kind == "trial":
            started, trial = time.time(), order.payload
            seconds, loss = (
                random.Random(trial.number).uniform(120, 360),
                sum(x**2 for x in trial.params.values()),
            )
            for step in range(1, REPORTS + 1):
                yield seconds / REPORTS
                post(Reply("epoch", EpochReport(step, loss, {"loss": loss})), step)
            post(Reply("done", TrialResult(Outcome.COMPLETED, loss, REPORTS, {"loss": loss})))
            trials.append((started, time.time(), idle_since and started - idle_since))
            idle_since = time.time()


def play_the_jobs(command: Connection) -> None:
    trials: list[tuple[float, float, float | None]] = []
    asleep: list[tuple[float, int, Iterator[float]]] = []
    while True:
        if command.poll(max(0, asleep[0][0] - time.time()) if asleep else None):
            if (script := command.recv()) is None:
                return command.send(trials)
            heapq.heappush(asleep, (0, id(new := job(script, trials)), new))
        while asleep and asleep[0][0] <= time.time() and not command.poll():
            *_, due = heapq.heappop(asleep)
            if (seconds := next(due, None)) is not None:
                heapq.heappush(asleep, (time.time() + seconds, id(due), due))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--trials", type=int, default=2000)
    given = parser.parse_args()
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=play_the_jobs, args=(theirs,), daemon=True).start()
    slurm, space = SimulatedSlurm(ours), {name: {"min": -1.0, "max": 1.0} for name in "abcd"}
    study = {"trials": given.trials, "workers": given.jobs, "pruner": "none"}
    settings = {"command": "true {flags}", "objective": "loss", "space": space, "study": study}
    started, processor = time.time(), time.process_time()
    with (
        tempfile.TemporaryDirectory() as output,
        mock.patch.multiple(workers, Scheduler=lambda: slurm, check=lambda _: None),
    ):
        stored = len(
            hpsearch.run(settings, output=output, slurm=True, export=False, verbose=False).study.trials
        )
    seconds, processor = time.time() - started, time.process_time() - processor
    ours.send(None)
    trials = ours.recv()
    assert stored == len(trials) == given.trials
    # From when the last job got its first trial, until the last trial began.
    full, last = max(start for start, _, wait in trials if wait is None), max(start for start, *_ in trials)
    busy = sum(max(0, min(end, last) - max(start, full)) for start, end, _ in trials)
    waits = statistics.quantiles([wait for *_, wait in trials if wait is not None], n=100)
    print(f"{sum(wait is None for *_, wait in trials)} jobs had a trial after {full - started:.0f} s.")
    print(f"For the next {last - full:.0f} s they were {busy / given.jobs / (last - full):.1%} busy.")
    print(f"Between trials a job waited {waits[49]:.2f} s (median), and {waits[98]:.2f} s (p99).")
    print(
        f"In {seconds:.0f} s the command used {processor:.0f} s of a core and {slurm.listings} squeue calls."
    )


if __name__ == "__main__":
    main()
