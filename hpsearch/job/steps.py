"""The whole job: plan, search, select, publish.

The study is imported inside the functions, so that workers are starting while Optuna loads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpsearch.base.listener import Listener, TrialRecord
from hpsearch.base.trial import StopReason
from hpsearch.config.settings import Settings
from hpsearch.job.deadline import SearchDeadline
from hpsearch.job.planning import open_job
from hpsearch.job.publishing import Info, free_for_a_model, publish_from, publish_once
from hpsearch.job.selection import select, select_after_edit, select_trial
from hpsearch.launchers.workers import workers_for
from hpsearch.reporting.logs import TrialLogs
from hpsearch.reporting.report.gain import Gain, current_gain
from hpsearch.reporting.session import reporting
from hpsearch.trials.base import trainable_for

if TYPE_CHECKING:
    from hpsearch.search.optuna_objects import OptunaObjects


@dataclass(frozen=True)
class Summary:
    settings: Settings
    """With the defaults that depend on the data filled in."""
    trials: Sequence[TrialRecord] = ()
    best: TrialRecord | None = None
    info: Info | None = None
    """Of the model, if this run exported it or found it up to date."""
    folder: Path | None = None
    """Where the model is, if not in `best/`."""
    ended_by: StopReason | None = None
    """The limit that ended the search, if this run searched."""
    gain: Gain | None = None
    """Over the space's defaults, if it has any."""
    cost: dict[str, Any] | None = None
    """`study.cost`, with what has been `spent`."""


def run_search(
    settings: Settings,
    listeners: Sequence[Listener],
    *,
    export: bool,
    keep_results: bool = False,
    objects: "OptunaObjects | None" = None,
) -> Summary:
    """Search or resume. With `export`, also wait for other workers' trials, and export the best."""
    with (
        open_job(settings, listeners, exports=export) as job,
        job.open_study(searches=True, keep_results=keep_results) as study,
        reporting(study.settings, study, job.notice) as report,
    ):
        from hpsearch.search.bills import spent_on
        from hpsearch.search.loop import search

        trainable, deadline = job.trainable, SearchDeadline(job)
        own = [*trainable.listeners(study.trials), TrialLogs(job.settings), deadline, report.tracking]
        ended_by = search(
            study,
            job.workers.pool,
            trainable.trainer(),
            listeners=[*own, *listeners, *([study.host(objects)] if objects else [])],
            seconds_left=deadline.seconds_left,
            program=trainable.program if trainable.reads_code_afresh and not job.is_remote else None,
            wait_for_others=export,
        )
        report.info = info = publish_once(job, study, lambda: select(job, study)) if export else None
        gain = current_gain(study, study.settings.space.defaults(), info)
        trials, cost = study.trials(), spent_on(study.settings.study, study.history)
        summary = Summary(study.settings, trials, study.best(), info, ended_by=ended_by, gain=gain, cost=cost)
    trainable.refuse_incomplete(info or {}, settings.output / "best")
    return summary


def export_study(
    settings: Settings, listeners: Sequence[Listener], trial: int | None, to: Path | None = None
) -> Summary:
    """Retrain and export now, whether or not the search has ended. With `to`, `best/` is left alone."""
    from hpsearch.storage.reading import read_study

    to = to and free_for_a_model(to.resolve(), settings.output)
    if workers_for(settings, trainable_for(settings).needs).leads():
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
        report.info = None if to else info
        gain = current_gain(study, study.settings.space.defaults(), info)
        summary = Summary(study.settings, study.trials(), study.best(), info, to, gain=gain)
    job.trainable.refuse_incomplete(info, to or settings.output / "best")
    return summary
