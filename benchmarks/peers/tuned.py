"""The usual script, tuned: one process a core, `steps_per_execution`, and `tf.data`.

The study is in a journal file, which is Optuna's advice for several processes on one machine.
"""

import multiprocessing

import keras
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from benchmarks.peers import network
from benchmarks.peers.task import Task
from benchmarks.peers.usual import Pruning


def open_study(task: Task) -> optuna.Study:
    storage = JournalStorage(JournalFileBackend(f"{task.folder}/journal.log"))
    return optuna.create_study(
        study_name="tuned", storage=storage, pruner=optuna.pruners.MedianPruner(), load_if_exists=True
    )


def work(task: Task) -> None:
    data = task.load()
    keras.utils.set_random_seed(task.seed)
    inputs = network.pipelines(task, data)

    def objective(trial: optuna.Trial) -> float:
        if trial.number >= len(task.trials):  # `n_trials` is per process, and `MaxTrialsCallback` overshoots.
            trial.study.stop()
            raise optuna.TrialPruned
        keras.backend.clear_session(free_memory=False)  # A full garbage collection costs several epochs.
        task.suggest(trial)
        model = network.build(task, data, trial.params, tuned=True)
        return min(network.fit(task, trial.params, model, [Pruning(trial)], **inputs).history["val_rmse"])

    open_study(task).optimize(objective)


def main() -> None:
    task = Task.from_command_line()
    study = open_study(task)
    for params in task.trials:
        study.enqueue_trial(params)
    # Forked, so that TensorFlow is imported once.
    with multiprocessing.get_context("fork").Pool(task.workers) as pool:
        pool.map(work, [task] * task.workers, chunksize=1)


if __name__ == "__main__":
    main()
