"""Progress on stderr: a live line on a terminal, plain lines anywhere else."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from hpsearch.base.listener import Listener, TrialRecord
from hpsearch.base.trial import LEFT_RUNNING, EpochReport, Trial, TrialResult
from hpsearch.reporting.listing import at_epoch, number, outcome_words


class Display(Listener):
    """A context manager. Text is never read as markup, since it may come from the user's data."""

    def __init__(self, timeout: float | None) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._timeout, self._opened = timeout, time.monotonic()
        self._running: dict[int, str] = {}
        self._done = 0
        self._total: int | None = None
        self._best: TrialRecord | None = None
        self._pace: tuple[float, int] | None = None
        """When our first trial started, and how many were done by then."""
        self._ended: list[str] = []
        self._live = Live(console=self._console, get_renderable=self._render, transient=True)

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._print_ended()
        self._live.stop()

    def trial_started(self, trial: Trial) -> None:
        self._pace = self._pace or (time.monotonic(), self._done)
        self._running[trial.number] = "starting"

    def epoch_ended(self, trial: Trial, report: EpochReport) -> None:
        self._running[trial.number] = f"epoch {report.epoch}: {number(report.value)}"

    def trial_ended(self, trial: Trial, result: TrialResult) -> None:
        self._running.pop(trial.number, None)
        detail = result.reason if result.value is None else number(result.value) + at_epoch(result.best_epoch)
        # The one is about to be shown as the error, and the launcher tells of the other.
        if not (result.setting_to_change or result.reason == LEFT_RUNNING):
            self._ended.append(f"trial {trial.number} {outcome_words(result)}: {detail}")

    def progress(self, done: int, total: int | None, best: TrialRecord | None) -> None:
        self._done, self._total, self._best = done, total, best
        self._print_ended()

    def notice(self, text: str) -> None:
        self._print_ended()
        self._console.print(Text(text))

    def _print_ended(self) -> None:
        """Held back until the progress that counts them is known."""
        while self._ended:
            line = self._ended.pop(0)
            self._console.print(Text(line if self._live.is_started else f"{line}  [{self._status()}]"))

    def _status(self) -> str:
        parts = [f"{self._done}/{self._total} trials" if self._total else f"{self._done} trials"]
        if (seconds := self._seconds_left()) is not None:
            parts.append(f"{timedelta(seconds=round(seconds))} left")
        if self._best:
            parts.append(f"best {number(self._best.value)} (trial {self._best.number})")
        return ", ".join(parts)

    def _seconds_left(self) -> float | None:
        now, estimates = time.monotonic(), []
        if self._timeout:
            estimates.append(max(0, self._opened + self._timeout - now))
        if self._total and self._pace and (gained := self._done - self._pace[1]) > 0:
            estimates.append((now - self._pace[0]) / gained * (self._total - self._done))
        return min(estimates, default=None)

    def _render(self) -> Group:
        shares = [self._done / self._total] if self._total else []
        shares += [(time.monotonic() - self._opened) / self._timeout] if self._timeout else []
        head = Table.grid(padding=(0, 1))
        head.add_row(ProgressBar(1, max(shares, default=0), width=24), Text(self._status(), "bold"))
        running = [
            Text(f"  trial {trial} {state}", "dim") for trial, state in list(self._running.items())[:8]
        ]
        return Group(head, *running)
