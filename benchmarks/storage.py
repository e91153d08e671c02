"""What sampling and storage cost a trial as a study grows, and so how many workers a database can feed.

    python -m benchmarks.storage [--databases sqlite postgresql] [--sizes 500 5000] [--window 100]

Run it from the repository's root. It starts its own database. A study is filled by the random sampler, and at
each size every sampler joins it and runs a window of trials. Those train by arithmetic, and make the calls
that the search loop makes: an ask, ten reports, a result, and the syncing that comes once a second.

Workers take turns at the study's lock, so a second holds at most 1000 / (ms under the lock) such trials.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import mean
from unittest.mock import patch

from hpsearch.study import SharedStudy, open_study
from hpsearch.trial import EpochReport, Outcome, TrialResult
from tests.study.fakes import objective
from tests.study.searching import FINGERPRINT, settings_for
from tests.study.servers import SERVERS, Postgres

EPOCHS = 10
WARM_UP = 3
SAMPLERS = ("random", "tpe")
SPACE = {
    "hidden_units": {"layers": {"min": 1, "max": 3}, "units": {"min": 16, "max": 256, "log": True}},
    "optimizer": ["Adam", "RMSprop", "SGD"],
    "loss": ["MeanSquaredError", "MeanAbsoluteError"],
    "learning_rate": {"min": 1e-4, "max": 3e-2, "log": True},
}


class DurablePostgres(Postgres):
    """Its commits wait for the disk, as a real server's do."""

    def command(self):
        return [word for word in super().command() if word != "-F"]


def run_trial(study: SharedStudy, *, sync: bool = True) -> None:
    """The pruner judges every epoch, but is not obeyed, so that all trials store the same."""
    attempt = study.ask()
    for epoch in range(1, EPOCHS + 1):
        value = objective(attempt.trial.params) + 1 / epoch
        study.report(attempt, EpochReport(epoch, value, {"rmse": value}))
        if sync and epoch == EPOCHS // 2:
            study.sync()
    study.tell(attempt, TrialResult(Outcome.COMPLETED, value, EPOCHS, {"rmse": value}))


@contextmanager
def timing_writes(study: SharedStudy) -> Iterator[list[tuple[str, float]]]:
    """Every write holds the lock from its first statement to its commit."""
    writes, write = [], study.database.write

    def timed(work: Callable):
        started = time.perf_counter()
        result = write(work)
        writes.append((work.__name__.strip("_"), time.perf_counter() - started))
        return result

    with patch.object(study.database, "write", timed):
        yield writes


def measure(study: SharedStudy, window: int) -> dict[str, float]:
    """Mean milliseconds. Joining is reading the whole study and running a first trial, once a command."""
    started = time.perf_counter()
    with timing_writes(study) as writes, study.working():
        run_trial(study)
        joining, locked_to_join = time.perf_counter() - started, sum(took for _, took in writes)
        for _ in range(WARM_UP):
            run_trial(study)
        writes.clear()
        started, cpu = time.perf_counter(), time.process_time()
        for _ in range(window):
            run_trial(study)
        wall, cpu = time.perf_counter() - started, time.process_time() - cpu
    seconds = {
        "a trial": wall / window,
        "client CPU": cpu / window,
        "under the lock": sum(took for _, took in writes) / window,
        "of it, syncing": mean(took for name, took in writes if name == "sync"),
        "joining": joining,
        "of it, locked": locked_to_join,
    }
    return {name: 1000 * value for name, value in seconds.items()}


def grow(url: str, sizes: list[int], window: int) -> Iterator[tuple[str, int, dict[str, float]]]:
    with tempfile.TemporaryDirectory() as scratch:

        def join(sampler: str) -> SharedStudy:
            study = {"storage": url, "sampler": sampler, "pruner": "median", "trials": 10**6}
            return open_study(settings_for(scratch, SPACE, epochs=EPOCHS, **study), FINGERPRINT)

        for size in sizes:
            with join("random") as study:
                for _ in range(size - study.done()):
                    run_trial(study, sync=False)
            for sampler in SAMPLERS:
                with join(sampler) as study:
                    yield sampler, size, measure(study, window)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--databases", nargs="+", choices=SERVERS, default=["sqlite", "postgresql"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[500, 5000])
    parser.add_argument("--window", type=int, default=100, help="the trials that are timed at each size")
    options, rows = parser.parse_args(), []
    for database in options.databases:
        with (SERVERS | {"postgresql": DurablePostgres})[database]() as server:
            found = list(grow(server.new_url(), sorted(options.sizes), options.window))
        smallest = {}
        for sampler, size, costs in sorted(found, key=lambda row: row[:2]):
            growth = costs["a trial"] / smallest.setdefault(sampler, costs["a trial"])
            rows.append(
                {"database": database, "sampler": sampler, "trials": f"{size:,}"}
                | {f"{name}, ms": f"{value:,.1f}" for name, value in costs.items()}
                | {"growth": f"{growth:.2f}x"}
            )
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
