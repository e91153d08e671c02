"""Writes the tables, `frozen/` and `interface.json`: `python tests/release/freeze.py CHECKOUT`.

CHECKOUT holds the released code, commit f8d6ef4. Never run this to make a failing test pass.
The files are as the release wrote them, except that the host's name and boot id are replaced in each
database, and that the report, which is large and is never read again, is left out.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

HERE = Path(__file__).resolve().parent
NEUTRAL = Path("/tmp/hpsearch-release")  # A study stores the paths of its data and its output.


def sales(rows, seed):
    random = np.random.default_rng(seed)
    size, day = random.normal(10, 2, rows), random.integers(700, size=rows)
    colour, shop = random.integers(3, size=rows), random.integers(6, size=rows)
    signal = (size - 10) / 2 + (colour == 1) + shop / 5 + day / 2000 + random.normal(0, 0.2, rows)
    return pl.DataFrame(
        {
            "size": size.round(2),
            "age": pl.Series(random.exponential(3, rows).round(1)).scatter(np.arange(0, rows, 7), None),
            "listed": [date(2021, 1, 1) + timedelta(int(each)) for each in day],
            "colour": np.array(["red", "grün", "青"])[colour],
            "shop": [f"shop {each}" for each in shop],
            "price": (5000 + 1000 * signal).round(),
            "margin": (signal - 1).round(3),
            "sold": np.where(signal > 1, "sí", "no"),
            "grade": np.array(["low", "médium", "top"])[np.digitize(signal, [0.4, 1.5])],
        }
    )


def write_tables():
    sales(400, seed=0).write_csv(HERE / "inputs/sales.csv")
    new = sales(40, seed=1)
    new[0, "colour"], new[1, "shop"], new[2, "size"] = "never seen", "never seen", 40.0
    new[3, "colour"], new[4, "listed"], new[5, "size"] = None, None, None
    new.write_csv(HERE / "inputs/new.csv")


def released(checkout, *arguments):
    environment = os.environ | {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run([sys.executable, *arguments], cwd=NEUTRAL, env=environment, check=True)


def without_host(value):
    if not isinstance(value, dict):
        return value
    hidden = {"host": "elsewhere", "machine": "elsewhere"}
    if "place" in value:
        hidden["place"] = "elsewhere:" + value["place"].partition(":")[2]
    return {key: hidden.get(key) or without_host(inner) for key, inner in value.items()}


def replace_host(database):
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        for table in ("study_system_attributes", "trial_system_attributes"):
            for row, text in connection.execute(f"SELECT rowid, value_json FROM {table}").fetchall():
                if (value := without_host(json.loads(text))) != json.loads(text):
                    update = f"UPDATE {table} SET value_json = ? WHERE rowid = ?"
                    connection.execute(update, (json.dumps(value), row))
        connection.execute("VACUUM")  # Free pages still hold the old text.


def freeze(checkout, name):
    released(checkout, "-m", "hpsearch", "run", f"{name}.yaml", f"--output={name}")
    released(checkout, "-m", "hpsearch", "predict", name, "new.csv", "-o", f"{name}/predictions.csv")
    replace_host(NEUTRAL / name / "study.db")
    shutil.rmtree(HERE / "frozen" / name, ignore_errors=True)
    shutil.copytree(NEUTRAL / name, HERE / "frozen" / name, ignore=shutil.ignore_patterns("report.html"))


if __name__ == "__main__":
    checkout = Path(sys.argv[1]).resolve()
    write_tables()
    shutil.copytree(HERE / "inputs", NEUTRAL)
    try:
        for space in sorted(NEUTRAL.glob("*.yaml")):
            freeze(checkout, space.stem)
        released(checkout, HERE / "interface.py", HERE / "interface.json")
    finally:
        shutil.rmtree(NEUTRAL)
