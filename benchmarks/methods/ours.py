"""hpsearch as the workers of a replay: its own planner and attempts, with the study's history in memory."""

import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from optuna.trial import TrialState

from benchmarks.methods.replay import reports
from hpsearch.base.trial import EpochReport, Outcome, Trial, TrialResult, WarmStart
from hpsearch.search.attempt import Attempt
from hpsearch.search.checking import starts_of
from hpsearch.search.planner import Planner
from hpsearch.search.warm_start import learned_from, lessons_of
from hpsearch.storage.history import History, lease_of
from hpsearch.storage.spaces import Spaces
from hpsearch.trials.own_code.settings import OwnCodeSettings


def written_space(problem, default):
    """As a user would write it, with conditional settings under each of their choices."""

    def written(name):
        given = problem.dimensions[name].as_written()
        if name not in default:
            return given
        return (given if isinstance(given, dict) else {"values": given}) | {"default": default[name]}

    space = {name: written(name) for name in problem.dimensions if name not in problem.conditions}
    for parent in {parent for parent, _ in problem.conditions.values()}:
        space[parent] = {
            value: {
                name: written(name) if default.get(parent) == value else problem.dimensions[name].as_written()
                for name, (its, values) in problem.conditions.items()
                if its == parent and value in values
            }
            for value in problem.dimensions[parent].values
        }
    return space


def hpsearch_with(sampler="auto", pruner="auto", default=None, earlier=None):
    """The limit is a timeout, or the replay's trials. The search is not told how long a training is.

    For a replay, `default` gives the user's values, and `earlier` the histories of related studies.
    """

    def method(replay):
        problem, seconds = replay.problem, replay.problem.budget / replay.workers
        limit = {"trials": replay.trials} if replay.trials else {"timeout": seconds}
        settings = OwnCodeSettings.model_validate(
            {
                "objective": {"name": "loss", "direction": "minimize"},
                "space": written_space(problem, default(replay) if default else {}),
                "study": {"sampler": sampler, "pruner": pruner, "seed": replay.seed} | limit,
                "output": Path("unused"),
            }
        )
        history, space = History(0, settings.objectives, lambda *_: False), settings.space
        warm = WarmStart()
        if studies := earlier and earlier(replay):
            lessons = [
                lessons_of(each, dict.fromkeys(each.trials, space), space, 5, False) for each in studies
            ]
            warm = learned_from(lessons, is_thrifty=not replay.trials)
        planner = Planner(
            settings,
            history,
            Spaces(0, space),
            SimpleNamespace(current=None),
            [*warm.first, *starts_of(space)],
            owner={},
            earlier=warm.rankings,
            seconds_left=lambda: math.inf if replay.trials else seconds - replay.now,
        )

        def store(trial):
            history.add([trial])
            planner.catch_up(None)

        def train(stored):
            trial = Trial(stored.number, stored.params, 0, objective=settings.objective)
            attempt = Attempt(trial, stored.id, lease_of(stored), None, {}, started=replay.now)
            training = problem.train(space.configure(stored.params))
            result = TrialResult(Outcome.COMPLETED, training.result)
            for step, seconds, loss in reports(training):
                yield seconds
                if problem.epochs > 1:
                    attempt.note(report := EpochReport(step, loss), replay.now)
                # A script that is told to stop at its last step has its result all the same.
                if step < len(training.losses):
                    attempt.decide(report, planner.pruner)
                if attempt.stop:
                    result = None
                    break
            result = attempt.result(result, settings.study)
            if result.outcome.is_complete:
                replay.found(result.value)
            replay.ended += 1
            return replace(
                stored,
                state=TrialState.COMPLETE if result.outcome.is_complete else TrialState.PRUNED,
                values=[] if result.value is None else [result.value],
                curve=attempt.unsaved,
                user={"outcome": result.outcome, "seconds": replay.now - attempt.started},
            )

        def worker():
            while True:
                planner.draw_ahead(is_contested=False)
                if (stored := planner.next_trial()) is None:
                    yield 0
                    continue
                store(stored := replace(stored, id=stored.number + 1))
                store((yield from train(stored)))

        replay.study = history
        return worker

    return method
