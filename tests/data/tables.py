"""Small tables for the tests, and short ways to load them."""

import csv
import io
import random
from datetime import datetime, timedelta

import numpy as np

from hpsearch.tabular.data import writing
from hpsearch.tabular.data.new_rows import as_examples, request_for
from hpsearch.tabular.data.readers.sources import read_source
from hpsearch.tabular.data.table import load_table
from hpsearch.tabular.settings.data import DataSettings
from hpsearch.tabular.settings.sources import as_rows


def trips(count=60, seed=0):
    """One column of each kind, as Python values. None is missing."""
    draw = random.Random(seed)
    start = datetime(2022, 1, 13)
    rows = [
        {
            "miles": round(draw.uniform(0, 30), 2),
            "price": round(draw.uniform(-3000, 90000), 2) if row % 7 else None,
            "riders": draw.randint(1, 4000),
            "town": draw.choice(
                ["Zürich", "São Paulo", "None", "NA", "Smith, Jones", 'the "Loop"', "a;b", None]
            ),
            "zone": draw.choice(["01234", "00501", "90210"]),
            "member": draw.choice([True, False]) if row % 9 else None,
            "start": start + timedelta(minutes=draw.randrange(600 * 24 * 60) if row else 30),
            "fare": round(draw.uniform(3, 2500), 2),
        }
        for row in range(count)
    ]
    return {name: [row[name] for row in rows] for name in rows[0]}


def csv_text(columns, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n", **dialect})
    writer.writerows([list(columns), *zip(*columns.values(), strict=True)])
    return text.getvalue()


def write(folder, content, name="table.csv"):
    """`content` is bytes, text, or a mapping of columns."""
    content = csv_text(content) if isinstance(content, dict) else content
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def load(folder, content, **settings):
    return load_table(DataSettings(**{"train": write(folder, content), "label": "y", **settings}))


def with_label(**columns):
    """These columns, a harmless number `x`, and a regression label `y`."""
    count = len(next(iter(columns.values())))
    noise = np.random.default_rng(0).normal(size=(2, count)).round(2)
    return {"x": noise[0].tolist(), "y": noise[1].tolist(), **columns}


def feature(table, name):
    return next(each for each in table.features if each.column == name)


def arrays(table, folder):
    dataset = table.encode(folder, ["robust"])
    parts = [dataset.numbers("robust"), dataset.categories(), dataset.labels(), dataset.folds()]
    return [part.tolist() for part in parts]


def write_csv(columns, path):
    writing._write_csv([columns], path)


def read_examples(source, encoding, *, labelled, options=None):
    """The rows that a trained model is given, all in one batch."""
    request = request_for(encoding, labelled=labelled, options=options)
    return as_examples(read_source(as_rows(source), request), encoding, request)
