"""Small seeded tables with a known signal, and settings and data sets made from them."""

import math

import numpy as np
import polars as pl

from hpsearch.base.trial import Trial
from hpsearch.config.loading import load_settings
from hpsearch.trials.base import JobContext, trainable_for

COLOURS = ["red", "grün", "青", "[UNK]"]
LABELS = {"regression": "price", "binary": "sold", "multiclass": "grade"}


def table(rows=300, seed=0, colours=COLOURS):
    random = np.random.default_rng(seed)
    size, noise = random.normal(10, 2, rows), random.normal(0, 1, rows)
    colour, shop = random.integers(len(colours), size=rows), random.integers(6, size=rows)
    signal = (size - 10) / 2 + (colour == 1) + shop / 5 + noise / 5
    return pl.DataFrame(
        {
            "size": size,
            "age": pl.Series(random.exponential(3, rows)).scatter(np.arange(0, rows, 7), None),
            "colour": np.array(colours)[colour],
            "shop": [f"shop {each}" for each in shop],
            "price": 5000 + 1000 * signal,
            "sold": np.where(signal > 0.8, "sí", "no"),
            "grade": np.array(["low", "médium", "top"])[np.digitize(signal, [0.2, 1.3])],
        }
    )


def space_file(folder, task="regression", frame=None):
    """The first layer of a space file, for a table written into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    (table() if frame is None else frame).write_csv(folder / "table.csv")
    features = {"numeric": ["size", "age"], "one_hot": ["colour"], "embedding": ["shop"]}
    return {
        "data": {"train": str(folder / "table.csv"), "label": LABELS[task], "features": features},
        "space": {"hidden_units": [8], "learning_rate": 0.02, "batch_size": 32},
        "training": {"epochs": 4},
        "export": {"formats": ["keras", "saved_model"]},
        "output": str(folder / "out"),
    }


def prepared(folder, *layers, task="regression", frame=None):
    """Settings, their one configuration, and the encoded rows."""
    trainable = set_up(load_settings([space_file(folder, task, frame), *layers])[0], folder / "arrays")
    return trainable.settings, trainable.settings.space.configure({}), trainable.dataset


def only_trial(settings, seed=0, checkpoint=None):
    return Trial(0, {}, seed, checkpoint, settings.space.configure({}), settings.objective)


def set_up(settings, folder):
    """The trainable, with what it needs of workers done in this process."""

    def run_here(jobs):
        return [job() for job in jobs]

    folder.mkdir(parents=True, exist_ok=True)
    job = JobContext(folder, math.inf, run_here, run_here, (), is_remote=bool(settings.ray.address))
    trainable = trainable_for(settings)
    trainable.plan(job)
    trainable.set_up(job)
    return trainable


RICH_SPACES = {
    "heads and bins": {
        "hidden_units": [8, 6],
        "heads": 3,
        "numeric_embedding": {"piecewise_linear": {"bins": 5, "size": 3}},
        "scaling": "quantile",
        "normalization": "batch",
        "dropout": 0.1,
        "residual": True,
        "schedule": "cosine",
    },
    "periodic": {
        "hidden_units": [8, 8],
        "numeric_embedding": {"periodic": {"frequencies": 4, "size": 3}},
        "scaling": "standard",
        "normalization": "layer",
        "residual": True,
        "l1": 1e-5,
        "warmup": 0.2,
    },
    "linear": {"hidden_units": [], "heads": 2, "learning_rate": 0.05},
}
