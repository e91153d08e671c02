"""The peers' own classes, with their default settings, as workers of a replay."""

import datetime
import itertools
import logging
import math
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.methods.replay import reports
from hpsearch.config.dimensions import Choice


def optuna_with(sampler="TPESampler", pruner="MedianPruner"):
    def method(replay):
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        problem = replay.problem
        options = {"max_resource": problem.epochs} if pruner == "HyperbandPruner" else {}
        study = optuna.create_study(
            study_name=str(replay.seed),  # Hyperband's brackets follow from it.
            sampler=getattr(optuna.samplers, sampler)(seed=replay.seed),
            pruner=getattr(optuna.pruners, pruner)(**options),
        )

        def suggest(trial, name, each):
            if isinstance(each, Choice):
                return trial.suggest_categorical(name, each.values)
            draw = trial.suggest_int if each.is_integer else trial.suggest_float
            return draw(name, each.min, each.max, log=each.log)

        def train(trial):
            training = problem.train(problem.draw(lambda name, each: suggest(trial, name, each)))
            for step, seconds, loss in reports(training):
                yield seconds
                if problem.epochs > 1:
                    trial.report(loss, step)
                if not math.isfinite(loss) or (step < len(training.losses) and trial.should_prune()):
                    return study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            study.tell(trial, training.result)
            replay.found(training.result)

        def worker():
            while True:
                yield from train(study.ask())

        return worker

    return _quiet(method)


def _flaml(replay):
    """BlendSearch, which is told the cheapest values and the budget, and reads the replay's clock."""
    from flaml import tune
    from flaml.tune.searcher import blendsearch

    problem, numbers = replay.problem, itertools.count()
    blendsearch.time = SimpleNamespace(time=lambda: replay.now)

    def domain(each):
        if isinstance(each, Choice):
            return tune.choice(list(each.values))
        if each.is_integer:
            return (tune.lograndint if each.log else tune.randint)(each.min, each.max + 1)
        return (tune.loguniform if each.log else tune.uniform)(each.min, each.max)

    searcher = blendsearch.BlendSearch(
        metric="loss",
        mode="min",
        space={name: domain(each) for name, each in problem.dimensions.items()},
        low_cost_partial_config=dict(problem.cheapest),
        time_budget_s=problem.budget / replay.workers,
        cost_attr="seconds",
        seed=replay.seed,
    )

    def worker():
        while True:
            # It answers None when it has drawn a configuration twice, or must wait for a result.
            tries = ((name := str(next(numbers)), searcher.suggest(name)) for _ in range(100))
            name, values = next((each for each in tries if each[1]), (None, None))
            if values is None:
                yield 0
                continue
            training = problem.train(values)
            yield training.seconds[-1]
            result = {"loss": _finite(training.result, problem), "seconds": training.seconds[-1]}
            result |= {"config": values} | {f"config/{key}": value for key, value in values.items()}
            searcher.on_trial_complete(name, result)
            replay.found(training.result)

    return worker


def _syne_tune(replay):
    """ASHA with CQR, or CQR alone where there are no curves. Its best is that of any report."""
    from syne_tune import config_space
    from syne_tune.backend.trial_status import Trial
    from syne_tune.optimizer.baselines import ASHACQR, CQR

    problem, numbers = replay.problem, itertools.count()
    np.random.seed(replay.seed)

    def domain(each):
        if isinstance(each, Choice):
            return config_space.choice(list(each.values))
        if each.is_integer:
            return (config_space.lograndint if each.log else config_space.randint)(each.min, each.max)
        return (config_space.loguniform if each.log else config_space.uniform)(each.min, each.max)

    given = {name: domain(each) for name, each in problem.dimensions.items()}, "loss"
    if problem.epochs > 1:
        scheduler = ASHACQR(*given, time_attr="step", max_t=problem.epochs, random_seed=replay.seed)
    else:
        scheduler = CQR(*given, random_seed=replay.seed)

    def worker():
        while True:
            trial = Trial(next(numbers), scheduler.suggest().config, datetime.datetime.now())
            scheduler.on_trial_add(trial)
            training = problem.train(trial.config)
            for step, seconds, loss in reports(training):
                yield seconds
                replay.found(loss)
                result = {"loss": _finite(loss, problem), "step": step}
                if scheduler.on_trial_result(trial, result) != "CONTINUE" and step < len(training.losses):
                    scheduler.on_trial_remove(trial)
                    break
            else:
                scheduler.on_trial_complete(trial, result)

    return worker


def _smac(replay):
    """Its multi-fidelity facade where there are curves. A promoted trial goes on at no cost of repeating."""
    import ConfigSpace
    import smac

    problem, trained = replay.problem, {}
    space = ConfigSpace.ConfigurationSpace(seed=replay.seed)
    for name, each in problem.dimensions.items():
        if isinstance(each, Choice):
            space.add(ConfigSpace.Categorical(name, each.values))
        else:
            kind = ConfigSpace.Integer if each.is_integer else ConfigSpace.Float
            space.add(kind(name, (each.min, each.max), log=each.log))
    for name, (parent, values) in problem.conditions.items():
        space.add(ConfigSpace.InCondition(space[name], space[parent], values))
    has_curves, folder = problem.epochs > 1, tempfile.TemporaryDirectory()
    budgets = {"min_budget": 1, "max_budget": problem.epochs} if has_curves else {}
    scenario = smac.Scenario(
        space, deterministic=True, seed=replay.seed, output_directory=Path(folder.name), **budgets
    )
    facade = smac.MultiFidelityFacade if has_curves else smac.HyperparameterOptimizationFacade
    optimizer = facade(scenario, lambda config, seed=0, budget=0: 0, logging_level=False)

    def worker():
        while folder:
            try:
                asked = optimizer.ask()
            except StopIteration:  # It found no new configuration.
                yield 0
                continue
            training, done = problem.train(dict(asked.config)), trained.get(asked.config, 0)
            trained[asked.config] = steps = max(done, round(asked.budget or 1))
            yield sum(seconds for step, seconds, _ in reports(training, done) if step <= steps) or 1e-9
            replay.found(loss := min(training.losses[:steps]))
            optimizer.tell(asked, smac.runhistory.TrialValue(cost=_finite(loss, problem)), save=False)

    return worker


def _finite(loss, problem):
    """For the peers whose models cannot take a diverged training."""
    return loss if math.isfinite(loss) else max(result for result, *_ in problem.survey if result < math.inf)


def _quiet(method):
    def quietly(replay):
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        return method(replay)

    return quietly


flaml, syne_tune, smac = map(_quiet, (_flaml, _syne_tune, _smac))
