"""Times a process, samples its memory, and picks the trials that validation chose along the way."""

import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil


@dataclass(frozen=True)
class Measured:
    started: float
    seconds: float
    megabytes: float
    """The peak of the summed PSS of the process and its descendants."""

    def summary(self, trials: list[dict[str, Any]], errors: list[float]) -> dict[str, Any]:
        """`errors` are the test errors of `leaders(trials)`."""
        return {
            "seconds": self.seconds,
            "megabytes": self.megabytes,
            "trials": len(trials),
            "epochs": sum(trial["epochs"] for trial in trials),
            "curve": [
                {"seconds": trial["ended"] - self.started, "trial": trial["number"], "test": error}
                for trial, error in zip(leaders(trials), errors, strict=True)
            ],
        }


def leaders(trials: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each trial that had the best validation error when it ended."""
    found, best = [], math.inf
    for trial in sorted(trials, key=lambda trial: trial["ended"]):
        if trial["value"] < best:
            found.append(trial)
            best = trial["value"]
    return found


def measure(
    *arguments: object, environment: Mapping[str, str] | None = None, python: str = sys.executable
) -> Measured:
    """Runs Python with these arguments."""
    command, peak, ended = [python, *map(str, arguments)], 0, threading.Event()

    def sample() -> None:
        nonlocal peak
        pause = 0.25
        while not ended.wait(pause):
            before = time.thread_time()
            peak = max(peak, _tree_bytes(process.pid))
            pause = max(0.25, 100 * (time.thread_time() - before))  # So it takes 1% of a core at most.

    with tempfile.TemporaryFile("w+") as log:
        started = time.time()
        process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **(environment or {})})
        threading.Thread(target=sample, daemon=True).start()
        process.wait()
        seconds = time.time() - started
        ended.set()
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()[-5000:]}")
    return Measured(started, seconds, peak / 2**20)


def silence_tensorflow() -> None:
    """For a process of a pool, whose exceptions still reach the caller."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _tree_bytes(pid: int) -> int:
    total = 0
    with suppress(psutil.Error):  # Processes come and go as we look.
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total
