"""Which of the values that a progress bar shows are reports. Drawing it again is no step."""

import re
from collections.abc import Iterable, Iterator

from hpsearch.trials.command.output import Shown
from hpsearch.trials.command.reports.counters import Counters
from hpsearch.trials.command.reports.source import Entry

_TQDM_END = re.compile(r"\[\d\d:[\d:]+[<,][^\]]{0,40}/\w{1,20}(?:, [^\]]{0,1000})?\](?=\s*\S)")

_RUN_TOGETHER = re.compile(r"(?<=[\d)%])(?=\[rank|epoch\b)", re.IGNORECASE)


def apart(lines: Iterable[Shown]) -> Iterator[Shown]:
    """What is printed while a bar is drawn, or while another process prints, shares a line with that."""
    for line in lines:
        if found := _TQDM_END.search(line.text):
            yield Shown(line.text[: found.end()], True)
        for text in _RUN_TOGETHER.split(line.text[found.end() if found else 0 :]):
            if text.strip():
                yield Shown(text, line.is_overwritten)


class Bar:
    """Of one metric. It counts with the last value of each pass of the bar, unless that is an old one."""

    def __init__(self) -> None:
        self.was_redrawn = False
        self._shown: tuple[Entry, str, Counters] | None = None
        self._reported: str | None = None

    def show(
        self, entry: Entry, value: str, counters: Counters, is_overwritten: bool, is_carried: bool
    ) -> Iterator[Entry]:
        """`is_carried` is for a value that was measured elsewhere, and stays on the bar until the next."""
        done, total = counters.progress or (0, 0)
        is_final = not is_overwritten and done >= total
        if is_final and not self.was_redrawn:
            yield entry
            return
        self.was_redrawn = True
        if is_carried and not self._shown and total and not done and counters.steps.get("epoch") == "0":
            self._reported = value  # Of Lightning's sanity check, on a few rows and before any training.
        if self._shown:
            _, earlier, before = self._shown
            done_before = (before.progress or (0, 0))[0]
            is_next_pass = done < done_before or counters.steps.get("epoch") != before.steps.get("epoch")
            if is_next_pass or (is_carried and value == earlier and done != done_before):
                yield from self.flush()
        # The bar's epoch may be the one after the value's, so these reports are counted.
        self._shown = entry._replace(step=None, position=entry.position[:1]), value, counters
        if is_final:
            yield from self.flush()

    def flush(self) -> Iterator[Entry]:
        if self._shown and self._shown[1] != self._reported:
            self._reported = self._shown[1]
            yield self._shown[0]
