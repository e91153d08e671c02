"""How soon a model answers, from Python, the command line and HTTP, beside LightGBM on the same table.

    python benchmarks/answers.py MODEL_DIR ROWS.csv

ROWS.csv has the label, since LightGBM is trained on it with its defaults. Times are processor time, and the
clock's in brackets. A start is the best of three, and one row the median of a few hundred.
"""

import argparse
import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import psutil

ROWS, MANY_ROWS = 300, 50_000
OURS = "import sys, polars, hpsearch; hpsearch.load(sys.argv[1]).predict(polars.read_csv(sys.argv[2])[:1])"
PEER = """
import sys, lightgbm, pandas
model = lightgbm.Booster(model_file=sys.argv[1])
rows = pandas.read_csv(sys.argv[2], dtype=dict.fromkeys(sys.argv[3:], "category"))
print(model.predict(rows))
"""


def starting(name: str, *arguments: object) -> None:
    def run() -> tuple[float, float, float]:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{name} failed.")
        return usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss / 1024

    print("{}: {:.2f} s ({:.2f} s), {:.0f} MB".format(name, *min(run() for _ in range(3))), flush=True)


def each_of(name: str, call: Callable[[object], object], inputs: Sequence[object]) -> None:
    def timed(given: object) -> tuple[float, float]:
        used, started = time.process_time(), time.perf_counter()
        call(given)
        return time.process_time() - used, time.perf_counter() - started

    call(inputs[0])
    used, clock = (1000 * median(each) for each in zip(*map(timed, inputs), strict=True))
    print(f"{name}: {used:.2f} ms ({clock:.2f} ms)", flush=True)


def serving(model: Path, rows: Sequence[dict[str, object]]) -> None:
    command = [sys.executable, "-m", "hpsearch", "serve", model, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            url, process = urlsplit(server.stdout.readline().strip()), psutil.Process(server.pid)
            connection, clock = http.client.HTTPConnection(url.netloc), []
            before = sum(process.cpu_times()[:2])
            for row in rows:
                started = time.perf_counter()
                connection.request("POST", f"{url.path}:predict", json.dumps({"instances": [row]}).encode())
                assert "predictions" in json.load(connection.getresponse())
                clock.append(time.perf_counter() - started)
            used = (sum(process.cpu_times()[:2]) - before) / len(rows)
            megabytes = process.memory_info().rss / 2**20
        finally:
            server.terminate()
    print(f"serve, one row: {1000 * used:.2f} ms ({1000 * median(clock):.2f} ms), {megabytes:.0f} MB")


def train_peer(folder: Path, table: Path, scratch: Path) -> None:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    import lightgbm
    import pandas

    info, frame = json.loads((folder / "info.json").read_bytes()), pandas.read_csv(table)
    frame = frame.dropna(subset=info["label"])
    rows = frame[list(info["inputs"])].astype(dict.fromkeys(info["vocabularies"], "category"))
    kind = lightgbm.LGBMClassifier if info["classes"] else lightgbm.LGBMRegressor
    kind(verbose=-1).fit(rows, frame[info["label"]]).booster_.save_model(scratch / "peer.txt")
    rows.head(10).to_csv(scratch / "few.csv", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("table", type=Path)
    folder, table = vars(parser.parse_args()).values()
    info = json.loads((folder / "info.json").read_bytes())
    with tempfile.TemporaryDirectory() as name:
        with ProcessPoolExecutor(1) as pool:
            pool.submit(train_peer, folder, table, scratch := Path(name)).result()
        few, categories = scratch / "few.csv", info["vocabularies"]
        starting("Python, to the first answer", "-c", OURS, folder, few)
        starting("predict, 10 rows", "-m", "hpsearch", "predict", folder, few)
        starting("LightGBM, a script for 10 rows", "-c", PEER, scratch / "peer.txt", few, *categories)

        import lightgbm
        import pandas
        import polars

        import hpsearch

        model, peer = hpsearch.load(folder), lightgbm.Booster(model_file=scratch / "peer.txt")
    frame = polars.read_csv(table, infer_schema_length=None).select(*info["inputs"])
    frame = frame.sample(MANY_ROWS, with_replacement=True, seed=0)
    plain = pandas.DataFrame(frame.to_dict(as_series=False))
    typed = plain.astype(dict.fromkeys(categories, "category"))
    coded = typed.apply(lambda each: each.cat.codes if each.dtype == "category" else each).to_numpy(float)
    warnings.simplefilter("ignore", hpsearch.DataWarning)
    for name, predict, rows in (
        ("Polars", model.predict, frame),
        ("pandas", model.predict, plain),
        ("pandas, LightGBM", peer.predict, typed),
        ("an encoded array, LightGBM", peer.predict, coded),
    ):
        each_of(f"one row of {name}", predict, [rows[at : at + 1] for at in range(ROWS)])
        each_of(f"{MANY_ROWS:,} rows of {name}", predict, [rows])
    each_of("one row, explained", partial(model.predict, explain=True), [frame[at] for at in range(30)])
    serving(folder, frame.head(ROWS).to_dicts())


if __name__ == "__main__":
    main()
