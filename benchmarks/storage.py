"""What sampling and storage cost a trial as a study grows, and so how many workers a database can feed.

    python -m benchmarks.storage [--databases sqlite postgresql] [--sizes 1000 10000] [--window 100]

Run it from the repository's root. It starts its own database. A study is filled by the random sampler, and
at each size TPE joins it and runs a window of trials. Those train by arithmetic, and make the calls that the
search loop makes: an ask, any draws as the trial runs, ten reports and a result.

A study sees one of two things of a trainable: a declared space (the built-in network, a command), or
parameters that are defined by run (a model, a function). Each is measured with one objective and with two.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from statistics import median
from unittest.mock import patch

from hpsearch.base.trial import EpochReport, Outcome, TrialResult
from hpsearch.config.dimensions import Ask
from hpsearch.models.settings.space import Space
from hpsearch.search.opening import open_study
from hpsearch.search.shared_study import SharedStudy
from tests.study.fakes import objective
from tests.study.searching import FINGERPRINT, settings_for
from tests.study.servers import SERVERS, Postgres

EPOCHS = 10
WARM_UP = 3
KINDS = ("declared", "defined by run")
SPACE = {
    "hidden_units": {"layers": {"min": 1, "max": 3}, "units": {"min": 16, "max": 256, "log": True}},
    "optimizer": ["Adam", "RMSprop", "SGD"],
    "loss": ["MeanSquaredError", "MeanAbsoluteError"],
    "learning_rate": {"min": 1e-4, "max": 3e-2, "log": True},
}
_SPACE = Space.model_validate(SPACE)


class DurablePostgres(Postgres):
    """Its commits wait for the disk, as a real server's do."""

    def command(self):
        return [word for word in super().command() if word != "-F"]


def run_trial(study: SharedStudy) -> None:
    """The pruner judges every epoch, but is not obeyed, so that all trials store the same."""
    attempt = study.ask()
    params = _SPACE.sample(lambda name, dimension: study.suggest(attempt, Ask(name, dimension)))
    size = sum(value for name, value in params.items() if name.startswith("units"))
    for epoch in range(1, EPOCHS + 1):
        metrics = {"rmse": objective(params) + 10 / size + 1 / epoch, "parameters": size}
        study.report(attempt, EpochReport(epoch, metrics["rmse"], metrics))
    study.tell(attempt, TrialResult(Outcome.COMPLETED, metrics["rmse"], EPOCHS, metrics))


def fill(study: SharedStudy, size: int) -> None:
    """In one transaction, to save time."""

    def run_all(connection) -> None:
        with patch.object(study.database, "attempt", lambda work, **_: work(connection)):
            while study.history.spent < size:
                run_trial(study)

    study.database.write(run_all)


@contextmanager
def timing(study: SharedStudy) -> Iterator[Counter]:
    """Seconds of CPU for drawing. Every write is taken to hold the lock from its start to its commit."""
    seconds = Counter()

    def timed(work: Callable, name: str, clock: Callable[[], float]) -> Callable:
        def call(*arguments, **options):
            started = clock()
            result = work(*arguments, **options)
            seconds[name] += clock() - started
            return result

        return call

    with ExitStack() as stack:
        for owner, method, name, clock in (
            (study.database, "write", "locked", time.perf_counter),
            (study.planner, "draw_ahead", "draw", time.process_time),
            (study.planner, "suggest", "draw", time.process_time),
        ):
            stack.enter_context(patch.object(owner, method, timed(getattr(owner, method), name, clock)))
        yield seconds


def measure(study: SharedStudy, window: int) -> dict[str, float]:
    """Median milliseconds. A command syncs once a second, however many trials it runs."""
    started, rows = time.process_time(), []
    with study.working(), timing(study) as seconds:
        joining = time.process_time() - started
        for _ in range(WARM_UP + window):
            seconds.clear()
            started = time.process_time()
            run_trial(study)
            row = {"CPU": time.process_time() - started, "of it, the draw": seconds["draw"]}
            row["under the lock"] = seconds.pop("locked")
            study.sync()
            rows.append(row | {"a sync": seconds["locked"], "CPU to join": joining})
    return {name: 1000 * median(row[name] for row in rows[WARM_UP:]) for name in rows[0]}


def grow(url: str, kind: str, objectives: int, sizes: list[int], window: int) -> Iterator[dict[str, float]]:
    with tempfile.TemporaryDirectory() as scratch:

        def join(sampler: str, pruner: str) -> SharedStudy:
            study = {"storage": url, "sampler": sampler, "pruner": pruner, "trials": 10**6}
            space, code = (SPACE, None) if kind == "declared" else ({"batch_size": 128}, "code")
            settings = settings_for(scratch, space, ["rmse", "parameters"][:objectives], EPOCHS, **study)
            return open_study(settings, FINGERPRINT, code=code)

        for size in sizes:
            with join("random", "none") as study:
                study.sync()
                fill(study, size)
            with join("tpe", "median") as study:
                yield measure(study, window)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--databases", nargs="+", choices=SERVERS, default=["sqlite", "postgresql"])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--objectives", nargs="+", type=int, choices=(1, 2), default=(1, 2))
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 10_000])
    parser.add_argument("--window", type=int, default=100, help="the trials that are timed at each size")
    options, is_first = parser.parse_args(), True
    sizes = sorted(options.sizes)
    for database, kind, objectives in product(options.databases, options.kinds, options.objectives):
        with (SERVERS | {"postgresql": DurablePostgres})[database]() as server:
            found = list(grow(server.new_url(), kind, objectives, sizes, options.window))
        for size, costs in zip(sizes, found, strict=True):
            row = {"database": database, "space": kind, "objectives": str(objectives), "trials": f"{size:,}"}
            row |= {f"{name}, ms": f"{value:,.1f}" for name, value in costs.items()}
            row["the draw's growth"] = f"{costs['of it, the draw'] / found[0]['of it, the draw']:.2f}x"
            for cells in [row, ["---"] * len(row)] * is_first + [row.values()]:
                print("|", " | ".join(cells), "|", flush=True)
            is_first = False


if __name__ == "__main__":
    main()
