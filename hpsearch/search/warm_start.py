"""What a new study takes from earlier ones: configurations to try first, and rankings for the sampler.

Their values are not carried over, since the data may differ.
"""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpsearch.base.errors import InputError, SettingError
from hpsearch.base.objective import as_cost
from hpsearch.base.redaction import redacted
from hpsearch.base.trial import UNSPENT, Outcome, Params, Ranking, WarmStart
from hpsearch.config.dimensions import OUTSIDE, Dimension
from hpsearch.config.search_space import SearchSpace
from hpsearch.config.settings import Settings
from hpsearch.config.study import EarlierStudy
from hpsearch.search.samplers.cube import Axes
from hpsearch.search.samplers.final_costs import final_costs
from hpsearch.search.samplers.gaussian_process import one_thread
from hpsearch.search.samplers.guides import model_of
from hpsearch.search.samplers.scores import doubled_ranks
from hpsearch.search.spending import Spending
from hpsearch.storage.database import Unavailable
from hpsearch.storage.history import History, outcome_of
from hpsearch.storage.observation import Observation
from hpsearch.storage.reading import NoStudy, read_at
from hpsearch.storage.sql import StoredTrial
from hpsearch.storage.url import StorageUrl, parse_url
from hpsearch.storage.view import StudyView

_MOST_RANKED, _MOST_BYTES = 64, 60_000
"""Of one study. MySQL holds 64 KB in an attribute."""
_THRIFT = 0.2
"""What a configuration loses, in standard scores, when it takes e times as long as a quick one."""


@dataclass(frozen=True)
class Lessons:
    """Of one earlier study, in the terms of today's space."""

    best: list[tuple[Params, float]]
    """Each with the log of how much longer it took than a quick trial."""
    ranking: Ranking
    dimensions: Mapping[str, Dimension]


def warm_start(settings: Settings, own: StorageUrl, defined_by_run: bool) -> WarmStart:
    if not settings.study.warm_start_from:
        return WarmStart()
    # A resumed study has it stored, and must not depend on the earlier ones being still there.
    with suppress(NoStudy, Unavailable), read_at(own, settings.study.name, settings.space) as resumed:
        if resumed.was_warm_started:
            return WarmStart()
    lessons, sources = [], settings.study.warm_start_from
    for index, source in enumerate(sources):
        try:
            with _read(source, settings, own) as earlier:
                earlier.done()
                if not earlier.history.ranked() + earlier.history.ranked(outdated=True):
                    raise InputError(f'the study "{earlier.name}" has no complete trial.')
                spaces = {number: earlier.space(number) for number in earlier.history.trials}
                lessons.append(
                    lessons_of(earlier.history, spaces, settings.space, source.trials, defined_by_run)
                )
        except InputError as error:
            problem = error.problem if isinstance(error, SettingError) else str(error)
            raise SettingError(("study", "warm_start_from", *[index][: len(sources) - 1]), problem) from None
    return learned_from(lessons, Spending(settings.study).is_scarce)


def lessons_of(
    history: History, spaces: Mapping[int, SearchSpace], today: SearchSpace, count: int, defined_by_run: bool
) -> Lessons:
    """`spaces` has that of each trial, by number."""
    known = today.dimensions()

    def has_lost_choice(trial: StoredTrial) -> bool:
        """With that choice drawn anew, it would be another configuration, so it comes last."""
        return any(known[name].fit(value) is OUTSIDE for name, value in trial.params.items() if name in known)

    def carried_over(trial: StoredTrial) -> Params:
        """Numbers are moved into range, and unknown choices left open."""
        values = redacted(spaces[trial.number].spell_out(trial.params) | trial.params)
        fitted = {name: each.fit(values.get(name, OUTSIDE)) for name, each in known.items()}
        later = {name: values[name] for name in trial.params if defined_by_run and name not in known}
        return later | {name: value for name, value in fitted.items() if value is not OUTSIDE}

    complete = history.ranked() + history.ranked(outdated=True)
    seconds = np.array([each.user.get("seconds") or math.nan for each in complete])
    quick = np.quantile(timed, 0.25) if len(timed := seconds[seconds > 0]) else math.nan
    slowness = dict(
        zip((each.number for each in complete), np.fmax(0, np.log(seconds / quick)).tolist(), strict=True)
    )
    best = [
        (carried_over(each), slowness[each.number]) for each in sorted(complete, key=has_lost_choice)[:count]
    ]
    ranked = _ranked(history, spaces[complete[0].number], complete[0].is_outdated)
    ranking = [(carried_over(trial), rank) for trial, rank in ranked]
    most = min(_MOST_RANKED, _MOST_BYTES // max(len(json.dumps(each)) + 2 for each in ranking))
    dimensions = {
        name: each for trial in complete for name, each in trial.dimensions.items() if defined_by_run
    }
    return Lessons(best, _thinned(ranking, most), dimensions | known)


def learned_from(lessons: Sequence[Lessons], is_thrifty: bool) -> WarmStart:
    """Several studies give a portfolio: each next configuration does most for those not yet served."""
    rankings, candidates = [each.ranking for each in lessons], [one for each in lessons for one in each.best]
    # A name that they drew in different ways is laid out as the last has it.
    axes = Axes({name: one for each in lessons for name, one in each.dimensions.items() if one.size != 1})
    size, chosen = max(len(each.best) for each in lessons), list[Params]()
    with one_thread():
        models = [model for each in rankings if len(lessons) > 1 and (model := model_of(each, axes))]
        if not models:
            return WarmStart([params for params, _ in candidates[:size]], rankings)
        points = axes.cube([axes.within(params) for params, _ in candidates]).tried
        scores = np.array([model(points) for model in models])
    served = np.full((len(models), 1), np.inf)
    prices = _THRIFT * is_thrifty * np.array([slowness for _, slowness in candidates])
    while len(chosen) < size and np.isfinite(prices).any():
        pick = int((np.minimum(served, scores).mean(axis=0) + 0.01 * scores.mean(axis=0) + prices).argmin())
        chosen.append(candidates[pick][0])
        served = np.minimum(served, scores[:, [pick]])
        prices[[params == chosen[-1] for params, _ in candidates]] = np.inf
    return WarmStart(chosen, rankings)


def _ranked(history: History, space: SearchSpace, outdated: bool) -> list[tuple[StoredTrial, float]]:
    """From the best on, each with the share of the trials that did better. Ties share their places."""
    objective, trials, seen = history.objectives[0], [], []
    for trial in history.latest.values():
        if (outcome := outcome_of(trial)) not in (
            None,
            *UNSPENT,
            Outcome.FAILED,
        ) and trial.is_outdated == outdated:
            costs = [as_cost(objective, value) for value in trial.values[:1]]
            curve = {step: as_cost(objective, value) for step, value in trial.curve.items()}
            trials.append(trial)
            seen.append(Observation(trial.number, trial.number, trial.params, outcome, costs, curve))
    ranks = doubled_ranks(final_costs(seen, space, 1)[:, 0]) / (2 * len(seen))
    return sorted(zip(trials, ranks.tolist(), strict=True), key=lambda each: each[1])


def _thinned(ranking: Ranking, most: int) -> Ranking:
    """All of the best, and ever fewer of the rest."""
    if len(ranking) <= most:
        return ranking
    spread = np.linspace(0, 1, most) ** 3 * (len(ranking) - most) + np.arange(most)
    return [ranking[int(place)] for place in spread]


def _read(source: EarlierStudy, settings: Settings, own: StorageUrl) -> StudyView:
    if source.storage:
        in_folder = Path(source.storage, "study.db")
        is_folder = "://" not in source.storage and in_folder.parent.is_dir()
        return read_at(
            parse_url(str(in_folder) if is_folder else source.storage), source.name, settings.space
        )
    try:
        return read_at(own, source.name, settings.space)
    except NoStudy as error:
        # By default each study has a database of its own, in a folder named after it.
        sibling = settings.output.parent / (source.name or "") / "study.db"
        if not sibling.is_file():
            if f'"{source.name}"' not in str(error):  # There is no database yet, with other names to suggest.
                raise InputError(f'there is no study "{source.name}", here or in {sibling.parent}.') from None
            raise
        return read_at(parse_url(str(sibling)), source.name, settings.space)
