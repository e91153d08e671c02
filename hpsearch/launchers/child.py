"""The main program of a worker process. It replies to its parent's requests."""

import gc
import importlib
import os
import pickle
import pkgutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from hpsearch.base.errors import HpsearchError, RunError
from hpsearch.base.processes import die_with_starting_thread
from hpsearch.base.trial import Outcome, Trial, TrialResult
from hpsearch.launchers import gpu_memory
from hpsearch.launchers.base import Reply
from hpsearch.launchers.template import serve_as_template
from hpsearch.trials.context import Message, Trainer, TrialContext, run_with_lineage
from hpsearch.trials.own_code.main_program import own_this_process

SPARE = "--spare"
"""In place of the modules to import. The reply to `start_again` then says that the worker has started."""
_NEEDED_BY_ALL = ("hpsearch.trials.base", "hpsearch.storage.export_folder")
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""Python's default of 700 has it scan a graph's objects again and again while they are being made."""


def run_trial(trainer: Trainer, trial: Trial, send: Callable[[Message], Any]) -> TrialResult:
    folder = trial.checkpoint and trial.checkpoint.parent
    printed_before = gpu_memory.log_size(folder)
    try:
        result = run_with_lineage(trainer, trial, lambda each: TrialContext(each, send))
    except Exception as error:
        return gpu_memory.with_cause_from_error(TrialResult(Outcome.FAILED, reason=explain(error)), error)
    return gpu_memory.with_cause_from_log(result, folder, printed_before)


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


def start_again(modules: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """For a worker that started before these were known. Only NumPy has read its environment by now."""
    if (threads := environment["OPENBLAS_NUM_THREADS"]) != os.environ["OPENBLAS_NUM_THREADS"]:
        from threadpoolctl import threadpool_limits

        threadpool_limits(int(threads))
    os.environ.update(environment)
    return _start(modules)


def _start(modules: Sequence[str]) -> list[str]:
    """What imports create lives as long as the process, so the garbage collector is told never to scan it."""
    gc.disable()
    try:
        if modules and ":" in modules[0]:
            return list(pkgutil.resolve_name(modules[0])(modules[1:]))
        for name in modules:
            importlib.import_module(name)
        return []
    finally:
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()


def _serve(parent: Connection, modules: list[str]) -> None:
    trainer: Trainer
    one_at_a_time = threading.Lock()

    def report(message: Message) -> Any:
        with one_at_a_time:  # Or a trial's threads would get each other's answers.
            parent.send(Reply("epoch", message))
            return parent.recv()

    def handle(kind: str, payload: Any) -> Any:
        nonlocal trainer
        if kind == "load":
            trainer = pickle.loads(payload)()
            return None
        return run_trial(trainer, payload, report) if kind == "trial" else pickle.loads(payload)()

    if modules == [SPARE]:
        _start(_NEEDED_BY_ALL)
    else:
        parent.send_bytes(_reply(_start, modules))
    while True:
        kind, payload = parent.recv()
        if kind == "template":
            parent = serve_as_template(parent)
            _die_with_parent(by_kernel=True)
            parent.send(Reply("done", []))
        else:
            parent.send_bytes(_reply(handle, kind, payload))


@cache
def _process(pid: int) -> psutil.Process:
    """Made before the user's code is loaded, which may bring a psutil of its own. A fork has another id."""
    return psutil.Process(pid)


def _reply(work: Callable[..., Any], *arguments: Any) -> bytes:
    try:
        process = _process(os.getpid())
        return pickle.dumps(Reply("done", work(*arguments), process.memory_info().rss))
    except HpsearchError as error:
        return pickle.dumps(Reply("error", error))
    except Exception as error:
        failure = RunError(explain(error))
        failure.add_note(traceback.format_exc())
        return pickle.dumps(Reply("error", failure))


def _die_with_parent(by_kernel: bool) -> None:
    def watch() -> None:
        with suppress(ConnectionError):
            os.read(lifeline, 1)  # The parent never writes, so this returns when it is gone.
        os.killpg(0, signal.SIGKILL)

    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=watch, daemon=True).start()
    if by_kernel:
        die_with_starting_thread()
    with suppress(OSError):  # When memory runs out, Linux should take a trial and not the search.
        Path("/proc/self/oom_score_adj").write_text("900")


if __name__ == "__main__":
    channel, tie, *modules = sys.argv[1:]
    own_this_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _die_with_parent(by_kernel=tie == "kernel")
    os.set_inheritable(int(channel), False)
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(channel)), modules)
