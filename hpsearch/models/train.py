"""`hpsearch train`: fixed configurations, with no study."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hpsearch.base.errors import InputError, RunError
from hpsearch.base.listener import Listener, TrialRecord
from hpsearch.base.objective import as_cost
from hpsearch.base.trial import Params, Trial
from hpsearch.config.dimensions import Choice
from hpsearch.job.planning import Job, open_job
from hpsearch.job.publishing import publish
from hpsearch.job.steps import Summary
from hpsearch.models.keras_trainable import KerasTrainable
from hpsearch.models.publishing_time import UNTIMED
from hpsearch.models.settings.config import Config
from hpsearch.models.settings.model import ModelSettings
from hpsearch.models.settings.recipe import Member, configs_of
from hpsearch.reporting.session import reporting
from hpsearch.trials.base import Candidate, Selection
from hpsearch.trials.context import run_alone


def train_fixed(
    settings: ModelSettings, listeners: Sequence[Listener], given: Params | None = None
) -> Summary:
    """Train one configuration, with no study, and export it. What is still searched takes its default.

    `given` has values for the parameters that a user's model draws.
    """
    space, searched = settings.space.without_searched()
    with (
        open_job(settings.model_copy(update={"space": space}), listeners) as job,
        reporting(job.settings, None, job.notice) as report,
    ):
        trainable = _trainable(job)
        if searched:
            job.notice(f"No one value is given for {', '.join(searched)}, so the default is used.")
        trial = trainable.fixed_trial(job, given or {})
        with job.step(f"Training for up to {trial.config.epochs} epochs."):
            [trained] = _train(job, [trial])
        written = trainable.settings.space.model_dump(mode="json", exclude_unset=True)
        written |= {"epochs": cap} if (cap := trained.record.epoch_cap) else {}
        facts = {"trial": None, "params": dict(trial.params) if settings.model else written}
        selection = replace(Selection.of_one(trained, trainable.settings.recorded_metrics), facts=facts)
        report.info = info = publish(job, selection, settings.output / "best")
    trainable.refuse_incomplete(info, settings.output / "best")
    return Summary(trainable.settings, info=info)


def train_members(
    settings: ModelSettings,
    listeners: Sequence[Listener],
    members: Sequence[Member],
    to: Path | None = None,
    *,
    may_hold_rows: bool = False,
) -> Summary:
    """Train an export's trials again, and export their average. `settings.space` is the first one's.

    Without `to`, the model goes to `best/` and gets a report.
    """
    space, searched = settings.space.without_searched()
    configs = configs_of(members, space)
    allowed = [
        (m, c) for m, c in zip(members, configs, strict=True) if may_hold_rows or not c.holds_training_rows
    ]
    if not allowed:
        raise InputError(
            "The model is a kernel network, which would hold the new rows. Search again instead."
        )
    settings = _for_all(settings.model_copy(update={"space": space}), [config for _, config in allowed])
    folder = to or settings.output / "best"
    with open_job(settings, listeners) as job, reporting(job.settings, None, job.notice) as report:
        if searched:
            job.notice(f"No one value is given for {', '.join(searched)}, so the model's own is used.")
        if len(allowed) < len(members):
            job.notice("The model's kernel networks are left out, since they would hold the new rows.")
        if any(each.has_lineage for each in members):
            job.notice("A trial changed its settings while it trained. It now has its last ones throughout.")
        seed, objective = settings.study.seed, job.settings.objective
        trials = [
            Trial(
                each.number,
                each.params,
                seed + at if each.seed is None else each.seed,
                None,
                config,
                objective,
            )
            for at, (each, config) in enumerate(allowed)
        ]
        with job.step(
            f"Training {f'the {len(trials)} models of the average' if trials[1:] else 'the model'}."
        ):
            trained = _train(job, trials)
        _trainable(job).seeds = {each.number: each.networks for each in members}
        info = publish(job, _averaged(job, trained, [each.share for each, _ in allowed]), folder)
        report.info = None if to else info
    job.trainable.refuse_incomplete(info, folder)
    return Summary(job.trainable.settings, info=info)


def _trainable(job: Job) -> KerasTrainable:
    assert isinstance(job.trainable, KerasTrainable)
    return job.trainable


def _for_all(settings: ModelSettings, configs: Sequence[Config]) -> ModelSettings:
    """So that the table is checked for every family and encoded once, and no worker starts in vain."""
    choices = {"scaling": Choice(tuple(sorted({each.scaling for each in configs})))}
    if not settings.model:
        choices["family"] = Choice(tuple(sorted({each.family.name for each in configs})))
    study = settings.study.model_copy(update={} if configs[1:] else {"workers": 1})
    return settings.model_copy(update={"space": settings.space.model_copy(update=choices), "study": study})


def _train(job: Job, trials: Sequence[Trial]) -> list[Candidate]:
    trainable, trained = _trainable(job), []
    deadline = job.deadline - trainable.publishing_time.to_export([UNTIMED] * len(trials))
    results = job.map([partial(run_alone, trainable.trainer(), each, deadline=deadline) for each in trials])
    for trial, result in zip(trials, results, strict=True):
        if result.snapshot is None:
            raise RunError(f"Training gave no model: {result.reason}")
        scores = result.outcome, result.value, result.best_epoch, result.metrics
        record = TrialRecord(trial.number, trial.params, trial.seed, *scores, epoch_cap=result.epoch_cap)
        trained.append(Candidate(record, trial.config, result.snapshot))
    return trained


def _averaged(job: Job, trained: Sequence[Candidate], shares: Sequence[float]) -> Selection:
    trainable = _trainable(job)
    objective, metrics = trainable.settings.objective, trainable.settings.recorded_metrics
    members = [replace(each, share=share / sum(shares)) for each, share in zip(trained, shares, strict=True)]
    best = min(members, key=lambda each: as_cost(objective, each.record.value or 0))
    selection = replace(Selection.of_one(best, metrics), members=members, facts={"trial": None})
    average: Any = sum(each.share * each.snapshot.predictions for each in members)
    return replace(selection, validation=trainable.score(average, metrics)) if members[1:] else selection
