"""KerasTuner with early stopping, and on several cores a chief on loopback and one worker a core.

It has no pruner. Its Hyperband draws configurations of its own, so it cannot run the same trials.
"""

import multiprocessing
import os
import socket
from typing import Any

import keras
import keras_tuner

from benchmarks.peers import network
from benchmarks.peers.task import Task


class GivenTrials(keras_tuner.Oracle):
    def __init__(self, trials: list[dict[str, Any]]) -> None:
        objective = keras_tuner.Objective("val_rmse", "min")
        # A diverged trial counts as failed, and three in a row would end the search.
        super().__init__(objective, max_trials=len(trials), max_consecutive_failed_trials=len(trials) + 1)
        self.given = trials

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        return {"status": "RUNNING", "values": dict(self.given[int(trial_id)])}


class Networks(keras_tuner.HyperModel):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task, self.data = task, task.load()

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        return network.build(self.task, self.data, self.params(hp), tuned=True)

    def fit(self, hp: keras_tuner.HyperParameters, model: keras.Model, callbacks: list, **inputs: Any) -> Any:
        return network.fit(self.task, self.params(hp), model, callbacks, **inputs)

    def params(self, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        space = self.task.space
        shape, rates = space["hidden_units"], space["learning_rate"]
        layers = hp.Int("layers", shape["layers"]["min"], shape["layers"]["max"])
        widths = shape["units"]["min"], shape["units"]["max"]
        return {
            "layers": layers,
            **{
                f"units_{index}": hp.Int(f"units_{index}", *widths, sampling="log") for index in range(layers)
            },
            "learning_rate": hp.Float("learning_rate", rates["min"], rates["max"], sampling="log"),
            "optimizer": hp.Choice("optimizer", space["optimizer"]),
            "loss": hp.Choice("loss", space["loss"]),
        }


def search(task: Task, name: str) -> None:
    os.environ["KERASTUNER_TUNER_ID"] = name
    keras.utils.set_random_seed(task.seed)
    networks = Networks(task)
    tuner = keras_tuner.Tuner(GivenTrials(task.trials), networks, directory=task.folder)
    tuner.search(**network.pipelines(task, networks.data))


def main() -> None:
    task = Task.from_command_line()
    if task.workers == 1:
        search(task, "tuner0")
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ.update(KERASTUNER_ORACLE_IP="127.0.0.1", KERASTUNER_ORACLE_PORT=str(port))
    # Forked, so that TensorFlow is imported once.
    fork = multiprocessing.get_context("fork")
    names = ["chief", *(f"tuner{index}" for index in range(task.workers))]
    chief, *workers = (fork.Process(target=search, args=(task, name)) for name in names)
    for process in (chief, *workers):
        process.start()
    for worker in workers:
        worker.join()
    chief.terminate()  # It would sleep up to 20 s before it noticed the end.
    chief.join()


if __name__ == "__main__":
    main()
