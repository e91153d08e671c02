"""A trial while this process runs it: its reports, why it is to stop, and what is recorded when it ends."""

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from hpsearch.base.errors import did_you_mean
from hpsearch.base.objective import as_cost
from hpsearch.base.trial import MAX_RETRIES, OUT_OF_TIME, Decision, EpochReport, Outcome, Trial, TrialResult
from hpsearch.config.objectives import violation
from hpsearch.config.study import SECONDS, STEPS, StudySettings
from hpsearch.launchers import gpu_memory
from hpsearch.search.pruners.base import Pruner, Standing
from hpsearch.search.spending import is_expense
from hpsearch.storage.history import Lease

_FURTHEST_AHEAD = 32


class Stop(Enum):
    PRUNED = auto()
    PAUSED = auto()
    TRIAL_TIME = auto()
    STUDY_TIME = auto()


@dataclass
class Attempt:
    trial: Trial
    id: int
    lease: Lease
    epochs: int | None
    """The most that it may run."""
    earlier_curve: dict[int, float]
    keeps_best_epoch: bool = True
    """Whether it has a result if the study's time runs out first."""
    resumed_at: int = 0
    """The epoch at which it was paused. If its checkpoint is gone, it gets that far again undisturbed."""
    started: float = 0.0
    reported_at: float | None = None
    epoch_seconds: float = 0.0
    """How long its last epoch took."""
    unsaved: dict[int, float] = field(default_factory=dict)
    unsaved_params: bool = False
    last_epoch: int = 0
    previous_epoch: int = 0
    """That of the report before the last."""
    best: EpochReport | None = None
    latest_metrics: dict[str, float] = field(default_factory=dict)
    pruner: Pruner | None = None
    """The one that it answers to, from its first report that can be compared."""
    stop: Stop | None = None
    kill_at: float = math.inf

    @property
    def has_advanced(self) -> bool:
        """Whether it got further than the attempts before it."""
        return self.last_epoch > max(self.earlier_curve, default=0)

    @property
    def may_be_retried(self) -> bool:
        return self.has_advanced or self.lease.losses < MAX_RETRIES

    def note(self, report: EpochReport, now: float) -> None:
        """Keep an epoch, until the study stores it."""
        self.epoch_seconds, self.reported_at = now - (self.reported_at or self.started), now
        self.latest_metrics |= report.metrics
        # A trial that goes on from a checkpoint takes over the curve up to there.
        earlier = [] if self.last_epoch else sorted(self.earlier_curve.items())
        for each in (*(EpochReport(*point) for point in earlier if point[0] < report.epoch), report):
            self.unsaved[each.epoch] = each.value
            self.previous_epoch, self.last_epoch = self.last_epoch, each.epoch
            if math.isfinite(each.value) and (not self.best or self._cost(each) < self._cost(self.best)):
                self.best = each

    def decide(self, report: EpochReport, pruner: Pruner) -> None:
        # A lost attempt may have been about to pause, and then its retry must.
        since = self.resumed_at if pruner.pauses and not self.pruner else self.previous_epoch
        self.pruner, decision = pruner, pruner.decide(replace(self._standing(report), since=since))
        if decision == Decision.STOP and report.epoch != self.epochs:
            self.stop = self.stop or Stop.PRUNED
        # Code that counts its steps from 0 ends one before `epochs`.
        elif decision == Decision.PAUSE and report.epoch + 1 < (self.epochs or math.inf):
            self.stop = self.stop or Stop.PAUSED

    def answer(self) -> int:
        """A `Decision`, or else how many more epochs it runs, as things stand, before it could be stopped."""
        if self.stop:
            return Decision.PAUSE if self.stop is Stop.PAUSED else Decision.STOP
        is_sparse = self.last_epoch != self.previous_epoch + 1
        if self.pruner is None or self.best is None or is_sparse:
            return Decision.CONTINUE
        best = self._standing(self.best)
        for ahead in range(1, _FURTHEST_AHEAD):
            if self.pruner.could_stop(replace(best, epoch=self.last_epoch + ahead)):
                return ahead
        return _FURTHEST_AHEAD

    def result(self, returned: TrialResult | None, study: StudySettings) -> TrialResult:
        """`returned` is None for a trial that was killed because it did not stop in time."""
        result = returned or TrialResult(Outcome.PRUNED)
        if gpu_memory.ran_out(result):
            return replace(
                result, outcome=Outcome.OUT_OF_MEMORY, reason=f"It ran out of GPU memory. {result.reason}"
            )
        has_value = result.value is not None and math.isfinite(result.value)
        if result.outcome.is_complete and not has_value:
            # Optuna would count an infinite value as complete, and might name it the best.
            result = TrialResult(Outcome.DIVERGED, reason=f"Its objective was {result.value}.")
        if result.outcome == Outcome.DIVERGED:
            return replace(result, value=None, reason=result.reason or "Its objective stopped being finite.")
        if result.outcome in (Outcome.PRUNED, Outcome.PAUSED):
            if not has_value:
                best = (self.best.value, self.best.epoch, self.best.metrics) if self.best else ()
                result = TrialResult(Outcome.PRUNED, *best)
            result = self._as_stopped(result, study)
        if study.cost and study.cost.metric:
            result = self._with_expense(result, study.cost.metric)
        if result.outcome.is_complete and (reason := violation(study.constraints, result.metrics)):
            return replace(result, outcome=Outcome.RULED_OUT, value=None, reason=reason)
        return result

    def _with_expense(self, result: TrialResult, name: str) -> TrialResult:
        """Its last value is kept, since `metrics` are those of the best step."""
        known = {**result.metrics, **self.latest_metrics, **result.attributes}
        if is_expense(known.get(name)):
            return replace(result, attributes={**result.attributes, name: known[name]})
        if not result.outcome.is_complete:
            return result
        if name in known:
            problem = f'gave {known[name]!r} for "{name}". A cost is a number from 0 up.'
        else:
            others = [SECONDS, STEPS, *(each for each in known if each != self.trial.objective)]
            problem = f'did not report "{name}". {did_you_mean(name, others, otherwise="A cost can be")}'
        reason = f"trial {self.trial.number} {problem}"
        return replace(result, reason=reason, setting_to_change=("study", "cost"))

    def _as_stopped(self, result: TrialResult, study: StudySettings) -> TrialResult:
        when = f"after epoch {self.last_epoch}" if self.last_epoch else "in its first epoch"
        pruner = (self.pruner.options if self.pruner else study.pruner).name
        match self.stop:
            case Stop.TRIAL_TIME:
                reason = f"It passed study.trial_timeout, {study.trial_timeout:g} s, {when}."
                return replace(result, outcome=Outcome.TIMED_OUT, value=None, reason=reason)
            case Stop.STUDY_TIME if not self.keeps_best_epoch:
                when = f"after step {self.last_epoch}" if self.best else "before it finished"
                return TrialResult(
                    Outcome.INTERRUPTED, reason=f"{OUT_OF_TIME} {when}. The next run goes on with it."
                )
            case Stop.STUDY_TIME:
                outcome = Outcome.INTERRUPTED if result.value is None else Outcome.EARLY_STOPPED
                return replace(result, outcome=outcome, reason=f"{OUT_OF_TIME} {when}.")
            case Stop.PRUNED:
                return replace(result, reason=f"The {pruner} pruner stopped it {when}.")
            case Stop.PAUSED:
                reason = f"The {pruner} pruner paused it {when}."
                return replace(result, outcome=Outcome.PAUSED, reason=reason)
        return result

    def _standing(self, report: EpochReport) -> Standing:
        costs = self._cost(report), self._cost(self.best or report)
        requested = self.trial.params if self.lease.requested else None
        return Standing(self.lease.origin, report.epoch, *costs, self.epochs, requested=requested)

    def _cost(self, report: EpochReport) -> float:
        return as_cost(self.trial.objective, report.value)
