"""Optuna and `model.fit`, as people write it: one process, SQLite, and a report each epoch."""

import keras
import optuna

from benchmarks.peers import network
from benchmarks.peers.task import Task


class Pruning(keras.callbacks.Callback):
    def __init__(self, trial: optuna.Trial) -> None:
        super().__init__()
        self.trial = trial

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        self.trial.report(logs["val_rmse"], epoch)
        if self.trial.should_prune():
            raise optuna.TrialPruned


def main() -> None:
    task = Task.from_command_line()
    data = task.load()
    keras.utils.set_random_seed(task.seed)

    def objective(trial: optuna.Trial) -> float:
        keras.backend.clear_session()
        task.suggest(trial)
        model = network.build(task, data, trial.params, tuned=False)
        history = network.fit(task, trial.params, model, [Pruning(trial)], **network.arrays(task, data))
        return min(history.history["val_rmse"])

    study = optuna.create_study(
        storage=f"sqlite:///{task.folder}/study.db", pruner=optuna.pruners.MedianPruner()
    )
    for params in task.trials:
        study.enqueue_trial(params)
    study.optimize(objective, n_trials=len(task.trials))


if __name__ == "__main__":
    main()
