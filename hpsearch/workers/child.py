"""The main program of a local worker process.

It answers `Request`s from its parent in order, each with a final `Reply`. A trial sends its epochs before
that, and reads an answer after each. An `Ask` travels as an epoch does, and is answered with its value.
"""

import ctypes
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

from hpsearch.errors import HpsearchError, RunError
from hpsearch.spec.dimensions import Ask
from hpsearch.trainables.context import Trainer, TrialContext
from hpsearch.trial import EpochReport, Outcome, Trial, TrialResult
from hpsearch.workers.preloading import import_for_good

Request = tuple[Literal["environment", "load", "trial", "job"], Any]
Reply = tuple[Literal["done", "error", "epoch"], Any]

_PR_SET_PDEATHSIG = 1


def run_trial(trainer: Trainer, trial: Trial, send: Callable[[EpochReport | Ask], Any]) -> TrialResult:
    try:
        return trainer(TrialContext(trial, send))
    except Exception as error:
        return TrialResult(Outcome.FAILED, reason=explain(error))


def explain(error: Exception) -> str:
    if isinstance(error, HpsearchError):
        return str(error)
    kind = type(error).__name__
    text = " ".join(str(error).split())
    text = text if len(text) < 1200 else f"{text[:400]} ... {text[-800:]}"
    if isinstance(error, MemoryError) or kind == "ResourceExhaustedError":
        return f"It ran out of memory. {kind}: {text}".rstrip(": ")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{kind}: {text} ({Path(frame.filename).name}:{frame.lineno})"


class _Worker:
    def __init__(self, parent: Connection) -> None:
        self._parent = parent
        self._trainer: Trainer | None = None

    def serve(self, preload: list[str]) -> None:
        self._reply(lambda: import_for_good(preload))
        while True:
            self._handle(*self._parent.recv())

    def _handle(self, kind: str, payload: Any) -> None:
        if kind == "environment":
            os.environ.update(payload)
        elif kind == "load":
            self._reply(lambda: setattr(self, "_trainer", pickle.loads(payload)()))
        elif kind == "job":
            self._reply(lambda: pickle.loads(payload)())
        else:
            self._reply(lambda: self._trainer and run_trial(self._trainer, payload, self._report))

    def _report(self, report: EpochReport | Ask) -> Any:
        self._parent.send(("epoch", report))
        return self._parent.recv()

    def _reply(self, work: Callable[[], Any]) -> None:
        try:
            reply = pickle.dumps(("done", work()))
        except HpsearchError as error:
            reply = pickle.dumps(("error", error))
        except Exception as error:
            failure = RunError(explain(error))
            failure.add_note(traceback.format_exc())
            reply = pickle.dumps(("error", failure))
        self._parent.send_bytes(reply)


def _die_with_parent(by_kernel: bool) -> None:
    def watch() -> None:
        os.read(lifeline, 1)  # The parent never writes, so this returns when it is gone.
        os.killpg(0, signal.SIGKILL)

    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":
        if by_kernel:  # Works even while native code holds the interpreter's lock.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):  # When memory runs out, the kernel should take a trial and not the search.
            Path("/proc/self/oom_score_adj").write_text("900")


def main() -> None:
    channel, tie, *preload = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _die_with_parent(by_kernel=tie == "kernel")
    os.set_inheritable(int(channel), False)
    with suppress(EOFError, ConnectionError):
        _Worker(Connection(int(channel))).serve(preload)


if __name__ == "__main__":
    main()
