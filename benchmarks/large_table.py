"""Trains on a table four times larger than a cap on each process's memory.

    python benchmarks/large_table.py [--cap-mb 1536] [--columns 200] [--table FILE]

Writes a Parquet file of random float32 numbers into TMPDIR, which needs room for twice the table, and runs
one trial of one epoch on it. The cap is not enforced but checked, against the kernel's record of each
process's peak resident memory (VmHWM). That counts mapped files and libraries too, which a control group
could reclaim. Linux only. Exits 1 if a process passes the cap, or the model learns nothing.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import parquet

MB = 2**20
GROUP_ROWS = 50_000


def write_table(path: Path, size: int, columns: int) -> None:
    """The label has a deviation of 1, of which 0.1 is noise."""
    random = np.random.default_rng(0)
    names = [*(f"x{at}" for at in range(columns)), "y"]
    schema = pa.schema([(name, pa.float32()) for name in names])
    groups = -(-size // (4 * columns * GROUP_ROWS))
    with parquet.ParquetWriter(
        path, schema, compression="none", use_dictionary=False, write_statistics=False
    ) as writer:
        for _ in range(groups):
            values = random.random((columns, GROUP_ROWS), np.float32)
            signal = (values[:12].sum(axis=0) - 6) * np.sqrt(0.99)
            label = (signal + random.normal(0, 0.1, GROUP_ROWS)).astype(np.float32)
            writer.write_table(pa.table([*values, label], schema=schema))


def peak_bytes(process: psutil.Process) -> int:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) * 1024 if found else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cap-mb", type=int, default=1536)
    parser.add_argument("--columns", type=int, default=200)
    parser.add_argument("--table", type=Path, help="keep the table here, and use it again if it exists")
    options = parser.parse_args()
    cap = options.cap_mb * MB

    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as result:
        table, space = (options.table or Path(name, "table.parquet")).resolve(), Path(name, "space.yaml")
        if not table.exists():
            write_table(table, 4 * cap, options.columns)
        size, shape = table.stat().st_size, parquet.read_metadata(table)
        print(
            f"table: {shape.num_rows:,} rows x {shape.num_columns} columns, {size / MB:,.0f} MB", flush=True
        )
        settings = {
            "data": {"train": str(table), "label": "y"},
            "space": {"hidden_units": [8], "batch_size": 2048, "learning_rate": 0.005},
            "training": {"epochs": 1},
            "study": {"trials": 1, "workers": 1},
            "export": {"formats": ["keras"]},
            "output": "out",
        }
        space.write_text(json.dumps(settings))
        words = [sys.executable, "-m", "hpsearch", "run", str(space), "--no-export", "--json"]
        command, peaks, started = psutil.Popen(words, stdout=result), {}, time.monotonic()
        while command.poll() is None:
            with suppress(psutil.Error, OSError):  # Processes come and go as we look.
                for process in [command, *command.children(recursive=True)]:
                    peaks[process.pid] = max(peaks.get(process.pid, 0), peak_bytes(process))
            time.sleep(0.1)
        if command.returncode:
            raise subprocess.CalledProcessError(command.returncode, words)
        result.seek(0)
        error = json.load(result)["best"]["value"]

    parent, worker = peaks.pop(command.pid), max(peaks.values())
    print(f"cap: {options.cap_mb:,} MB; the table is {size / cap:.2f} times that")
    print(f"peak resident memory: worker {worker / MB:,.0f} MB, parent {parent / MB:,.0f} MB")
    print(f"validation RMSE: {error:.3f} (a constant scores 1, and the noise is 0.1)")
    print(f"wall clock: {time.monotonic() - started:.0f} s")
    sys.exit(size < 4 * cap or max(parent, worker) > cap or error > 0.5)


if __name__ == "__main__":
    main()
