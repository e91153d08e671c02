"""The methods that are compared, and how often each is run."""

import functools
from dataclasses import dataclass
from random import Random

from benchmarks.methods import peers, problems
from benchmarks.methods.ours import hpsearch_with
from benchmarks.methods.replay import Method, Replay
from hpsearch.config.study import DEFAULT_TRIALS

TRAININGS = ("lcbench", "rbv2_xgboost", "taskset", "curves")
WITH_CURVES = ("lcbench", "taskset", "curves")
OURS = "hpsearch"


@dataclass(frozen=True)
class Contestant:
    method: Method
    seeds: int
    """The slow ones get few."""
    suites: tuple[str, ...] = TRAININGS
    workers: tuple[int, ...] = (1, 8)
    trials: int | None = None


def default_between(best: float, worst: float):
    """A configuration from that part of the survey, which is sorted from the best."""

    def default(replay):
        survey = replay.problem.survey
        return survey[int(len(survey) * Random(replay.seed).uniform(best, worst))][2]

    return default


def related_studies(replay):
    """Default searches of up to five other tasks of the suite, with the same space."""
    data, suite, task = replay.problem.name
    others = [each for half in problems.TASKS.values() for each in half[suite] if each != task]
    related = [problems.load(data, suite, each) for each in others]
    return [
        _study_of(each)
        for each in [one for one in related if one.dimensions == replay.problem.dimensions][:5]
    ]


@functools.cache
def _study_of(problem):
    return Replay(problem, seed=1000, workers=1, trials=DEFAULT_TRIALS).run(hpsearch_with()).study


PEERS = {
    "Optuna": Contestant(peers.optuna_with(), 3, (*TRAININGS, "functions")),
    "Optuna, Hyperband": Contestant(peers.optuna_with(pruner="HyperbandPruner"), 3, WITH_CURVES),
    "FLAML": Contestant(peers.flaml, 3),
    "SMAC": Contestant(peers.smac, 1),
    "Syne Tune": Contestant(peers.syne_tune, 1),
}
INFORMED = {
    "a default from the best tenth": Contestant(
        hpsearch_with(default=default_between(0, 0.1)), 3, workers=(1,)
    ),
    "a default from the worst half": Contestant(
        hpsearch_with(default=default_between(0.5, 1)), 3, workers=(1,)
    ),
    "five related studies": Contestant(hpsearch_with(earlier=related_studies), 3, workers=(1,)),
}
BY_TRIALS = {
    "auto, auto": Contestant(hpsearch_with(), 3, workers=(1,), trials=DEFAULT_TRIALS),
    "tpe, none": Contestant(hpsearch_with("tpe", "none"), 3, workers=(1,), trials=DEFAULT_TRIALS),
}
CONTESTANTS = {
    OURS: Contestant(hpsearch_with(), 5, (*TRAININGS, "functions")),
    **PEERS,
    **INFORMED,
    **BY_TRIALS,
}
