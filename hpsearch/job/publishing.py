"""Replaces `best/` with a selection: only when it is out of date, and never at the cost of another model."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpsearch.base.errors import InputError
from hpsearch.base.listener import TrialRecord
from hpsearch.base.trial import Outcome
from hpsearch.base.trial_folder import set_aside
from hpsearch.config.section import digest
from hpsearch.job.planning import Job
from hpsearch.job.selection import is_export_of, require_result, withheld
from hpsearch.reporting.session import prepare_report
from hpsearch.storage.export_folder import (
    INFO_FILE,
    beside,
    is_changed,
    is_linked,
    is_whole,
    keep_copy,
    list_sizes,
    pass_on_additions,
    read_info,
    replacing,
)
from hpsearch.trials.base import Selection

if TYPE_CHECKING:
    from hpsearch.search.shared_study import SharedStudy

Info = dict[str, Any]
"""A model folder's info.json."""


def publish_once(job: Job, study: "SharedStudy", select: Callable[[], Selection]) -> Info | None:
    """Of several processes that finish a study together, one exports. A repeated run does not."""
    source = _source(job, study)

    def up_to_date() -> Info | None:
        with suppress(InputError):
            folder, info = read_info(job.settings.output / "best")
            return info if info.get("source") == source and is_whole(folder, info) else None
        return None

    with study.claim_export(source, have_copy=up_to_date() is not None) as already_in:
        if not already_in:
            return publish_from(job, study, select(), source=source)
    job.notice(f"The model is already exported, in {already_in}.")
    return up_to_date()


def publish_from(
    job: Job,
    study: "SharedStudy",
    selection: Selection,
    *,
    source: str | None = None,
    is_winner: bool = True,
    to: Path | None = None,
) -> Info:
    number, folder = selection.winner.record.number, to or job.settings.output / "best"
    selection = replace(selection, facts=selection.facts | {"study": study.name, "source": source})
    info = publish(job, selection, folder, superseded=study.trials() if is_winner else ())
    if to is None:
        study.attach(number, folder / INFO_FILE)
    return info


def publish(job: Job, selection: Selection, folder: Path, superseded: Sequence[TrialRecord] = ()) -> Info:
    """What the folder holds goes to `earlier/`, unless it is only the export of a `superseded` trial."""
    prepare_report(job.trainable.presentation.templates)
    with replacing(folder) as draft:
        info = job.trainable.publish(job, selection, draft)
        list_sizes(draft)
        try:
            place, old = read_info(folder)
        except InputError:
            place, old = folder, {}
        if place not in (folder, beside(folder, "previous")) or "objective" not in old:
            if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
                moved = set_aside(folder, folder.parent, folder.name)
                job.notice(f"{folder} was not a model folder of hpsearch, and has been moved to {moved}.")
            return info
        is_replaceable = "study" in old and any(is_export_of(old, record) for record in superseded)
        # What the user's code wrote cannot be made again, and may now be nowhere else.
        is_only_copy = not (
            old["formats"] or job.settings.study.keep or place == selection.winner.folder or is_linked(place)
        )
        if is_changed(place):
            job.notice(f"{folder} was damaged or changed after it was exported, and is being replaced.")
        if not (pass_on_additions(place, draft) and is_replaceable and not is_only_copy):
            job.notice(f"The model that was in {folder} is kept in {keep_copy(place, old)}.")
        return info


def free_for_a_model(folder: Path, output: Path) -> Path:
    """An export replaces its folder whole."""
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    with suppress(InputError):
        is_free = is_free or read_info(folder)[0] == folder
    if output.is_relative_to(folder) or not is_free:
        raise InputError(f"--to: {folder} holds other files, which the model would replace. Name a new one.")
    return folder


def _source(job: Job, study: "SharedStudy") -> str:
    """A digest of all that an export depends on."""
    settings, best = job.settings, require_result(study)
    choice = settings.study.confirm, settings.study.constraints, list(withheld(job, study))
    facts = (
        best.number,
        best.value,
        study.done(),
        settings.recorded_metrics,
        choice,
        job.trainable.export_facts(),
        *sorted(study.settings.space.defaults().items()),
        *(record.number for record in study.trials() if record.outcome == Outcome.DISCARDED),
    )
    return digest(repr(facts))
