"""What the trials say: whether more of them would help, and which settings mattered."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hpsearch.base.listener import TrialRecord
from hpsearch.base.objective import Array, as_cost, direction_of
from hpsearch.base.trial import UNSPENT, Outcome
from hpsearch.config.dimensions import OUTSIDE, Dimension
from hpsearch.config.search_space import SearchSpace
from hpsearch.reporting.listing import without_resumed
from hpsearch.search.samplers.cube import Cube
from hpsearch.search.samplers.final_costs import final_costs
from hpsearch.storage.observation import Observation
from hpsearch.storage.view import StudyView

FEWEST_TRIALS = 10
WORTHWHILE_GAIN = 0.01


def results(study: StudyView) -> list[TrialRecord]:
    """The trials that have ended, and are of today's code."""
    latest = without_resumed(study.listed_trials())
    return [each for each in latest if each.outcome not in (None, *UNSPENT) and not each.is_outdated]


def curves(study: StudyView) -> dict[int, Mapping[int, float]]:
    return {stored.number: stored.curve for stored in study.history.trials.values()}


def drawn_dimensions(
    study: StudyView, trials: Sequence[TrialRecord], space: SearchSpace
) -> dict[str, Dimension]:
    """Of the parameters that were drawn. Those that a user's model draws are known only to the study."""
    drawn = {name for trial in trials for name in trial.params}
    found = {name: dimension for name, dimension in space.dimensions().items() if name in drawn}
    if trials and trials[-1].params.keys() - found.keys():
        for trial in reversed(study.history.trials.values()):
            for name, dimension in trial.dimensions.items():
                if dimension.size != 1:
                    found.setdefault(name, dimension)
    return found


def completed(trials: Sequence[TrialRecord], objective: str) -> list[TrialRecord]:
    """Best first."""
    done = (trial for trial in trials if trial.can_win)
    return sorted(done, key=lambda trial: as_cost(objective, trial.value or 0))


@dataclass(frozen=True)
class Progress:
    verdict: Literal["too_few", "exhausted", "improving", "slowing", "flat"]
    trials: int = 0
    """How many of the last trials the gain is over."""
    before: float | None = None
    """The best value before those, if any had completed."""
    gain: float = 0.0
    """The share of the error that they removed. For a score, that is its distance from 1, or from 100%."""


def _perfect_score(best: float) -> float:
    """Past 100, as with a reward, none is known, and a gain is measured against the score itself."""
    return 1 if best <= 1 else 100 if best <= 100 else 0


def assess_progress(trials: Sequence[TrialRecord], objective: str, size: float = math.inf) -> Progress:
    """`size` is how many configurations the space has."""
    if len({tuple(sorted(trial.params.items())) for trial in trials}) >= size:
        return Progress("exhausted")
    if len(trials) < FEWEST_TRIALS or not completed(trials, objective):
        return Progress("too_few")
    best = completed(trials, objective)[0].value or 0

    def over_last(count: int) -> tuple[int, float | None, float]:
        if not (earlier := completed(trials[:-count], objective)):
            return count, None, 1.0
        before = earlier[0].value or 0
        error = abs(before - (0 if direction_of(objective) == "minimize" else _perfect_score(best)))
        return count, before, abs(before - best) / error if error else 0.0

    third, half = over_last(len(trials) // 3), over_last(len(trials) // 2)
    if third[2] >= WORTHWHILE_GAIN:
        return Progress("improving", *third)
    return Progress("slowing" if half[2] >= WORTHWHILE_GAIN else "flat", *half)


@dataclass(frozen=True)
class Effect:
    name: str
    share: float
    """Of the objective's variation over the space, with what it does together with others. They sum to 1."""
    is_clear: bool
    """Whether the model predicts trials that it was not given, and the effect stands out from its errors."""


def effects(
    trials: Sequence[TrialRecord],
    objective: str,
    dimensions: Mapping[str, Dimension],
    curves: Mapping[int, Mapping[int, float]] | None = None,
    space: SearchSpace | None = None,
) -> list[Effect]:
    """Clear ones first, from the largest. `curves`, by trial, tell where pruned trials would have ended."""
    if not (seen := as_points(trials, objective, dimensions, curves or {}, space or SearchSpace())):
        return []
    from hpsearch.reporting.report.sensitivity import total_effects

    shares, are_clear = total_effects(seen.cube, seen.costs)
    found = map(Effect, seen.names, shares.tolist(), are_clear.tolist())
    return sorted(found, key=lambda effect: (not effect.is_clear, -effect.share))


class Points(NamedTuple):
    names: list[str]
    cube: Cube
    costs: Array
    """Where each trial ended, or would have."""


def as_points(
    trials: Sequence[TrialRecord],
    objective: str,
    dimensions: Mapping[str, Dimension],
    curves: Mapping[int, Mapping[int, float]],
    space: SearchSpace,
) -> Points | None:
    """For a model of the objective. None if there are too few."""
    observed = (_observed(trial, objective, dimensions, curves.get(trial.number)) for trial in trials)
    seen = [each for each in observed if each]
    axes = {
        name: dimension
        for name, dimension in dimensions.items()
        if dimension.size != 1 and len({each.params.get(name, OUTSIDE) for each in seen}) > 1
    }
    if len(seen) < FEWEST_TRIALS or not axes:
        return None
    return Points([*axes], Cube(axes, [each.params for each in seen]), final_costs(seen, space, 1)[:, 0])


def _observed(
    trial: TrialRecord, objective: str, dimensions: Mapping[str, Dimension], curve: Mapping[int, float] | None
) -> Observation | None:
    """None for a trial that lies outside today's space, or says nothing of the objective."""
    params = {}
    for name in trial.params.keys() & dimensions.keys():
        if (value := dimensions[name].member(trial.params[name])) is OUTSIDE:
            return None
        params[name] = value
    if trial.outcome == Outcome.DIVERGED:
        return Observation(trial.number, trial.number, params, trial.outcome)
    if trial.value is None or not math.isfinite(trial.value):
        return None
    costs = {epoch: as_cost(objective, each) for epoch, each in (curve or {}).items() if math.isfinite(each)}
    return Observation(
        trial.number, trial.number, params, trial.outcome, [as_cost(objective, trial.value)], costs
    )
