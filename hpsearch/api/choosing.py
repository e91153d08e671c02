"""Which trials go into the export, judged on validation rows alone."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from hpsearch.api import jobs
from hpsearch.api.shelf import Shelf
from hpsearch.api.workspace import Workspace
from hpsearch.errors import InputError, RunError
from hpsearch.export.ensemble import choose_ensemble
from hpsearch.listener import TrialRecord
from hpsearch.metrics import LOSS, Array, as_cost, score
from hpsearch.spec.config import Config
from hpsearch.spec.objectives import violation
from hpsearch.spec.settings import Settings
from hpsearch.training.snapshot import Snapshot
from hpsearch.trial import Outcome

if TYPE_CHECKING:
    from hpsearch.study import StudyView


@dataclass(frozen=True)
class Member:
    record: TrialRecord
    config: Config
    snapshot: Snapshot | None
    """The trial's checkpoint, where this machine has it."""
    share: float = 1.0

    @property
    def epochs(self) -> int:
        return self.record.best_epoch or self.config.epochs


@dataclass(frozen=True)
class Selection:
    winner: Member
    """The best single trial."""
    members: Sequence[Member]
    validation: dict[str, float]
    """The scores of the members together."""
    facts: dict[str, Any] = field(default_factory=dict)
    """More for info.json."""

    @classmethod
    def of_one(cls, member: Member, metrics: Sequence[str]) -> "Selection":
        recorded = member.record.metrics
        return cls(member, [member], {name: recorded[name] for name in metrics if name in recorded})


def named_trial(settings: Settings, study: "StudyView", number: int) -> Member:
    config = study.config(number)
    record = next((record for record in study.trials() if record.number == number), None)
    if record is None or record.best_epoch is None or record.outcome in (Outcome.DIVERGED, None):
        state = record.outcome if record and record.outcome else "unfinished"
        raise InputError(f"Trial {number} has no result to export: it is recorded as {state}.")
    return Member(record, config, Shelf(settings).load(record))


def shortlist(workspace: Workspace, study: "StudyView") -> list[Member]:
    """The best trials within the constraints, as many as confirming and the ensemble can use."""
    settings = workspace.settings
    shelf, confirm = Shelf(settings), settings.study.confirm
    members = (Member(each, study.config(each.number), shelf.load(each)) for each in study.ranked())
    allowed = filter(None, (_if_allowed(workspace, member) for member in members))
    if not (top := list(islice(allowed, max(settings.export.candidates, confirm.trials if confirm else 1)))):
        raise none_within_constraints(settings)
    return top


def none_within_constraints(settings: Settings) -> RunError:
    stale = " The model in best/ is from before, and may break them." * (settings.output / "best").exists()
    return RunError(f"No complete trial is within study.constraints. Run more trials, or loosen them.{stale}")


def _if_allowed(workspace: Workspace, member: Member) -> Member | None:
    """A trial from before a constraint may lack the measurement, which running it again supplies."""
    settings, record = workspace.settings, member.record
    if not (missing := settings.study.constraints.keys() - record.metrics.keys()):
        return member
    workspace.notice(f"Running trial {record.number} again, to measure its {' and '.join(sorted(missing))}.")
    dataset = workspace.covering([member.config]).dataset
    job = partial(jobs.train_once, settings, dataset, member.config, record.seed, None)
    [result] = workspace.executor.map([job])
    metrics = {**result.metrics, **record.metrics}
    is_allowed = result.outcome.is_complete and not violation(settings.study.constraints, metrics)
    return replace(member, record=replace(record, metrics=metrics)) if is_allowed else None


def choose(workspace: Workspace, top: list[Member]) -> Selection:
    settings, confirm = workspace.settings, workspace.settings.study.confirm
    if len(top) == 1:
        return Selection.of_one(top[0], settings.recorded_metrics)
    winner, facts = _confirm(workspace, top[: confirm.trials], confirm.seeds) if confirm else (top[0], {})
    selection = replace(Selection.of_one(winner, settings.recorded_metrics), facts=facts)
    return _with_ensemble(workspace, selection, top) if settings.export.ensemble > 1 else selection


def _confirm(workspace: Workspace, top: list[Member], seeds: int) -> tuple[Member, dict[str, Any]]:
    """Rank by fresh seeds alone: the values that put these trials on top are flattered by that choice."""
    settings = workspace.settings
    deadline = workspace.clock.training_deadline(settings.export.ensemble)
    run = partial(jobs.train_once, settings, workspace.dataset)
    runs = [
        partial(run, m.config, m.record.seed + 1 + repeat, deadline) for repeat in range(seeds) for m in top
    ]
    with workspace.step(f"Confirming the best {len(top)} trials over {seeds} more seeds each."):
        results = workspace.executor.map(runs)
    rounds = [results[start : start + len(top)] for start in range(0, len(results), len(top))]
    rounds = [each for each in rounds if all(result.outcome != Outcome.PRUNED for result in each)]
    if len(rounds) < seeds:
        workspace.notice(f"There was time to confirm over only {len(rounds)} of {seeds} seeds.")
    if not rounds:
        return top[0], {}
    values = [[each[index].value for each in rounds] for index in range(len(top))]
    costs = [
        statistics.fmean(math.inf if value is None else as_cost(settings.objective, value) for value in own)
        for own in values
    ]
    confirmed = [{"trial": m.record.number, "values": own} for m, own in zip(top, values, strict=True)]
    return top[costs.index(min(costs))], {"confirmation": confirmed}


def _with_ensemble(workspace: Workspace, single: Selection, top: list[Member]) -> Selection:
    settings, dataset = workspace.settings, workspace.dataset
    rows, all_weights = dataset.validation_rows(), dataset.weights()
    labels, weights = dataset.labels()[rows], None if all_weights is None else all_weights[rows]

    def cost(predictions: Array) -> float:
        return as_cost(
            settings.objective, score([settings.objective], labels, predictions, weights)[settings.objective]
        )

    candidates = {member.record.number: member for member in _with_snapshots(workspace, top)}
    predictions = {number: m.snapshot.predictions for number, m in candidates.items() if m.snapshot}
    if not predictions:
        return single
    shares = choose_ensemble(predictions, cost, settings.export.ensemble)
    average: Any = sum(share * predictions[number] for number, share in shares.items())
    if len(shares) == 1 or cost(average) >= as_cost(settings.objective, single.winner.record.value or 0):
        workspace.notice(
            "No average of trials beats the best one on the validation rows, so it is exported alone."
        )
        return single
    validation = score([name for name in settings.recorded_metrics if name != LOSS], labels, average, weights)
    if reason := violation(settings.study.constraints, validation):
        workspace.notice(f"The best trial is exported alone, since for the average of trials {reason}")
        return single
    members = [replace(candidates[number], share=share) for number, share in shares.items()]
    return replace(single, members=members, validation=validation)


def _with_snapshots(workspace: Workspace, top: list[Member]) -> list[Member]:
    """Trains again those of the very best that ran elsewhere, since their predictions are not stored."""
    size = workspace.settings.export.ensemble
    # Under a timeout, most of what is left is meant for retraining.
    affordable = workspace.clock.seconds_left() / 3
    missing = [m for m in top[:size] if m.snapshot is None and (m.record.seconds or 0) < affordable]
    if missing:
        workspace.notice(f"Reproducing {len(missing)} trials whose checkpoints are not on this machine.")
    deadline = workspace.clock.training_deadline(size)
    results = workspace.executor.map([retraining_job(workspace, m, False, deadline) for m in missing])
    reproduced = [replace(m, snapshot=result.snapshot) for m, result in zip(missing, results, strict=True)]
    return [member for member in [*top, *reproduced] if member.snapshot]


def retraining_job(workspace: Workspace, member: Member, on_all_rows: bool, deadline: float | None) -> Any:
    return partial(
        jobs.retrain,
        member.config,
        workspace.dataset,
        seed=member.record.seed,
        epochs=member.epochs,
        settings=workspace.settings,
        on_all_rows=on_all_rows,
        deadline=deadline,
    )
