"""The Keras code that the peers share."""

import math
import pickle
import time
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from benchmarks.peers.task import Data, Task


def build(task: Task, data: Data, params: dict[str, Any], *, tuned: bool) -> keras.Model:
    x, activation = data.train[0], task.space["hidden_units"]["activation"]
    hidden = [keras.layers.Dense(params[f"units_{index}"], activation) for index in range(params["layers"])]
    model = keras.Sequential([keras.Input(x.shape[1:]), *hidden, keras.layers.Dense(1)])
    model.compile(
        getattr(keras.optimizers, params["optimizer"])(params["learning_rate"]),
        getattr(keras.losses, params["loss"])(),
        metrics=[keras.metrics.RootMeanSquaredError(name="rmse")],
        # No `jit_compile`: it takes longer to compile than it saves in a trial this short.
        steps_per_execution=math.ceil(len(x) / task.space["batch_size"]) if tuned else 1,
    )
    return model


def arrays(task: Task, data: Data) -> dict[str, Any]:
    """The usual arguments for `fit`."""
    x, y = data.train
    return {"x": x, "y": y, "batch_size": task.space["batch_size"], "validation_data": data.held_out}


def pipelines(task: Task, data: Data) -> dict[str, Any]:
    """Faster arguments for `fit`: prefetched batches, and all the validation rows in one."""
    shuffled = tf.data.Dataset.from_tensor_slices(data.train).shuffle(len(data.train[0]))
    return {
        "x": shuffled.batch(task.space["batch_size"]).prefetch(tf.data.AUTOTUNE),
        "validation_data": tf.data.Dataset.from_tensors(data.held_out),
        "shuffle": False,
    }


def fit(task: Task, params: dict[str, Any], model: keras.Model, callbacks: list, **inputs: Any) -> Any:
    """Trains with early stopping, and leaves a record of the trial however it ends."""
    number, best = task.trials.index(params), _BestEpoch()
    stopping = keras.callbacks.EarlyStopping("val_rmse", patience=task.patience or task.epochs, mode="min")
    try:
        return model.fit(**inputs, epochs=task.epochs, callbacks=[best, stopping, *callbacks], verbose=0)
    finally:
        record = {"number": number, "ended": time.time(), "epochs": best.epochs, "value": best.value}
        Path(task.folder, f"{number}.trial").write_bytes(pickle.dumps(record | {"weights": best.weights}))


class _BestEpoch(keras.callbacks.Callback):
    """Keeps the weights, as `restore_best_weights` would, and stops a trial that diverges."""

    def __init__(self) -> None:
        super().__init__()
        self.epochs, self.value, self.weights = 0, math.inf, None

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        self.epochs = epoch + 1
        if logs["val_rmse"] < self.value:
            self.value, self.weights = logs["val_rmse"], self.model.get_weights()
        elif not math.isfinite(logs["val_rmse"]):
            self.model.stop_training = True
