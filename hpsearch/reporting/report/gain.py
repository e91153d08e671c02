"""What the winner gains over the user's defaults, and whether that is more than luck. It trains nothing."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from hpsearch.base.errors import counted
from hpsearch.base.listener import TrialRecord
from hpsearch.base.objective import as_cost
from hpsearch.base.trial import Outcome, Params
from hpsearch.config.objectives import violation
from hpsearch.reporting.listing import number, ran_out_of_time

if TYPE_CHECKING:
    from hpsearch.storage.view import StudyView

_MOST_NAMED = 3
_CONFIRM = "study.confirm measures it."
_FATES = {
    None: "is still running",
    Outcome.EARLY_STOPPED: "ran out of time",
    Outcome.DIVERGED: "diverged",
    Outcome.FAILED: "failed",
    Outcome.OUT_OF_MEMORY: "ran out of memory",
    Outcome.TIMED_OUT: "timed out",
}


@dataclass(frozen=True)
class Gain:
    """It is stored in info.json, so a new field needs a default."""

    trial: int
    default_trial: int | None
    trials: int
    """How many results the study had."""
    verdict: Literal["clear", "unclear", "loss", "unknown_noise", "defaults_win", "no_score"] = "no_score"
    value: float | None = None
    default_value: float | None = None
    amount: float | None = None
    """Positive where the winner is better, in either direction of the objective."""
    seeds: int = 0
    """How many new seeds the values are means over. With 0 they are the search's own scores."""
    noise: float | None = None
    interval: list[float] | None = None
    text: str = ""

    def __str__(self) -> str:
        return self.text

    def saying(self, text: str, **changes: Any) -> "Gain":
        return replace(self, text=f"{self.text} {text}".strip(), **changes)


class Repeats(NamedTuple):
    """The scores under the same new seeds. None where the defaults gave none."""

    winner: Sequence[float]
    defaults: Sequence[float | None]
    rivals: int
    """How many trials besides the defaults the winner was chosen from, by these seeds."""


def default_trial(study: "StudyView", defaults: Params) -> TrialRecord | None:
    """The first trial with these values that has a score, or else the last that was tried."""
    records = study.listed_trials() if defaults else []
    # A record has the epochs that a cap allowed, and not those that were asked for.
    found = [
        each
        for each in records
        if defaults.items() <= {**each.params, **study.history.trials[each.number].params}.items()
        and not study.lineage(each.number)
    ]
    return next(filter(_has_score, found), found[-1] if found else None)


def can_be_repeated(trial: TrialRecord) -> bool:
    """Whether it is known to work, even if it has no score to compare."""
    return trial.value is not None and trial.outcome not in (Outcome.DIVERGED, Outcome.DISCARDED)


def current_gain(study: "StudyView", defaults: Params, info: Mapping[str, Any] | None) -> Gain | None:
    """That of the export, unless the search has gone on since."""
    if (stored := (info or {}).get("gain")) and stored["trials"] == study.done():
        return Gain(**stored)
    return compare(study, defaults, best) if defaults and (best := study.best()) else None


def compare(
    study: "StudyView", defaults: Params, winner: TrialRecord, repeats: Repeats | None = None
) -> Gain:
    usual = default_trial(study, defaults)
    gain = Gain(winner.number, usual.number if usual else None, study.done())
    if usual is None:
        return gain.saying("No trial has run the defaults, so the gain over them is not known.")
    if usual.number == winner.number:
        where = " over the new seeds" * bool(repeats)
        gain = gain.saying(f"The defaults, trial {usual.number}, did best{where}: there is no gain.")
        gain = replace(gain, verdict="defaults_win", value=winner.value, default_value=usual.value, amount=0)
    elif repeats:
        gain = _over_new_seeds(gain, study.objective, repeats)
    elif _has_score(usual):
        gain = _within_search(_scored(gain, study.objective, winner.value or 0, usual.value or 0), study)
    else:
        return gain.saying(_why_unscored(usual))
    return gain.saying(" ".join(_cautions(study, defaults, winner, usual)))


def _has_score(trial: TrialRecord) -> bool:
    return trial.can_win and not ran_out_of_time(trial)


def _why_unscored(usual: TrialRecord) -> str:
    fate = "is from before an edit" if usual.is_outdated else _FATES.get(usual.outcome)
    fate = fate or f"was {str(usual.outcome).replace('_', ' ')}"
    advice = " study.confirm runs it again, to its end." * can_be_repeated(usual)
    return f"The gain over the defaults is not known, since their trial, {usual.number}, {fate}.{advice}"


def _scored(gain: Gain, objective: str, value: float, default: float) -> Gain:
    amount = as_cost(objective, default) - as_cost(objective, value)
    share = f" ({abs(amount / default):.1%})" if value * default > 0 and amount else ""
    change = f"gains {number(amount)}{share} over" if amount >= 0 else f"loses {number(-amount)}{share} to"
    mean = f", on average over {counted(gain.seeds, 'new seed')}" * bool(gain.seeds)
    scores = f"{objective} {number(value)} against {number(default)} for trial {gain.default_trial}{mean}"
    text = f"Trial {gain.trial} {change} the defaults: {scores}."
    return gain.saying(text, verdict="unknown_noise", value=value, default_value=default, amount=amount)


def _over_new_seeds(gain: Gain, objective: str, repeats: Repeats) -> Gain:
    from hpsearch.reporting.report import noise

    ours, theirs = repeats.winner, [each for each in repeats.defaults if each is not None]
    if lacking := len(ours) - len(theirs):
        return gain.saying(
            f"The gain over the defaults is not known, since their trial, {gain.default_trial}, "
            f"gave no score with {lacking} of {counted(len(ours), 'new seed')}."
        )
    gain = _scored(
        replace(gain, seeds=len(ours)), objective, statistics.fmean(ours), statistics.fmean(theirs)
    )
    if len(ours) == 1:
        return gain.saying("The noise between seeds is not known, since measuring it takes two.")
    if len(set(ours)) == len(set(theirs)) == 1:
        return gain.saying("The seed changed neither score, so the noise between seeds is not known.")
    differences = [as_cost(objective, b) - as_cost(objective, a) for a, b in zip(ours, theirs, strict=True)]
    found, amount = noise.measured(differences, repeats.rivals), gain.amount or 0
    low, high = amount - found.margin, amount + found.margin
    gain = replace(gain, noise=found.deviation, interval=[low, high])
    interval = f"the gain's {1 - 2 * noise.RISK:.0%} interval is {number(low, 3)} to {number(high, 3)}."
    if low <= 0 <= high:
        advice = "More study.confirm.seeds would narrow it."
        return gain.saying(f"That could be the noise between seeds: {interval} {advice}", verdict="unclear")
    verdict = "clear" if low > 0 else "loss"
    return gain.saying(f"That is more than the noise between seeds: {interval}", verdict=verdict)


def _within_search(gain: Gain, study: "StudyView") -> Gain:
    from hpsearch.reporting.report import findings, noise

    trials, space = findings.results(study), study.spaces.current
    dimensions = findings.drawn_dimensions(study, trials, space)
    seen = findings.as_points(trials, study.objective, dimensions, findings.curves(study), space)
    if not (found := seen and noise.estimated(seen.cube, seen.costs)):
        return gain.saying(f"These trials cannot tell the noise between seeds. {_CONFIRM}")
    gain, amount = replace(gain, noise=found.deviation), gain.amount or 0
    estimate = f"the noise between seeds, which is estimated from the trials at {number(found.deviation, 2)}"
    if abs(amount) > found.margin:
        verdict = "clear" if amount > 0 else "loss"
        return gain.saying(f"That is well beyond {estimate}. {_CONFIRM}", verdict=verdict)
    luck = f"Among this many trials, it takes {number(found.margin, 2)} to rule out luck."
    return gain.saying(f"That could be {estimate}. {luck} {_CONFIRM}", verdict="unclear")


def _cautions(study: "StudyView", defaults: Params, winner: TrialRecord, usual: TrialRecord) -> list[str]:
    said = []
    if drawn := [name for name in study.history.trials[usual.number].params if name not in defaults]:
        more = len(drawn) - _MOST_NAMED
        names = ", ".join(drawn[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
        said.append(f"There is no default for {names}, so trial {usual.number} took what was drawn.")
    if usual.number == winner.number or not _has_score(usual):
        return said
    for name in study.objectives[1:]:
        if name in winner.metrics and name in usual.metrics:
            ours, theirs = number(winner.metrics[name]), number(usual.metrics[name])
            said.append(f"Trial {winner.number}'s {name} is {ours}, against the defaults' {theirs}.")
    if violation(study.constraints, usual.metrics):
        said.append("The defaults break study.constraints.")
    return said
