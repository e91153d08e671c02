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
from hpsearch.trials.base import Selection, StepBack

if TYPE_CHECKING:
    from hpsearch.search.shared_study import SharedStudy

Info = dict[str, Any]
"""A model folder's info.json."""


def publish_once(job: Job, study: "SharedStudy", select: Callable[[], Selection]) -> Info | None:
    """Of several processes that finish a study together, one exports. A repeated run does not."""
    source, terms = _source(job, study), _terms(job, study)

    def exported_with(key: str, value: str) -> Info | None:
        with suppress(InputError):
            folder, info = read_info(job.settings.output / "best")
            return info if info.get(key) == value and is_whole(folder, info) else None
        return None

    with study.claim_export(source, have_copy=exported_with("source", source) is not None) as already_in:
        if not already_in:
            standing = exported_with("terms", terms) if job.settings.study.timeout else None
            current = (record for record in study.trials() if not record.is_outdated)
            if standing and not any(is_export_of(standing, record) for record in current):
                standing = None
            try:
                return publish_from(job, study, replace(select(), standing=standing), source=source)
            except StepBack:
                job.notice(
                    "The model in best/ stays, since it is better than the one there was time to make. "
                    "`hpsearch export` replaces it all the same."
                )
                return standing
    job.notice(f"The model is already exported, in {already_in}.")
    return exported_with("source", source)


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
    origin = {"study": study.name, "source": source, "terms": _terms(job, study)}
    selection = replace(selection, facts=selection.facts | origin)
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
    best = require_result(study)
    return digest(repr((best.number, best.value, study.done(), _terms(job, study))))


def _terms(job: Job, study: "SharedStudy") -> str:
    """A digest of all but the trials. Of two exports on the same terms, either would do."""
    settings = job.settings
    choice = settings.study.confirm, settings.study.constraints, list(withheld(job, study))
    facts = (
        settings.recorded_metrics,
        choice,
        job.trainable.export_facts(),
        *sorted(study.settings.space.defaults().items()),
        *(record.number for record in study.trials() if record.outcome == Outcome.DISCARDED),
    )
    return digest(repr(facts))
