"""Optuna's and KerasTuner's own classes, with their default settings, as workers of a replay."""

import itertools
import math
import tempfile
import warnings

from hpsearch.config.dimensions import Choice


def optuna_with(sampler="TPESampler", **options):
    """With the median pruner, as `create_study` has it."""

    def method(problem, seed, ended):
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        study = optuna.create_study(sampler=getattr(optuna.samplers, sampler)(seed=seed, **options))

        def suggest(trial, name, dimension):
            if isinstance(dimension, Choice):
                return trial.suggest_categorical(name, dimension.values)
            draw = trial.suggest_int if dimension.is_integer else trial.suggest_float
            return draw(name, dimension.min, dimension.max)

        def worker():
            while True:
                trial = study.ask()
                curve = problem.curve(
                    {name: suggest(trial, name, each) for name, each in problem.dimensions.items()}
                )
                for epoch, value in enumerate(curve, 1):
                    yield True
                    if problem.epochs > 1:
                        trial.report(value, epoch)
                    if not math.isfinite(value) or (epoch < len(curve) and trial.should_prune()):
                        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                        ended(math.inf)
                        break
                else:
                    study.tell(trial, min(curve))
                    ended(min(curve))

        return worker

    return method


def keras_tuner_with(kind):
    """A promoted trial of Hyperband goes on exactly where it stopped, which the real one only approaches."""

    def method(problem, seed, ended):
        import keras_tuner

        space = keras_tuner.HyperParameters()
        for name, each in problem.dimensions.items():
            if isinstance(each, Choice):
                space.Choice(name, list(each.values))
            else:
                (space.Int if each.is_integer else space.Float)(name, each.min, each.max)
        # The budget in epochs ends the search, and nothing else. To KerasTuner, seed 0 means no seed.
        shared = {"objective": "val_loss", "hyperparameters": space, "seed": 1 + 10_000 * seed}
        if kind == "hyperband":
            oracle = keras_tuner.oracles.HyperbandOracle(
                max_epochs=problem.epochs, hyperband_iterations=100, **shared
            )
        else:
            oracle = keras_tuner.oracles.BayesianOptimizationOracle(max_trials=problem.budget + 100, **shared)
        folder, names = tempfile.TemporaryDirectory(), itertools.count()
        oracle._set_project_dir(folder.name, "replay")
        oracle.verbose, oracle.save, oracle._save_trial = 0, lambda: None, lambda trial: None

        def worker():
            name = f"{folder.name}-{next(names)}"
            while True:
                with warnings.catch_warnings(action="ignore"):
                    trial = oracle.create_trial(name)
                if trial.status != "RUNNING":
                    yield False
                    continue
                values = trial.hyperparameters.values
                curve = problem.curve(values)[: values.get("tuner/epochs")]
                yield from (True for _ in curve[values.get("tuner/initial_epoch", 0) :])
                oracle.update_trial(trial.trial_id, {"val_loss": min(curve)})
                trial.status = "COMPLETED"
                oracle.end_trial(trial)
                ended(min(curve))

        return worker

    return method
