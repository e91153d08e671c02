"""How reading and encoding a CSV file scales, against Polars' bare read.

    python benchmarks/reading.py [--rows 1000000 10000000] [--repeats 3] [--folder DIR]

Every measurement runs in a new process, and the two sides take turns. Linux only: it reads /proc.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from hpsearch.tabular.data.table import load_table
from hpsearch.tabular.settings.data import DataSettings

MEGABYTE = 1e6
SPAWN = multiprocessing.get_context("spawn")


def write_table(path, rows):
    """A label, 10 decimals (2 with gaps), 4 integers, 4 categories and a timestamp."""
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, 500_000):
            count = min(500_000, rows - start)
            columns = {f"x{i}": pl.Series(random.normal(size=count).round(5) * 10) for i in range(10)}
            for name in ("x0", "x9"):
                columns[name] = columns[name].scatter(np.flatnonzero(random.random(count) < 0.05), None)
            columns |= {f"n{i}": random.integers(10 ** (i + 1), size=count) for i in range(4)}
            for size in (3, 12, 60, 2000):
                words = pl.Series([f"kind-{i}" for i in range(size)])
                columns[f"c{size}"] = words.gather(random.integers(size, size=count))
            columns["at"] = pl.Series(random.integers(16e14, 17e14, size=count)).cast(pl.Datetime("us"))
            columns["y"] = columns["x1"] + columns["x2"] + random.normal(size=count)
            pl.DataFrame(columns).write_csv(
                file, include_header=not start, float_precision=4, datetime_format="%Y-%m-%d %H:%M:%S"
            )


def bare_read(path, _):
    return pl.read_csv(path).height


def read_and_encode(path, folder):
    table = load_table(DataSettings(train=path, label="y"))
    assert len(table.features) == 19 and table.fingerprint
    return table.encode(folder, ["robust"])


def timed(job, path, folder):
    before = psutil.Process().memory_info().rss
    start, processor_start = time.perf_counter(), time.process_time()
    result = job(path, folder)
    seconds, processor = time.perf_counter() - start, time.process_time() - processor_start
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return seconds, int(status["VmHWM"].split()[0]) * 1024 - before, processor, result


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(timed, *arguments).result()


def work(dataset, barrier, results):
    """Touch every row, and report this process's part of the memory that all workers added."""
    barrier.wait()
    before = psutil.Process().memory_full_info().pss
    arrays = [dataset.numbers("robust"), dataset.categories(), dataset.labels()]
    for array in arrays:
        array.max()
    barrier.wait()
    results.put(psutil.Process().memory_full_info().pss - before)
    barrier.wait()


def memory_of_workers(dataset, count):
    barrier, results = SPAWN.Barrier(count), SPAWN.Queue()
    workers = [SPAWN.Process(target=work, args=(dataset, barrier, results)) for _ in range(count)]
    for worker in workers:
        worker.start()
    total = sum(results.get() for _ in workers)
    for worker in workers:
        worker.join()
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="where to put the temporary files")
    arguments = parser.parse_args()

    print(
        "rows        file MB  Polars s  hpsearch s  ratio  CPU ratio  "
        "Polars MB  hpsearch MB  1 worker MB  2 workers MB"
    )
    first = None
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
            path, folder = Path(name, "table.csv"), Path(name, "arrays")
            write_table(path, rows)
            runs = [
                [in_new_process(job, path, folder) for job in (bare_read, read_and_encode)]
                for _ in range(arguments.repeats)
            ]
            bare, ours = (
                [statistics.median(run[side][figure] for run in runs) for figure in range(3)]
                for side in (0, 1)
            )
            one, two = (memory_of_workers(runs[-1][1][3], count) / MEGABYTE for count in (1, 2))
            print(
                f"{rows:<11,} {path.stat().st_size / MEGABYTE:7.0f}  {bare[0]:8.2f}  {ours[0]:10.2f}  "
                f"{ours[0] / bare[0]:5.2f}  {ours[2] / bare[2]:9.2f}  "
                f"{bare[1] / MEGABYTE:9.0f}  {ours[1] / MEGABYTE:11.0f}  "
                f"{one:11.0f}  {two:12.0f}",
                flush=True,
            )
        first = first or (rows, *ours)
    if rows != first[0]:
        print(
            f"{rows / first[0]:g}x the rows: {ours[0] / first[1]:.1f}x the time, "
            f"{ours[1] / first[2]:.1f}x the memory"
        )


if __name__ == "__main__":
    main()
