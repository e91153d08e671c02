"""`predict`'s memory and start-up time, and `serve`'s answers to many clients at once.

    python benchmarks/serving.py MODEL_DIR ROWS.csv [--rows 1000000] [--clients 20]

ROWS.csv is repeated to that many rows, and to ten times as many.
Exits 1 if memory grows or an answer differs.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import polars as pl

HPSEARCH = [sys.executable, "-m", "hpsearch"]
REQUESTS_A_CLIENT, ROWS_A_REQUEST = 25, 10


def predict(model: Path, rows: Path, out: Path, *options: str) -> tuple[float, float]:
    """Peak resident megabytes, and seconds of CPU."""
    _, status, usage = os.wait4(
        subprocess.Popen([*HPSEARCH, "predict", model, rows, "-o", out, *options]).pid, 0
    )
    if status:
        sys.exit("predict failed.")
    return usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime


def memory_growth(model: Path, frame: pl.DataFrame, rows: int, folder: Path) -> float:
    peaks = []
    for count in (rows, 10 * rows):
        with (folder / "many.csv").open("wb") as file:
            for start in range(0, count, len(frame)):
                frame.head(count - start).write_csv(file, include_header=not start)
        peak, seconds = predict(
            model, folder / "many.csv", folder / "many.parquet", "--keep", frame.columns[0]
        )
        print(f"predict, {count:,} rows: {peak:.0f} MB, {seconds:.0f} s of CPU", flush=True)
        peaks.append(peak)
    return peaks[1] / peaks[0]


def start_up(model: Path, frame: pl.DataFrame, folder: Path) -> None:
    frame.head(100).write_csv(folder / "few.csv")
    copy = shutil.copytree(model, folder / "copy")
    info = json.loads((copy / "info.json").read_bytes())
    for name in (each for each in ("keras", "litert", "onnx") if each in info["formats"]):
        (copy / "info.json").write_text(json.dumps(info | {"formats": [name]}))
        peak, seconds = min(predict(copy, folder / "few.csv", folder / "out.csv") for _ in range(3))
        print(f"predict, 100 rows, {name}: {peak:.0f} MB, {seconds:.1f} s of CPU", flush=True)


def serves_the_same(model: Path, frame: pl.DataFrame, clients: int, folder: Path) -> bool:
    frame = frame.sample(clients * REQUESTS_A_CLIENT * ROWS_A_REQUEST, with_replacement=True, seed=0)
    frame.write_csv(folder / "asked.csv")
    predict(model, folder / "asked.csv", folder / "expected.parquet")
    expected = pl.read_parquet(folder / "expected.parquet")["prediction"]

    def ask(rows: pl.DataFrame) -> list[object]:
        with urlopen(
            f"{url}:predict", json.dumps({"inputs": rows.to_dict(as_series=False)}).encode()
        ) as answer:
            outputs = json.load(answer)["outputs"]
        return outputs["prediction"] if isinstance(outputs, dict) else outputs

    with subprocess.Popen(
        [*HPSEARCH, "serve", model, "--port=0"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url, started = server.stdout.readline().strip(), time.perf_counter()
            with ThreadPoolExecutor(clients) as threads:
                answers = list(threads.map(ask, frame.iter_slices(ROWS_A_REQUEST)))
            seconds = time.perf_counter() - started
        finally:
            server.terminate()
    served = pl.Series(np.concatenate(answers)).cast(expected.dtype)
    same = np.isclose(served, expected, 1e-4, 1e-4) if expected.dtype.is_float() else served == expected
    print(
        f"serve, {clients} clients: {same.sum():,} of {len(same):,} rows agree, "
        f"{len(answers) / seconds:.0f} requests/s"
    )
    return bool(same.all())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("table")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--clients", type=int, default=20)
    options = parser.parse_args()
    frame = pl.read_csv(options.table, infer_schema=False)
    with tempfile.TemporaryDirectory() as folder:
        start_up(options.model, frame, Path(folder))
        agrees = serves_the_same(options.model, frame, options.clients, Path(folder))
        growth = memory_growth(options.model, frame, options.rows, Path(folder))
    print(f"Ten times the rows take {growth:.2f} times the memory.")
    sys.exit(not agrees or growth > 1.15)


if __name__ == "__main__":
    main()
