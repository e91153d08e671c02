"""`hpsearch train`: one fixed configuration, with no study."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from hpsearch.base.errors import RunError
from hpsearch.base.listener import Listener, TrialRecord
from hpsearch.base.trial import Params
from hpsearch.job.planning import open_job
from hpsearch.job.publishing import publish
from hpsearch.job.steps import Summary
from hpsearch.models.keras_trainable import KerasTrainable
from hpsearch.models.settings.model import ModelSettings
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
        trainable = job.trainable
        assert isinstance(trainable, KerasTrainable)
        if searched:
            job.notice(f"No one value is given for {', '.join(searched)}, so the default is used.")
        trial = trainable.fixed_trial(job, given or {})
        deadline = job.deadline - trainable.export_seconds(1)
        with job.step(f"Training for up to {trial.config.epochs} epochs."):
            [result] = job.map([partial(run_alone, trainable.trainer(), trial, deadline=deadline)])
        if result.snapshot is None:
            raise RunError(f"Training gave no model: {result.reason}")
        record = TrialRecord(
            0, trial.params, trial.seed, result.outcome, result.value, result.best_epoch, result.metrics
        )
        record = replace(record, epoch_cap=result.epoch_cap)
        trained = Candidate(record, trial.config, result.snapshot)
        written = trainable.settings.space.model_dump(mode="json", exclude_unset=True)
        written |= {"epochs": result.epoch_cap} if result.epoch_cap else {}
        facts = {"trial": None, "params": dict(trial.params) if settings.model else written}
        selection = replace(Selection.of_one(trained, trainable.settings.recorded_metrics), facts=facts)
        report.info = info = publish(job, selection, settings.output / "best")
    trainable.refuse_incomplete(info, settings.output / "best")
    return Summary(trainable.settings, info=info)
