"""Search, export and train, from settings to what is on disk."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpsearch.api import jobs
from hpsearch.api.choosing import Member, Selection, choose, named_trial, none_within_constraints, shortlist
from hpsearch.api.exporting import export_selection
from hpsearch.api.reporting import reporting
from hpsearch.api.reserve import Reserve
from hpsearch.api.shelf import Shelf
from hpsearch.api.workers import is_chief
from hpsearch.api.workspace import Workspace, open_workspace
from hpsearch.errors import InputError, RunError, SettingError
from hpsearch.export.conversion import refuse_failed_formats
from hpsearch.export.folder import ENCODING_FILE, INFO_FILE, is_whole, read_folder
from hpsearch.listener import Listener, TrialRecord
from hpsearch.spec.settings import Settings
from hpsearch.training.snapshot import Snapshot

if TYPE_CHECKING:
    from hpsearch.study import SharedStudy


@dataclass(frozen=True)
class Finished:
    settings: Settings
    """With the defaults that depend on the data filled in."""
    trials: Sequence[TrialRecord] = ()
    best: TrialRecord | None = None
    info: dict[str, Any] | None = None
    """The info.json of `best/`, if this command exported it or found it up to date."""
    folder: Path | None = None
    """Where the model is, if not in `best/`."""


def run_search(settings: Settings, listeners: Sequence[Listener], *, export: bool) -> Finished:
    """Search or resume. With `export`, also wait for other workers' trials, and export the best."""
    with (
        open_workspace(settings, listeners) as opened,
        _open_study(opened, searches=True) as study,
        reporting(workspace := replace(opened, settings=study.settings), study, exports=export) as report,
    ):
        from hpsearch.executors.scheduler import search

        settings, shelf, reserve = workspace.settings, Shelf(workspace.settings), Reserve(workspace)
        shelf.drop_strays(study.trials)
        search(
            study,
            workspace.executor,
            partial(jobs.build_trainer, settings, workspace.dataset),
            listeners=[shelf, reserve, report.tracking, *listeners],
            seconds_left=reserve.seconds_left if export else workspace.clock.seconds_left,
            wait_for_others=export,
        )
        report.info = info = _export_once(workspace, study) if export else None
        return Finished(settings, study.trials(), study.best(), info)


def export_study(
    settings: Settings, listeners: Sequence[Listener], trial: int | None, to: Path | None = None
) -> Finished:
    """Retrain and export now, whether or not the search has ended. With `to`, `best/` is left alone."""
    from hpsearch.study import read_study

    to = to and _free_for_a_model(to.resolve(), settings.output)
    if is_chief(settings):
        with read_study(settings):  # So that a missing study is reported, and not created.
            pass
    with (
        open_workspace(settings, listeners) as opened,
        _open_study(opened, searches=False) as study,
        reporting(workspace := replace(opened, settings=study.settings), study) as report,
    ):
        if trial is None:
            _require_result(study)
            candidates = shortlist(workspace, study)
        else:
            candidates = [named_trial(workspace.settings, study, trial)]
        info = _export(workspace, study, candidates, None, is_winner=trial is None, to=to)
        if to:
            refuse_failed_formats(info, to)
        else:
            report.info = info
        return Finished(workspace.settings, study.trials(), study.best(), info, to)


def _free_for_a_model(folder: Path, output: Path) -> Path:
    """An export replaces its folder whole."""
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    if output.is_relative_to(folder) or not (is_free or (folder / ENCODING_FILE).exists()):
        raise InputError(
            f"--to: {folder} holds other files, which the model would replace. Name a new folder."
        )
    return folder


def train_fixed(settings: Settings, listeners: Sequence[Listener]) -> Finished:
    """Train one configuration, with no study, and export it. What is still searched takes its default."""
    if settings.model:
        raise SettingError(
            ("model",), "`train` is for the built-in network. Use hp.Fixed and `run --trials 1`."
        )
    space, searched = settings.space.without_searched()
    with (
        open_workspace(settings.model_copy(update={"space": space}), listeners) as workspace,
        reporting(workspace, None) as report,
    ):
        settings = workspace.settings
        if searched:
            workspace.notice(f"No one value is given for {', '.join(searched)}, so the default is used.")
        config, seed = settings.space.configure({}), settings.study.seed
        workspace.notice(f"Training for up to {config.epochs} epochs.")
        deadline = workspace.clock.training_deadline(1)
        [result] = workspace.executor.map(
            [partial(jobs.train_once, settings, workspace.dataset, config, seed, deadline)]
        )
        if result.snapshot is None:
            raise RunError(f"Training gave no model: {result.reason}")
        record = TrialRecord(0, {}, seed, result.outcome, result.value, result.best_epoch, result.metrics)
        selection = Selection.of_one(
            Member(record, config, Snapshot.from_bytes(result.snapshot)), settings.recorded_metrics
        )
        params = settings.space.model_dump(mode="json", exclude_unset=True)
        report.info = info = export_selection(workspace, selection, {"trial": None, "params": params})
        return Finished(settings, info=info)


def _open_study(workspace: Workspace, *, searches: bool) -> "SharedStudy":
    from hpsearch.study import open_study

    fingerprint = dict(workspace.table.fingerprint)
    if workspace.settings.model:
        fingerprint["model"] = str(workspace.settings.model)
    if workspace.dataset.earlier:
        fingerprint["training.init_from"] = hashlib.sha256(
            workspace.dataset.earlier_model.read_bytes()
        ).hexdigest()[:12]
    study = open_study(
        workspace.settings, fingerprint, notice=workspace.notice, sized=workspace.sized, searches=searches
    )
    if searches and study.settings.space != workspace.settings.space:
        workspace.notice(
            "The built-in space stays sized for the study's first timeout, so that its trials compare. "
            "To size it for this one, start a new study with `--set study.name=NEW`."
        )
    return study


def _require_result(study: "SharedStudy") -> TrialRecord:
    if (best := study.best()) is None:
        if study.history.best:
            raise none_within_constraints(study.settings)
        reasons = [f"trial {record.number}: {record.reason}" for record in study.trials() if record.reason]
        detail = f"The last was {reasons[-1]}" if reasons else "Run it for longer."
        raise RunError(f"No trial has completed, so there is nothing to export. {detail}")
    return best


def _export_once(workspace: Workspace, study: "SharedStudy") -> dict[str, Any] | None:
    """Of several commands that finish a study together, one exports. A repeated command does not."""
    settings, source = workspace.settings, _source(workspace, _require_result(study), study.done())

    def up_to_date() -> dict[str, Any] | None:
        with suppress(InputError):
            folder, info, _ = read_folder(settings.output / "best")
            return info if info.get("source") == source and is_whole(folder, info) else None
        return None

    with study.claim_export(source, have_copy=up_to_date() is not None) as claim:
        if claim.mine:
            return _export(workspace, study, shortlist(workspace, study), source, is_winner=True)
    workspace.notice(f"The model is already exported, in {claim.place}.")
    return up_to_date()


def _source(workspace: Workspace, best: TrialRecord, done: int) -> str:
    """A digest of all that an export depends on."""
    settings, test = workspace.settings, workspace.table.test
    options: tuple[object, ...] = (settings.export, settings.study.confirm, settings.recorded_metrics)
    # Only where they are set, so that a folder which a release exported without them stays up to date.
    stopping = {"early_stopping_epochs"} if settings.study.confirm else set()
    training = settings.training.model_dump(include={"precision", "freeze", *stopping}, exclude_defaults=True)
    options += tuple(filter(None, (settings.study.constraints, training)))
    digest = hashlib.sha256(
        repr((best.number, best.value, done, options, workspace.table.fingerprint)).encode()
    )
    for array in [*test.inputs.values(), test.labels, test.weights] if test else ():
        if array is not None:
            digest.update("\0".join(array).encode() if array.dtype == object else array.tobytes())
    return digest.hexdigest()[:16]


def _export(
    workspace: Workspace,
    study: "SharedStudy",
    candidates: list[Member],
    source: str | None,
    *,
    is_winner: bool,
    to: Path | None = None,
) -> dict[str, Any]:
    workspace = workspace.covering(member.config for member in candidates)
    selection = choose(workspace, candidates)
    if (code := workspace.settings.model) and not study.is_of_current_space(selection.winner.record.number):
        workspace.notice(
            f"Warning: {code.file.name} or the space has changed since the exported trial ran. "
            "It is built from the file as it is now, so its validation score may not hold."
        )
    facts, superseded = {"study": study.name, "source": source}, study.trials() if is_winner else ()
    info = export_selection(workspace, selection, facts, superseded, to)
    if to is None:
        study.attach(selection.winner.record.number, workspace.settings.output / "best" / INFO_FILE)
    return info
