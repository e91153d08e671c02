"""Records the learning curve of every configuration of a grid, for each table and a convolutional model.

    python -m benchmarks.methods.record SUITE CURVES [NAME...]

SUITE holds index.json, with each table's task and label, and NAME/train.csv.gz. CURVES gets NAME.json, and
what is already there is kept. It takes about 13 minutes of one core.
"""

import argparse
import itertools
import json
import math
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

ROWS, EPOCHS = 1000, 32
_NETWORKS = {
    "learning_rate": [3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1],
    "width": [16, 40, 96],
    "layers": [1, 2, 3],
    "dropout": [0, 0.15, 0.3],
    "scaling": ["quantile", "robust"],
}
GRIDS = {
    "constant": _NETWORKS | {"schedule": ["constant"], "epochs": [EPOCHS]},
    "cosine": _NETWORKS | {"schedule": ["cosine"], "epochs": [EPOCHS]},
    # As in the built-in space, the length of the schedule is searched too.
    "lengths": _NETWORKS
    | {"width": [24, 96], "layers": [1, 3], "dropout": [0, 0.2], "schedule": ["cosine"]}
    | {"epochs": [12, 24, 48]},
    "convolutional": {
        "learning_rate": _NETWORKS["learning_rate"],
        "filters": [4, 8, 16],
        "dropout": [0, 0.2, 0.4],
        "weight_decay": [0.01, 0.1, 1],
        "schedule": ["constant", "cosine"],
        "epochs": [24],
    },
}
CHOOSING = {
    "airfoil": "constant",
    "segment": "cosine",
    "concrete": "lengths",
    "magic": "constant",
    "abalone": "cosine",
    "online_shoppers": "lengths",
}
REPORTED = {
    "protein": "constant",
    "wine_quality": "cosine",
    "splice": "lengths",
    "students_dropout": "constant",
    "coupon": "cosine",
    "qsar_fish": "lengths",
    "digits": "convolutional",
}
"""The halves were fixed before any curve was recorded. Nothing is chosen on this one."""


def table_trainer(suite: Path, name: str, folder: Path):
    """A function from a configuration and a seed to the validation loss after each epoch."""
    from hpsearch.base.trial import Decision, Trial
    from hpsearch.config.loading import load_settings
    from hpsearch.models.built_in.trainer import MlpTrainer
    from hpsearch.models.settings.space import Space
    from hpsearch.trials.base import JobContext, trainable_for
    from hpsearch.trials.context import TrialContext

    about = json.loads((suite / "index.json").read_text())[name]
    rows = pl.read_csv(suite / name / "train.csv.gz", infer_schema=False)
    rows.sample(min(ROWS, len(rows)), seed=0).write_csv(folder / "rows.csv")
    written = {
        "data": {"train": str(folder / "rows.csv"), "label": about["label"], "task": about["task"]},
        "objective": "loss",
        "space": {"scaling": _NETWORKS["scaling"]},
        "training": {"early_stopping_epochs": 0},
        "output": str(folder / "out"),
    }
    trainable = trainable_for(load_settings([written], ["data.validation=0.3"])[0])

    def run_here(jobs):
        return [job() for job in jobs]

    job = JobContext(folder, math.inf, run_here, run_here, ())
    trainable.plan(job)
    trainable.set_up(job)
    trainer = MlpTrainer(trainable.settings, trainable.dataset)

    def train(seed, width, layers, **others):
        warmup = 0.05 if others["schedule"] == "cosine" else 0
        space = Space.model_validate(
            {"hidden_units": [width] * layers, "batch_size": 64, "warmup": warmup} | others
        )
        curve = []

        def keep(report):
            curve.append(report.value)
            return Decision.CONTINUE

        trainer(TrialContext(Trial(0, {}, seed, None, space.configure({}), "loss"), keep))
        return curve

    return train


def digits_trainer():
    """Two convolutions on scikit-learn's digits. Each shape of network is traced once."""
    import functools

    import keras
    import tensorflow as tf
    from sklearn.datasets import load_digits

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    x, y = tf.constant(digits.images[order, ..., None] / 16, tf.float32), tf.constant(digits.target[order])
    steps, batch = 12, 64
    loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def build(filters, dropout):
        return keras.Sequential(
            [
                keras.Input((8, 8, 1)),
                keras.layers.Conv2D(filters, 3, activation="relu"),
                keras.layers.Conv2D(2 * filters, 3, activation="relu"),
                keras.layers.Flatten(),
                keras.layers.Dropout(dropout),
                keras.layers.Dense(10),
            ]
        )

    @functools.cache
    def traced(filters, dropout, weight_decay):
        model, optimizer = build(filters, dropout), keras.optimizers.AdamW(weight_decay=weight_decay)
        optimizer.build(model.trainable_variables)

        @tf.function
        def run_epoch(batches, rates):
            for step in tf.range(steps):
                optimizer.learning_rate.assign(rates[step])
                with tf.GradientTape() as tape:
                    logits = model(tf.gather(x, batches[step]), training=True)
                    loss = loss_of(tf.gather(y, batches[step]), logits)
                optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
            return loss_of(y[-500:], model(x[-500:]))

        return model, optimizer, run_epoch

    def train(seed, learning_rate, filters, dropout, weight_decay, schedule, epochs):
        keras.utils.set_random_seed(seed)
        model, optimizer, run_epoch = traced(filters, dropout, weight_decay)
        model.set_weights(build(filters, dropout).get_weights())
        for variable in optimizer.variables:
            variable.assign(tf.zeros_like(variable))
        done = (np.arange(epochs * steps, dtype=np.float32).reshape(epochs, steps) + 0.5) / (epochs * steps)
        factors = (1 + np.cos(np.pi * done)) / 2 if schedule == "cosine" else np.ones_like(done)
        random = np.random.default_rng(seed)
        return [
            float(run_epoch(random.permutation(steps * batch).reshape(steps, batch), learning_rate * each))
            for each in factors
        ]

    return train


def record(grid, train):
    """The curves, in the order of `itertools.product`. Each configuration has a seed of its own."""
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    return {"grid": grid, "curves": [train(seed, **point) for seed, point in enumerate(points)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("curves", type=Path)
    parser.add_argument("names", nargs="*", default=[*CHOOSING, *REPORTED])
    arguments = parser.parse_args()
    for variable in ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
        os.environ.setdefault(variable, "1")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    arguments.curves.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        if (path := arguments.curves / f"{name}.json").exists():
            continue
        started = time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            is_table = name != "digits"
            train = table_trainer(arguments.suite, name, Path(folder)) if is_table else digits_trainer()
            path.write_text(json.dumps(record(GRIDS[(CHOOSING | REPORTED)[name]], train)))
        print(f"{name}: {time.process_time() - started:.0f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
