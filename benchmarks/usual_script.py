"""Optuna glued to `model.fit`, as people write it. `speed.py` has it replay the trials of a search."""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import optuna
import polars as pl

replay_file = Path(sys.argv[1])
replay = json.loads(replay_file.read_text())
data, space = replay["data"], replay["space"]


def arrays(paths: list[str]) -> tuple[np.ndarray, np.ndarray]:
    table = pl.concat([pl.read_csv(path) for path in paths]).cast(pl.Float32)
    return table.drop(data["label"]).to_numpy(), table[data["label"]].to_numpy()


(x, y), (x_val, y_val) = arrays(data["train"]), arrays(data["validation"])
x, x_val = (x - x.mean(0)) / x.std(0), (x_val - x.mean(0)) / x.std(0)


class Report(keras.callbacks.Callback):
    def __init__(self, trial: optuna.Trial) -> None:
        super().__init__()
        self.trial = trial

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        self.trial.report(logs["val_rmse"], epoch + 1)
        self.trial.should_prune()  # Asked as usual, but the replay decides how long a trial runs.


def objective(trial: optuna.Trial) -> float:
    keras.backend.clear_session()
    shape = space["hidden_units"]
    units = shape["units"]
    model = keras.Sequential([keras.Input((x.shape[1],))])
    for index in range(trial.suggest_int("layers", shape["layers"]["min"], shape["layers"]["max"])):
        width = trial.suggest_int(f"units_{index}", units["min"], units["max"], log=True)
        model.add(keras.layers.Dense(width, activation=shape["activation"]))
    model.add(keras.layers.Dense(1))
    rates = space["learning_rate"]
    rate = trial.suggest_float("learning_rate", rates["min"], rates["max"], log=True)
    model.compile(
        getattr(keras.optimizers, trial.suggest_categorical("optimizer", space["optimizer"]))(rate),
        getattr(keras.losses, trial.suggest_categorical("loss", space["loss"]))(),
        metrics=[keras.metrics.RootMeanSquaredError(name="rmse")],
    )
    history = model.fit(
        x,
        y,
        batch_size=space["batch_size"],
        epochs=replay["trials"][trial.number]["epochs"],
        validation_data=(x_val, y_val),
        callbacks=[Report(trial)],
        verbose=0,
    )
    return min(history.history["val_rmse"])


study = optuna.create_study(
    storage=f"sqlite:///{replay_file.with_name('usual.db')}",
    sampler=optuna.samplers.RandomSampler(0),
    pruner=optuna.pruners.MedianPruner(),
)
for replayed in replay["trials"]:
    study.enqueue_trial(replayed["params"])
study.optimize(objective, n_trials=len(replay["trials"]))
