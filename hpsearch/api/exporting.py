"""Retrains the chosen trials and replaces `best/` with them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hpsearch.api import jobs
from hpsearch.api.choosing import Member, Selection, retraining_job
from hpsearch.api.workspace import Workspace
from hpsearch.errors import InputError, RunError
from hpsearch.export.conversion import add_converted
from hpsearch.export.folder import keep_copy, read_folder, replacing
from hpsearch.export.plan import ExportPlan, TrainedNetwork
from hpsearch.listener import TrialRecord
from hpsearch.metrics import LOSS, as_cost, default_objective, direction_of, score
from hpsearch.training.snapshot import Retrained, Snapshot

_VERIFIED_ROWS = 256
_WEIGHED_ROWS = 2048
_CLEARLY_WORSE = 0.05
"""Of the trial's error. For a score, the error is its distance from 1."""


@dataclass(frozen=True)
class _Final:
    member: Member
    snapshot: Snapshot
    history: Mapping[str, Any]
    retrained_on: str | None
    """None for the trial's own checkpoint."""
    problem: str | None = None


def export_selection(
    workspace: Workspace,
    selection: Selection,
    facts: Mapping[str, Any],
    superseded: Sequence[TrialRecord] = (),
    to: Path | None = None,
) -> dict[str, Any]:
    """Returns the new info.json, which `facts` are added to.

    A search's model that the folder holds is kept, unless it is of one of the `superseded` trials.
    """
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
    folder = to or settings.output / "best"
    with workspace.step("Exporting."), replacing(folder) as draft:
        [info] = workspace.exporter.map([partial(jobs.write_export, settings, plan, draft)])
        info = add_converted(draft, info, plan.formats, plan.sample, workspace.exporter.map)
        with suppress(InputError):
            old = read_folder(folder)[1]
            if "study" in old and not any(_is_export_of(old, record) for record in superseded):
                workspace.notice(f"The model that was in {folder} is kept in {keep_copy(folder, old)}.")
        return info


def _is_export_of(info: Mapping[str, Any], record: TrialRecord) -> bool:
    value = info.get("ensemble", {}).get("best_single", info["objective"])["value"]
    return (info["trial"], info["params"], value) == (record.number, record.params, record.value)


def _validation_predictions(members: Sequence[Member]) -> Any:
    parts = [member.share * member.snapshot.predictions for member in members if member.snapshot]
    return sum(parts) if len(parts) == len(members) else None


def _retrain(workspace: Workspace, members: Sequence[Member]) -> list[_Final]:
    rows = workspace.settings.export.retrain_on
    which = f"trial {members[0].record.number}" if len(members) == 1 else f"{len(members)} trials"
    deadline = workspace.clock.training_deadline(len(members))
    with workspace.step(f"Retraining {which} on the training{' and validation' * (rows == 'all')} rows."):
        # Only a trial that has a checkpoint to fall back on may be cut short.
        results: list[Retrained] = workspace.executor.map(
            [retraining_job(workspace, m, rows == "all", deadline if m.snapshot else None) for m in members]
        )
    return [_better_of(workspace, member, result) for member, result in zip(members, results, strict=True)]


def _better_of(workspace: Workspace, member: Member, retrained: Retrained) -> _Final:
    """The retrained model, unless there is none or the trial's own is clearly better."""
    if retrained.snapshot and not _shortfall(workspace, member, retrained.snapshot):
        return _Final(member, retrained.snapshot, retrained.history, workspace.settings.export.retrain_on)
    snapshot = (
        member.snapshot
        or workspace.executor.map([retraining_job(workspace, member, False, None)])[0].snapshot
    )
    name, problem = f"Trial {member.record.number}", retrained.problem
    if retrained.snapshot:
        problem = snapshot and _shortfall(workspace, replace(member, snapshot=snapshot), retrained.snapshot)
        if not problem:
            if snapshot is None or _shortfall(workspace, member, snapshot):
                workspace.notice(f"Warning: {name} does not reach its validation score when trained again.")
            return _Final(member, retrained.snapshot, retrained.history, workspace.settings.export.retrain_on)
    if snapshot is None:
        raise RunError(f"{name}: {problem}, and it has no checkpoint. Try `export --trial`.")
    workspace.notice(f"{name}: {problem}, so its checkpoint from the search is exported.")
    return _Final(member, snapshot, retrained.history, None, problem)


def _shortfall(workspace: Workspace, member: Member, retrained: Snapshot) -> str | None:
    """Says so if it is clearly worse than the trial, on the same validation rows where that is known."""
    objective, dataset = workspace.settings.objective, workspace.dataset
    trial, now, count = member.record.value, retrained.metrics[objective], len(retrained.predictions)
    if member.snapshot and objective != LOSS:  # Of several folds, retraining scores only the first.
        rows, weights = dataset.validation_rows()[:count], dataset.weights()
        predictions, weights = member.snapshot.predictions[:count], None if weights is None else weights[rows]
        trial = score([objective], dataset.labels()[rows], predictions, weights)[objective]
    if trial is None:
        return None
    error = abs(trial if direction_of(objective) == "minimize" else 1 - trial)
    if as_cost(objective, now - trial) <= _CLEARLY_WORSE * error:
        return None
    return f"retraining diverged to a worse {objective}, {now:.4g} against {trial:.4g}"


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
