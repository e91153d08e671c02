"""One run of the user's program, as the worker sees it: what it writes, and how it ends."""

import os
import pty
import tempfile
import termios
import tty
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.connection import wait
from pathlib import Path

from hpsearch.base.errors import RunError
from hpsearch.base.trial import LOG_FILE
from hpsearch.base.trial_folder import OURS, HeldFolder
from hpsearch.trials.command.output import Output, Screen
from hpsearch.trials.command.pagers import without_pagers
from hpsearch.trials.command.reports.source import Written
from hpsearch.trials.command.supervisor import Descriptors, Launch, Supervisor, waiting_in


class Program:
    def __init__(self, supervisor: Supervisor, descriptors: Descriptors, output: Output) -> None:
        self._supervisor, self._descriptors, self.output = supervisor, descriptors, output
        self.status: int | str | None = None
        """Its exit status once all its processes are gone, or why there is none."""

    def writings(self, seconds: float | None = None) -> Iterator[Written]:
        """What it has written since the last time, until it has ended. After `seconds` even nothing."""
        terminal, pipe, channel = self._descriptors.terminal, self._descriptors.pipe, self._supervisor.channel
        while self.status is None:
            if channel in wait([terminal, pipe, channel], seconds):
                self.status = self._supervisor.status()
            lines = self.output.add(waiting_in(terminal))
            is_last = self.status is not None
            lines += self.output.add_rest() if is_last else []
            yield Written(lines, waiting_in(pipe), is_last, self.status == 0)

    def stop(self) -> None:
        """It may still save its work, and say so, before it ends."""
        self._supervisor.stop()


@contextmanager
def running(
    supervisor: Supervisor,
    arguments: list[str],
    where: Path,
    variables: Mapping[str, str],
    held: HeldFolder,
    grace: float,
) -> Iterator[Program]:
    """No process of the program is left afterwards."""
    with ExitStack() as stack:
        log = held.path / LOG_FILE
        output = stack.enter_context(closing(Output(log)))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hpsearch-command-")))
        # `cloudml-hypertune` rewrites its file for each report. Through a pipe, none is overwritten unread.
        os.mkfifo(scratch / "metrics")
        pipe = os.open(scratch / "metrics", os.O_RDWR | os.O_NONBLOCK)
        stack.callback(os.close, pipe)
        terminal, theirs = stack.enter_context(_terminal())
        variables = without_pagers(variables, scratch / "bin")
        variables["CLOUD_ML_HP_METRIC_FILE"] = str(scratch / "metrics")
        descriptors = Descriptors(held.lock.fileno(), theirs, terminal, pipe)
        supervisor.start(
            Launch(arguments, where, variables, grace, log, _unread(held.path), scratch), descriptors
        )
        program = Program(supervisor, descriptors, output)
        try:
            yield program
        finally:
            program.stop()
            for _ in program.writings():
                pass
            supervisor.release()
        if isinstance(program.status, str):
            raise RunError(program.status)


def take_unread(folder: Path) -> Written:
    """What the attempt before wrote after its worker was gone."""
    printed, piped = (path.read_bytes() if path.exists() else b"" for path in _unread(folder))
    for path in _unread(folder):
        path.unlink(missing_ok=True)
    return Written(Screen().add(printed + b"\n") if printed else [], piped, is_last=True)


def _unread(folder: Path) -> tuple[Path, Path]:
    return folder / f"{OURS}unread-output", folder / f"{OURS}unread-metrics"


@contextmanager
def _terminal() -> Iterator[tuple[int, int]]:
    """Our end and the program's. On a terminal, programs print each line at once, and hold back no 8 KB."""
    ours, theirs = pty.openpty()
    try:
        tty.setraw(theirs)
        termios.tcsetwinsize(theirs, (50, 200))
        os.set_blocking(ours, False)
        yield ours, theirs
    finally:
        os.close(ours)
        os.close(theirs)
