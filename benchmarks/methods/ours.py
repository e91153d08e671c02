"""hpsearch's own samplers and pruners, as workers of a replay. It asks and tells as the `Planner` does."""

import itertools
import math
from dataclasses import replace
from typing import Any

from hpsearch.base.trial import Decision, Outcome
from hpsearch.config.search_space import SearchSpace
from hpsearch.config.study import PRUNERS, SAMPLERS
from hpsearch.search.pruners.base import Standing
from hpsearch.storage.observation import Observation

_OUTCOMES = {Decision.STOP: Outcome.PRUNED, Decision.PAUSE: Outcome.PAUSED}


class ProblemSpace(SearchSpace):
    problem: Any

    def sample(self, suggest):
        return {name: suggest(name, dimension) for name, dimension in self.problem.dimensions.items()}

    def dimensions(self):
        return dict(self.problem.dimensions)

    def epochs_of(self, params, default):
        return self.problem.epochs_of(params)


def hpsearch_with(sampler, pruner_options):
    """Each is a name or a mapping, as in a space file."""

    def method(problem, seed, ended):
        space, drawing, pruning = (
            ProblemSpace(problem=problem),
            SAMPLERS.parse(sampler),
            PRUNERS.parse(pruner_options),
        )
        draws = SAMPLERS.method(drawing.name)(drawing, space, seed)
        pruner = PRUNERS.method(pruning.name)(pruning, space, problem.epochs, seed)
        numbers, running = itertools.count(), {}

        def next_trial():
            can_start = pruner.admits(list(running.values()))
            if resume := pruner.resume(list(running.values()), can_start):
                paused = pruner.paused[resume.paused]
                return replace(
                    paused, number=next(numbers), outcome=None, costs=(), resumed_from=paused.number
                )
            params = draws.ask(number := next(numbers)) if can_start else None
            return params and Observation(number, number, params)

        def train(trial):
            values, curve, outcome = problem.curve(trial.params), dict(trial.curve), Outcome.COMPLETED
            for epoch, cost in enumerate(values[len(curve) :], len(curve) + 1):
                yield True
                curve[epoch] = cost
                if not math.isfinite(cost):
                    return replace(trial, outcome=Outcome.DIVERGED, curve=curve)
                if epoch < len(values):
                    standing = Standing(trial.origin, epoch, cost, min(curve.values()), len(values))
                    decision = pruner.decide(standing)
                    if (outcome := _OUTCOMES.get(decision, outcome)) != Outcome.COMPLETED:
                        break
            return replace(trial, outcome=outcome, costs=(min(curve.values()),), curve=curve)

        def tell(trial):
            draws.tell(trial)
            pruner.tell(trial)

        def worker():
            while True:
                if not (trial := next_trial()):
                    yield False
                    continue
                running[trial.number] = trial
                tell(trial)
                tell(trial := (yield from train(trial)))
                del running[trial.number]
                ended(trial.costs[0] if trial.is_complete else math.inf)

        return worker

    return method
