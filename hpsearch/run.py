"""The whole job: plan, search, select, export.

The study is imported inside the functions, so that workers are starting while Optuna loads.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hpsearch.deadline import SearchDeadline
from hpsearch.errors import RunError, SettingError
from hpsearch.export.conversion import refuse_failed_formats
from hpsearch.job import open_job
from hpsearch.listener import Listener, TrialRecord
from hpsearch.publishing import Info, free_for_a_model, publish, publish_from, publish_once
from hpsearch.reporting.logs import TrialLogs
from hpsearch.reporting.session import reporting
from hpsearch.selection import select, select_after_edit, select_trial
from hpsearch.snapshots import BestSnapshots
from hpsearch.spec.settings import Settings
from hpsearch.trainables.base import Candidate, Selection
from hpsearch.trainables.context import run_alone
from hpsearch.training.snapshot import Snapshot
from hpsearch.trial import Params, StopReason
from hpsearch.workers.starting import is_chief


@dataclass(frozen=True)
class Summary:
    settings: Settings
    """With the defaults that depend on the data filled in."""
    trials: Sequence[TrialRecord] = ()
    best: TrialRecord | None = None
    info: Info | None = None
    """Of the model, if this command exported it or found it up to date."""
    folder: Path | None = None
    """Where the model is, if not in `best/`."""
    ended_by: StopReason | None = None
    """The limit that ended the search, if this command searched."""


def run_search(
    settings: Settings, listeners: Sequence[Listener], *, export: bool, keep_results: bool = False
) -> Summary:
    """Search or resume. With `export`, also wait for other workers' trials, and export the best."""
    with (
        open_job(settings, listeners) as job,
        job.open_study(searches=True, keep_results=keep_results) as study,
        reporting(study.settings, study, job.notice, exports=export) as report,
    ):
        from hpsearch.search import search

        snapshots, deadline = BestSnapshots(job.settings), SearchDeadline(job, exports=export)
        snapshots.drop_strays(study.trials)
        searched = search(
            study,
            job.workers.pool,
            job.trainable.trainer(),
            listeners=[snapshots, TrialLogs(job.settings), deadline, report.tracking, *listeners],
            seconds_left=deadline.seconds_left,
            program=job.trainable.program if job.trainable.reads_code_afresh else None,
            wait_for_others=export,
        )
        report.info = info = publish_once(job, study, lambda: select(job, study)) if export else None
        return Summary(study.settings, study.trials(), study.best(), info, ended_by=searched.reason)


def export_study(
    settings: Settings, listeners: Sequence[Listener], trial: int | None, to: Path | None = None
) -> Summary:
    """Retrain and export now, whether or not the search has ended. With `to`, `best/` is left alone."""
    from hpsearch.study import read_study

    to = to and free_for_a_model(to.resolve(), settings.output)
    if is_chief(settings):
        with read_study(settings):  # So that a missing study is reported, and not created.
            pass
    with (
        open_job(settings, listeners) as job,
        job.open_study(searches=False) as study,
        reporting(study.settings, study, job.notice) as report,
    ):
        if trial is not None:
            selection = select_trial(job, study, trial)
        else:
            selection = select_after_edit(job, study) or select(job, study)
        info = publish_from(job, study, selection, is_winner=trial is None, to=to)
        if to:
            refuse_failed_formats(info, to)
        else:
            report.info = info
        return Summary(study.settings, study.trials(), study.best(), info, to)


def train_fixed(settings: Settings, listeners: Sequence[Listener], given: Params | None = None) -> Summary:
    """Train one configuration, with no study, and export it. What is still searched takes its default.

    `given` has values for the parameters that a user's model draws.
    """
    for key in ("function", "command"):
        if getattr(settings, key):
            raise SettingError(
                (key,), "`train` is for Keras models. Fix the space, and use `run --trials 1`."
            )
    space, searched = settings.space.without_searched()
    with (
        open_job(settings.model_copy(update={"space": space}), listeners) as job,
        reporting(settings := job.settings, None, job.notice) as report,
    ):
        if searched:
            job.notice(f"No one value is given for {', '.join(searched)}, so the default is used.")
        trial = job.trainable.fixed_trial(job, given or {})
        deadline = job.deadline - job.trainable.export_seconds(1)
        with job.step(f"Training for up to {trial.config.epochs} epochs."):
            [result] = job.map([partial(run_alone, job.trainable.trainer(), trial, deadline=deadline)])
        if result.snapshot is None:
            raise RunError(f"Training gave no model: {result.reason}")
        record = TrialRecord(
            0, trial.params, trial.seed, result.outcome, result.value, result.best_epoch, result.metrics
        )
        record = replace(record, epoch_cap=result.epoch_cap)
        trained = Candidate(record, trial.config, Snapshot.from_bytes(result.snapshot))
        written = job.trainable.settings.space.model_dump(mode="json", exclude_unset=True)
        written |= {"epochs": result.epoch_cap} if result.epoch_cap else {}
        facts = {"trial": None, "params": dict(trial.params) if settings.model else written}
        selection = replace(Selection.of_one(trained, settings.recorded_metrics), facts=facts)
        report.info = info = publish(job, selection, settings.output / "best")
        return Summary(settings, info=info)
