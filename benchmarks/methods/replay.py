"""Simulated time: the workers take turns, and each turn is one epoch."""

import itertools
import math
from collections.abc import Callable, Iterator

from benchmarks.methods.problems import Problem

Worker = Iterator[bool]
"""Yields True for each epoch that it trains, and False while it has nothing to do."""
Method = Callable[[Problem, int, Callable[[float], None]], Callable[[], Worker]]
"""Starts a search of a problem with a seed, and gives what makes its workers. The third argument takes the
value of each trial that ends, or infinity if the search could not return that trial as its winner."""


def replay(
    method: Method, problem: Problem, seed: int, workers: int, trials: int = 0
) -> list[tuple[int, float]]:
    """As each trial ends: the epochs that all workers have spent, and the regret.

    It goes on until the problem's budget is spent and `trials` have ended.
    """
    history, spent, best = [], 0, math.inf

    def ended(value: float) -> None:
        nonlocal best
        best = min(best, value)
        history.append((spent, problem.regret(best)))

    new_worker = method(problem, seed, ended)
    team = [new_worker() for _ in range(workers)]
    is_training, idle = [False] * workers, 0
    for turn in itertools.cycle(range(workers)):
        # A worker reports its epoch, and starts its next, in one turn.
        spent += is_training[turn]
        is_training[turn] = next(team[turn], False)
        idle = 0 if any(is_training) else idle + 1
        if (spent >= problem.budget and len(history) >= trials) or idle > workers:
            break
    return history
