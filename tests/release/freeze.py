"""Writes the tables, `frozen/` and `interface.json`: `python tests/release/freeze.py CHECKOUT`.

CHECKOUT is a clone at one of `RELEASES`. Never run this to make a failing test pass.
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
RELEASES = {
    "f8d6ef4": ["classes", "ensemble", "regression", "user_model"],
    "357a2f5": [
        "builtin",
        "command",
        "families_intervals",
        "families_threshold",
        "function",
        "paused",
        "paused_command",
    ],
}
"""The space files that each was run on, the latest release last."""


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


def with_reviews(frame):
    """A column of free text, which tells something of the price and of whether it sold."""
    random, words = np.random.default_rng(2), ["came", "on", "time", "in", "a", "box", "très", "bien", "ok"]
    is_liked = frame["margin"].to_numpy() + random.normal(0, 0.5, len(frame)) > 0
    reviews = [" ".join([*random.choice(words, 5), "great" if each else "poor"]) for each in is_liked]
    return frame.with_columns(review=pl.Series(reviews))


def write_tables():
    sales(400, seed=0).write_csv(HERE / "inputs/sales.csv")
    with_reviews(sales(400, seed=0)).write_csv(HERE / "inputs/reviews.csv")
    new = sales(40, seed=1)
    new[0, "colour"], new[1, "shop"], new[2, "size"] = "never seen", "never seen", 40.0
    new[3, "colour"], new[4, "listed"], new[5, "size"] = None, None, None
    with_reviews(new).write_csv(HERE / "inputs/new.csv")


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
    if (NEUTRAL / name / "best/model.keras").exists():
        released(checkout, "-m", "hpsearch", "predict", name, "new.csv", "-o", f"{name}/predictions.csv")
    replace_host(NEUTRAL / name / "study.db")
    shutil.rmtree(HERE / "frozen" / name, ignore_errors=True)
    shutil.copytree(NEUTRAL / name, HERE / "frozen" / name, ignore=shutil.ignore_patterns("report.html"))


if __name__ == "__main__":
    checkout = Path(sys.argv[1]).resolve()
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=checkout, text=True)[:7]
    write_tables()
    shutil.copytree(HERE / "inputs", NEUTRAL)
    try:
        for name in RELEASES[commit]:
            freeze(checkout, name)
        if commit == list(RELEASES)[-1]:  # It has all that the earlier ones let users name.
            released(checkout, HERE / "interface.py", HERE / "interface.json")
    finally:
        shutil.rmtree(NEUTRAL)
