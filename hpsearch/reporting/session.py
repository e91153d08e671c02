"""Wires the trackers and the report to a run."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpsearch.base.errors import RunError
from hpsearch.config.settings import Settings
from hpsearch.storage.export_folder import export_of

if TYPE_CHECKING:
    from hpsearch.reporting.tracking.session import Tracking
    from hpsearch.reporting.tracking.tracker import Status
    from hpsearch.storage.view import StudyView


@dataclass
class Reporting:
    tracking: "Tracking"
    """The listener to give to the search."""
    info: Mapping[str, Any] | None = None
    """Set this to the info.json of the run's export."""


@contextmanager
def reporting(
    settings: Settings, study: "StudyView | None", notice: Callable[[str], None]
) -> Iterator[Reporting]:
    """Refuses a missing extra at once. However the block ends, the report is written and trackers flushed."""
    from hpsearch.reporting.tracking.session import Tracking, trackers_for

    best = settings.output / "best"
    late = study is not None and study.is_defined_by_run
    state = Reporting(Tracking(trackers_for(settings), settings, study, notice, has_late_params=late))
    status: Status = "failed"
    try:
        yield state
        status = "finished"
        if state.info:
            state.tracking.exported(best, state.info)
    except KeyboardInterrupt:
        status = "interrupted"
        raise
    finally:
        try:
            if study or state.info:
                _leave_report(settings, study, notice)
        finally:
            state.tracking.close(status)


def prepare_report(templates: Sequence[Path]) -> None:
    """In the background, for a run that is about to wait for its workers."""

    def prepare() -> None:
        from hpsearch.reporting.report.page import compiled_templates, plotly_script

        compiled_templates(*templates)
        plotly_script()

    threading.Thread(target=prepare, name="report").start()


def _leave_report(settings: Settings, study: "StudyView | None", notice: Callable[[str], None]) -> None:
    from hpsearch.reporting.report.page import write_report

    try:
        with study.database.waiting() if study else nullcontext():
            write_report(settings.output, settings.study.name, study, settings.space)
    except Exception as error:  # The search's results, or its own error, matter more.
        notice(f"Warning: the report could not be written: {error}. `hpsearch report` tries again.")


def report_study(settings: Settings) -> Path:
    """Write the report from the study and the export as they are now. It needs no data."""
    from hpsearch.reporting.report.page import write_report
    from hpsearch.storage.reading import NoStudy, read_study

    try:
        try:
            with read_study(settings) as study:
                return write_report(settings.output, study.name, study, study.spaces.current)
        except NoStudy:
            if not export_of(None, settings.output):
                raise
            return write_report(settings.output, settings.study.name, None, settings.space)
    except OSError as error:
        raise RunError(f"{settings.output}: the report cannot be written: {error.strerror}.") from None
