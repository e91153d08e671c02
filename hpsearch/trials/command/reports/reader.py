"""Makes whole reports of what a trial's sources find."""

from collections.abc import Sequence
from pathlib import Path

from hpsearch.base.trial_folder import OURS, has_files
from hpsearch.trials.command.reports.files.source import Files
from hpsearch.trials.command.reports.history import History, Report
from hpsearch.trials.command.reports.hypertune import Hypertune
from hpsearch.trials.command.reports.pattern import Matched
from hpsearch.trials.command.reports.printed import Printed
from hpsearch.trials.command.reports.settings import ReportSettings
from hpsearch.trials.command.reports.source import Entry, Source, Written


def _sources(needed: Sequence[str], settings: ReportSettings, folder: Path) -> list[Source]:
    """Once one has reported, those before it are ignored: beside hypertune, what is printed is for people."""
    if settings.files:
        return [Files(needed, settings.files, folder)]
    return [Matched(needed, settings.pattern)] if settings.pattern else [Printed(needed), Hypertune(needed)]


class Reader:
    """A report is whole once every needed metric has come, at once or one by one. The objective is first."""

    def __init__(self, needed: Sequence[str], settings: ReportSettings, folder: Path) -> None:
        self.objective, self.settings, self._needed, self._folder = needed[0], settings, needed, folder
        key = [*needed, settings.pattern, *settings.files]
        self.history = History(folder / f"{OURS}reports", self.objective, key)
        rank, memory = self.history.note or (0, None)
        self._rank: int = rank
        self._start_sources(memory)

    @property
    def source(self) -> Source:
        return self._sources[self._rank]

    def begin_attempt(self) -> None:
        """What was read so far came from the attempts before."""
        self._start_sources(self.source.memory())
        self.source.begin_attempt()
        self.history.begin_attempt(may_go_on=has_files(self._folder))

    def read(self, written: Written) -> list[Report]:
        """The new reports, which are on disk by then. None while the source is ambiguous."""
        reports: list[Report] = []
        for rank, source in list(enumerate(self._sources))[self._rank :]:
            for entry in source.entries(written):
                if entry.replaces_all or rank > self._rank:
                    self._rank, self._pending, reports = rank, Entry({}), []
                    self.history.clear()
                if whole := self._complete(entry):
                    reports.append(self.history.add(whole))
        if self.source.ambiguity():
            return []
        if reports:
            self.history.save([self._rank, self.source.memory()])
        return reports

    def missing(self) -> list[str]:
        return [name for name in self._needed if name not in self._pending.metrics]

    def _start_sources(self, memory: object) -> None:
        self._sources, self._pending = _sources(self._needed, self.settings, self._folder), Entry({})
        if memory is not None:
            self.source.recall(memory)

    def _complete(self, entry: Entry) -> Entry | None:
        if not entry.metrics.keys().isdisjoint(self._needed):
            placed = self._pending if entry.step is None and self._pending.step is not None else entry
            self._pending = Entry(self._pending.metrics | entry.metrics, placed.step, placed.position)
        if self.missing():
            return None
        whole, self._pending = self._pending, Entry({})
        return whole


class Tally:
    """The last value of the metric that `study.cost` names, which need not come with a report."""

    def __init__(self, name: str | None, settings: ReportSettings, folder: Path) -> None:
        self._name, self._sources = name, _sources([name], settings, folder) if name else []
        self.last: dict[str, float] = {}
        for source in self._sources:
            source.begin_attempt()

    def read(self, written: Written) -> None:
        for entry in (each for source in self._sources for each in source.entries(written)):
            self.last |= {name: value for name, value in entry.metrics.items() if name == self._name}
