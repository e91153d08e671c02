"""Memory and disk use over a long search of real Keras trials.

    python benchmarks/memory.py SPACE.yaml [--trials 500] [--workers 1] [--epochs 3]

Runs `hpsearch run --no-export`, and samples the resident memory of all its processes, and the size of its
output and temporary files apart from the database. Exits 1 if either grows.
"""

import argparse
import os
import re
import sqlite3
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

import psutil

MB = 2**20


def results_in(database: Path) -> int:
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
        return connection.execute("SELECT count(*) FROM trials WHERE state != 'RUNNING'").fetchone()[0]


def resident_bytes(command: psutil.Process) -> int:
    return sum(process.memory_info().rss for process in [command, *command.children(recursive=True)])


def disk_bytes(folder: Path) -> int:
    """The report is left out: it is written once, at the end."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return sum(path.stat().st_size for path in files if not re.search(r"study\.db|report", path.name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space")
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=3, help="memory is lost by the trial, not by the epoch")
    options = parser.parse_args()

    memory, disk = defaultdict(int), defaultdict(int)
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "output")
        words = ["run", options.space, "--no-export", f"--output={output}", f"--trials={options.trials}"]
        words += [f"--workers={options.workers}", f"--set=training.epochs={options.epochs}"]
        with tempfile.TemporaryFile("w+") as log:
            command = psutil.Popen(
                [sys.executable, "-m", "hpsearch", *words],
                env=os.environ | {"TMPDIR": scratch},
                stdout=log,
                stderr=log,
            )
            while command.poll() is None:
                with suppress(psutil.Error, sqlite3.Error, OSError):  # Things come and go as we look.
                    fifth = min(results_in(output / "study.db") * 5 // options.trials, 4)
                    memory[fifth] = max(memory[fifth], resident_bytes(command))
                    disk[fifth] = max(disk[fifth], disk_bytes(Path(scratch)))
                time.sleep(0.25)
            if command.returncode:
                log.seek(0)
                sys.exit(log.read()[-2000:])

    print("trials      peak memory   peak disk")
    size = options.trials // 5
    for fifth in range(5):
        trials = f"{fifth * size + 1}-{(fifth + 1) * size}"
        print(f"{trials:<10}  {memory[fifth] / MB:8.0f} MB  {disk[fifth] / MB:7.1f} MB")
    print(f"last fifth / second fifth: memory {memory[4] / memory[1]:.2f}, disk {disk[4] / disk[1]:.2f}")
    # The one checkpoint that is kept changes size with the best network.
    sys.exit(memory[4] > 1.2 * memory[1] or disk[4] > disk[1] + 2 * MB)


if __name__ == "__main__":
    main()
