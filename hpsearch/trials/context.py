"""All that a running trial sees of the search."""

import math
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpsearch.base.errors import RunError
from hpsearch.base.trial import Decision, EpochReport, Outcome, Scalar, Trial, TrialResult
from hpsearch.config.dimensions import Ask, Dimension


class AskForTrials:
    """Sent like a report, and answered with a list of the study's trials as Optuna has them."""


Message = EpochReport | Ask | AskForTrials


class TrialContext:
    """`send` takes a message to the search, wherever that is, and waits for its answer."""

    def __init__(self, trial: Trial, send: Callable[[Message], Any]) -> None:
        self.number, self.seed, self.config = trial.number, trial.seed, trial.config
        self.params = dict(trial.params)
        self.checkpoint, self.last_known_step = trial.checkpoint, trial.last_known_step
        self.objective, self._send = trial.objective, send
        self.pauses_at = math.inf

    @classmethod
    def alone(cls, trial: Trial, decide: Callable[[int], bool] = lambda step: True) -> "TrialContext":
        """For a trial that is run again outside the search, with the values that it drew."""

        def answer(message: Message) -> object:
            if isinstance(message, AskForTrials):
                return []
            if isinstance(message, Ask):
                raise RunError(
                    f'The model asks for "{message.name}", which the trial never drew. If its file has been '
                    "edited, undo that or export a later trial with `hpsearch export --trial`."
                )
            return decide(message.epoch)

        return cls(trial, answer)

    @property
    def folder(self) -> Path | None:
        """The trial's own. A retried or resumed trial finds there what it left."""
        return self.checkpoint and self.checkpoint.parent

    def suggest(self, name: str, dimension: Dimension) -> Scalar:
        """The value of a parameter that the trial defines as it runs."""
        if name not in self.params:
            self.params[name] = self._send(Ask(name, dimension))
        return self.params[name]

    def trials(self) -> list[Any]:
        """The study's trials so far. A trial that is run again outside the search sees none."""
        return list(self._send(AskForTrials()))

    def report(self, step: int, metrics: Mapping[str, float], *, prunable: bool = True) -> Decision:
        """Without the objective among `metrics`, the step counts as diverged."""
        answer = self._send(EpochReport(step, metrics.get(self.objective, math.nan), metrics, prunable))
        if answer >= Decision.CONTINUE and step >= self.pauses_at:
            return Decision.PAUSE
        return Decision(min(answer, Decision.CONTINUE))


Trainer = Callable[[TrialContext], TrialResult]
"""Runs one trial. An exception fails that trial alone."""

TrainerFactory = Callable[[], Trainer]
"""Picklable. Called once in each worker process, which is where heavy imports belong."""


def run_with_lineage(
    trainer: Trainer, trial: Trial, context_of: Callable[[Trial], TrialContext]
) -> TrialResult:
    """First trains the stages that the trial goes on from, each paused where it was in the search."""
    if not trial.lineage:
        return trainer(context_of(trial))
    # Apart from the trial's folder, where a retry would take half of a lineage for the whole.
    with tempfile.TemporaryDirectory(prefix="hpsearch-lineage-") as folder:
        checkpoint = Path(folder, trial.checkpoint.name if trial.checkpoint else "checkpoint")
        for stage in trial.lineage:
            context = context_of(
                replace(trial, params=stage.params, config=stage.config, checkpoint=checkpoint)
            )
            context.pauses_at = stage.last_epoch
            result = trainer(context)
            if result.outcome != Outcome.PAUSED:
                return result
        if trial.checkpoint:
            shutil.copytree(folder, trial.checkpoint.parent, symlinks=True, dirs_exist_ok=True)
        return trainer(context_of(replace(trial, checkpoint=trial.checkpoint or checkpoint)))


def run_alone(
    trainer: TrainerFactory, trial: Trial, *, deadline: float = math.inf, last_step: int | None = None
) -> TrialResult:
    """A trial outside any study. At the deadline, a `time.time()`, it ends as interrupted."""
    steps = []

    def goes_on(step: int) -> bool:
        steps.append(step)
        return step != last_step and time.time() < deadline

    result = run_with_lineage(trainer(), trial, lambda each: TrialContext.alone(each, goes_on))
    is_cut_short = result.outcome == Outcome.PRUNED and last_step not in steps
    return replace(result, outcome=Outcome.INTERRUPTED) if is_cut_short else result
