"""Retrains the chosen trials and replaces `best/` with them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from hpsearch.api import jobs
from hpsearch.api.choosing import Member, Selection, retraining_job
from hpsearch.api.workspace import Workspace
from hpsearch.errors import RunError
from hpsearch.export.conversion import add_converted
from hpsearch.export.folder import replacing
from hpsearch.export.plan import ExportPlan, TrainedNetwork
from hpsearch.export.scoring import constant_scores
from hpsearch.metrics import LOSS, as_cost, default_objective, direction_of
from hpsearch.training.snapshot import Retrained, Snapshot

_VERIFIED_ROWS = 256
_WEIGHED_ROWS = 2048


@dataclass(frozen=True)
class _Final:
    member: Member
    snapshot: Snapshot
    history: Mapping[str, Any]
    retrained_on: str | None
    """None for the trial's own checkpoint."""
    problem: str | None = None


def export_selection(workspace: Workspace, selection: Selection, facts: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the new info.json, which `facts` are added to."""
    settings = workspace.settings
    finals = _retrain(workspace, selection.members)
    plan = ExportPlan(
        networks=[
            TrainedNetwork(
                final.member.config,
                weights,
                final.member.share / len(final.snapshot.weights),
                final.snapshot.predictions,
            )
            for final in finals
            for weights in final.snapshot.weights
        ],
        dataset=workspace.dataset,
        formats=settings.export.formats,
        metrics=[name for name in settings.recorded_metrics if name != LOSS]
        or [default_objective(workspace.table.task)],
        sample=workspace.table.sample(_VERIFIED_ROWS),
        test=workspace.table.test,
        info={**_describe(settings.objective, selection, finals), **facts},
        history=_history(finals),
        training_rows=None if workspace.table.test else workspace.table.sample(_WEIGHED_ROWS),
        validation_predictions=_validation_predictions(selection.members),
    )
    workspace.notice("Exporting.")
    with replacing(settings.output / "best") as draft:
        [info] = workspace.exporter.map([partial(jobs.write_export, settings, plan, draft)])
        return add_converted(draft, info, plan.formats, plan.sample, workspace.exporter.map)


def _validation_predictions(members: Sequence[Member]) -> Any:
    parts = [member.share * member.snapshot.predictions for member in members if member.snapshot]
    return sum(parts) if len(parts) == len(members) else None


def _retrain(workspace: Workspace, members: Sequence[Member]) -> list[_Final]:
    rows = workspace.settings.export.retrain_on
    which = f"trial {members[0].record.number}" if len(members) == 1 else f"{len(members)} trials"
    workspace.notice(f"Retraining {which} on the training{' and validation' * (rows == 'all')} rows.")
    deadline = workspace.clock.training_deadline(len(members))
    # Only a trial that has a checkpoint to fall back on may be cut short.
    results: list[Retrained] = workspace.executor.map(
        [retraining_job(workspace, m, rows == "all", deadline if m.snapshot else None) for m in members]
    )
    finals = []
    for member, result in zip(members, results, strict=True):
        if result.snapshot and not _went_astray(workspace, member, result.snapshot):
            finals.append(_Final(member, result.snapshot, result.history, rows))
        else:
            finals.append(_fall_back(workspace, member, result))
    return finals


def _went_astray(workspace: Workspace, member: Member, retrained: Snapshot) -> bool:
    """Whether retraining blew up without overflowing: it lost half of the trial's lead over a constant."""
    objective, dataset = workspace.settings.objective, workspace.dataset
    if objective == LOSS or member.record.value is None:
        return False
    rows, weights = dataset.validation_rows(), dataset.weights()
    baseline = constant_scores(
        [objective], dataset, dataset.labels()[rows], None if weights is None else weights[rows]
    )
    constant, trial, now = (
        as_cost(objective, value)
        for value in (baseline[objective], member.record.value, retrained.metrics[objective])
    )
    return now > trial + max(abs(constant - trial) / 2, abs(trial) / 4)


def _fall_back(workspace: Workspace, member: Member, failed: Retrained) -> _Final:
    problem = failed.problem or "retraining diverged to a far worse score"
    snapshot = (
        member.snapshot
        or workspace.executor.map([retraining_job(workspace, member, False, None)])[0].snapshot
    )
    if snapshot is None:
        raise RunError(
            f"Trial {member.record.number}: {problem}, and it has no checkpoint. Try `export --trial`."
        )
    workspace.notice(
        f"Trial {member.record.number}: {problem}, so its checkpoint from the search is exported."
    )
    return _Final(member, snapshot, failed.history, None, problem)


def _describe(objective: str, selection: Selection, finals: list[_Final]) -> dict[str, Any]:
    winner = selection.winner
    value = selection.validation.get(objective, winner.record.value)
    info = {
        "trial": winner.record.number,
        "params": dict(winner.record.params),
        "config": asdict(winner.config),
        "best_epoch": winner.epochs,
        "objective": {"name": objective, "direction": direction_of(objective), "value": value},
        "validation": selection.validation,
        **selection.facts,
    }
    if len(finals) == 1:
        return info | _provenance(finals[0])
    members = [
        {
            "trial": final.member.record.number,
            "share": final.member.share,
            "value": final.member.record.value,
            "params": dict(final.member.record.params),
            "config": asdict(final.member.config),
            "best_epoch": final.member.epochs,
            **_provenance(final),
        }
        for final in finals
    ]
    best_single = {"trial": winner.record.number, "value": winner.record.value}
    return info | {"ensemble": {"value": value, "best_single": best_single, "members": members}}


def _provenance(final: _Final) -> dict[str, Any]:
    return {"retrained_on": final.retrained_on} | ({"fallback": final.problem} if final.problem else {})


def _history(finals: list[_Final]) -> dict[str, Any]:
    members = {str(final.member.record.number): final.history for final in finals}
    return {**finals[0].history, **({"members": members} if len(finals) > 1 else {})}
