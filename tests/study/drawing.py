"""A sampler on a function of its parameters, with no study around it."""

from collections import deque

from hpsearch.base.trial import Outcome
from hpsearch.config.free_space import FreeSpace
from hpsearch.config.study import SAMPLERS, StudySettings
from hpsearch.search.spending import Spending
from hpsearch.storage.observation import Observation

UNIT = {"min": 0.0, "max": 1.0}


def minimise(name, space, costs_of, trials, *, workers=1, objectives=1, defined_by_run=False, seed=0):
    """The ended trials. Each ends once `workers` - 1 later ones have started. None is a failure."""
    space = FreeSpace.model_validate(space)
    known = FreeSpace() if defined_by_run else space
    sampler = SAMPLERS.method(name)(SAMPLERS.parse(name), known, seed, objectives, defined_by_run)
    sampler.spending = Spending(StudySettings(trials=trials))
    running, ended = deque(), []
    for number in range(trials):
        sampler.spending.running = number  # So it knows how much of the budget is spent.
        params = dict(sampler.ask(number))

        def suggest(name, dimension, number=number, params=params):
            return params.setdefault(name, sampler.suggest(number, params, name, dimension))

        running.append((number, space.sample(suggest) if defined_by_run else params))
        if len(running) == workers:
            first, params = running.popleft()
            costs, dimensions = costs_of(params), {key: space.dimensions()[key] for key in params}
            outcome = Outcome.COMPLETED if costs else Outcome.FAILED
            ended.append(Observation(first, first, params, outcome, costs or (), dimensions=dimensions))
            sampler.tell(ended[-1])
    return ended
