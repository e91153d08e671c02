"""Ray Tune with OptunaSearch and ASHA: one CPU a trial, reused actors, and the rows in the object store."""

import os
from pathlib import Path
from typing import Any

from benchmarks.peers.task import Data, Task
from hpsearch.launchers.ray_cluster import on_this_machine_alone


def train(params: dict[str, Any], task: Task, data: Data) -> None:
    # Here, so that only the actors load TensorFlow.
    import keras
    from ray import tune

    from benchmarks.peers import network

    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(task.seed * len(task.trials) + task.trials.index(params))
    report = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda _, logs: tune.report({"val_rmse": logs["val_rmse"]})
    )
    model = network.build(task, data, params, tuned=True)
    network.fit(task, params, model, [report], **network.pipelines(task, data))


def main() -> None:
    task = Task.from_command_line()
    home = Path(task.folder, "home")
    home.mkdir()
    # Ray reads these when it is imported. The other peers write no CSV, JSON or TensorBoard logs either.
    os.environ.update(on_this_machine_alone(home), TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1")
    import ray
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    ray.init("local", num_cpus=task.workers, include_dashboard=False, _node_ip_address="127.0.0.1")
    goal = {"metric": "val_rmse", "mode": "min"}
    tune.Tuner(
        tune.with_resources(tune.with_parameters(train, task=task, data=task.load()), {"cpu": 1}),
        tune_config=tune.TuneConfig(
            search_alg=OptunaSearch(task.suggest, points_to_evaluate=task.trials, **goal),
            scheduler=ASHAScheduler(max_t=task.epochs, **goal),
            num_samples=len(task.trials),
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=task.folder, verbose=0),
    ).fit()
    ray.shutdown()


if __name__ == "__main__":
    main()
