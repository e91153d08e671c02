"""Times an epoch against `model.fit`, and a long trial against the machine's matrix rate, on one core.

    python benchmarks/epochs.py

The data is 12,800 training and 3,200 validation rows of 32 random numbers. Rivals take turns, so that a
noisy machine slows them alike.
"""

import os
import tempfile
import time
from collections.abc import Callable
from itertools import count, pairwise
from pathlib import Path
from statistics import median

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

from hpsearch.launchers.resources import worker_environment  # noqa: E402

os.environ.update(worker_environment(1))

import hpsearch.models.built_in.without_onednn  # noqa: E402, F401, I001
import keras  # noqa: E402
import numpy as np  # noqa: E402
import polars as pl  # noqa: E402
import tensorflow as tf  # noqa: E402
from hpsearch.trials.base import JobContext  # noqa: E402
from hpsearch.trials.context import TrialContext  # noqa: E402
from hpsearch.models.built_in.trainable import BuiltIn  # noqa: E402
from hpsearch.base.trial import Trial  # noqa: E402
from hpsearch.config.loading import load_settings  # noqa: E402
from hpsearch.models.built_in.mlp.fitting import MlpFitting  # noqa: E402
from hpsearch.models.built_in.trainer import MlpTrainer  # noqa: E402

TRAINING, VALIDATION, FEATURES = 12_800, 3_200, 32
NETWORKS = [([32], 128), ([64, 64], 128), ([64, 64], 32), ([128, 128], 128), ([256, 256, 256], 256)]
LONG_TRIAL_EPOCHS = 400

X = np.random.default_rng(0).normal(size=(TRAINING + VALIDATION, FEATURES)).astype(np.float32)
Y = np.sin(X[:, :4]).sum(axis=1)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def prepared(folder: Path, widths: list[int], batch_size: int):
    pl.DataFrame(X).with_columns(y=Y).write_parquet(folder / "rows.parquet")
    written = {
        "data": {"train": str(folder / "rows.parquet"), "label": "y", "validation": VALIDATION / len(X)},
        "space": {"hidden_units": widths, "batch_size": batch_size},
        "training": {"epochs": LONG_TRIAL_EPOCHS, "early_stopping_epochs": 0},
    }
    trainable, job = BuiltIn(load_settings([written])[0]), JobContext(folder, np.inf, list, list, ())
    settings = trainable.plan(job).settings
    trainable.set_up(job)
    return settings, settings.space.configure({}), trainable.dataset


def fit_epoch(widths: list[int], batch_size: int, steps_per_execution: int) -> Callable[[], float]:
    """The second epoch of a call, since the first pays for setting up the data."""
    hidden = [keras.layers.Dense(width, "relu") for width in widths]
    model = keras.Sequential([keras.Input((FEATURES,)), *hidden, keras.layers.Dense(1)])
    model.compile("adam", "mse", steps_per_execution=steps_per_execution)
    ends, held_out = [], (X[TRAINING:], Y[TRAINING:])
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))

    def run() -> float:
        model.fit(X[:TRAINING], Y[:TRAINING], batch_size, 2, 0, [clock], validation_data=held_out)
        return ends[-1] - ends[-2]

    return run


def compare_with_fit(folder: Path, widths: list[int], batch_size: int) -> None:
    settings, config, dataset = prepared(folder, widths, batch_size)
    fitting, epochs = MlpFitting(config, dataset, 0, settings), count(1)
    rivals = [
        fit_epoch(widths, batch_size, 1),
        fit_epoch(widths, batch_size, 50),
        lambda: seconds(lambda: fitting.run_epoch(next(epochs))),
    ]
    rounds = [[rival() for rival in rivals] for _ in range(6)]
    plain, grouped, ours = (1000 * median(times) for times in zip(*rounds[1:], strict=True))
    name = f"{'-'.join(map(str, widths))}, {batch_size}"
    print(f"{name:<18}{plain:9.0f}{grouped:23.0f}{ours:10.1f}")


def compare_with_matrix_rate(folder: Path, widths: list[int], batch_size: int) -> None:
    settings, config, dataset = prepared(folder, widths, batch_size)
    square = np.ones((1024, 1024), np.float32)
    tensor, products = tf.constant(square), []

    def between_epochs(_: object) -> bool:
        products.append((seconds(lambda: square @ square), seconds(lambda: tensor @ tensor)))
        return True

    context = TrialContext(Trial(0, {}, 0, None, config, settings.objective), between_epochs)
    took = seconds(lambda: MlpTrainer(settings, dataset)(context))
    first, *rest = (a * b for a, b in pairwise([FEATURES, *widths, 1]))
    # Forwards, and twice backwards: except in the first layer, whose inputs need no gradient.
    work = TRAINING * (4 * first + 6 * sum(rest)) + VALIDATION * 2 * (first + sum(rest))
    ours = LONG_TRIAL_EPOCHS * work / (took - np.sum(products)) / 1e9
    numpy, tensorflow = 2 * 1024**3 / np.mean(products, axis=0) / 1e9
    print(f"\nA trial of {LONG_TRIAL_EPOCHS} epochs, tracing and compiling included: {ours:.0f} GFLOP/s")
    print(f"A product of 1024 x 1024 matrices: {numpy:.0f} in NumPy, {tensorflow:.0f} in TensorFlow")
    print(f"Share of the faster: {ours / max(numpy, tensorflow):.0%}")


def main() -> None:
    print(f"{'ms an epoch':<18}{'model.fit':>9}{'+ steps_per_execution':>23}{'hpsearch':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for network in NETWORKS:
            compare_with_fit(Path(tempfile.mkdtemp(dir=folder)), *network)
        compare_with_matrix_rate(Path(folder), *NETWORKS[-1])


if __name__ == "__main__":
    main()
