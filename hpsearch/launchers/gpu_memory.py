"""Recognises a trial that failed for want of GPU memory, by what its framework said."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hpsearch.base.trial import LOG_FILE, Outcome, TrialResult

_SIGNS = re.compile(
    "|".join(
        (
            r"(?:CUDA|HIP|XPU|MPS backend)(?: error:)? out of memory",  # PyTorch
            r"CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED",
            r"OOM when allocating tensor.{0,200}device:GPU",  # TensorFlow
            r"device:GPU:\d+\}\} failed to allocate memory",
            r"Dst tensor is not initialized",
            r"Out of memory while trying to allocate",  # XLA, under JAX or TensorFlow
            r"RESOURCE_EXHAUSTED: .{0,200}CUDA_ERROR_OUT_OF_MEMORY",
        )
    )
)
_EXCEPTION = re.compile(r"^(?:\[\w+\]: ?)*([\w.]+(?:Error|Exception)):", re.MULTILINE)
_FOR_A_CHILD = ("ChildFailedError", "CalledProcessError", "ProcessExitedException")
"""What torchrun and its like raise, some way below the error of the process that failed first."""
_TAIL_BYTES = 64_000


def ran_out(result: TrialResult) -> bool:
    return result.outcome == Outcome.FAILED and _SIGNS.search(result.reason or "") is not None


def log_size(folder: Path | None) -> int:
    with suppress(OSError):
        return (folder / LOG_FILE).stat().st_size if folder else 0
    return 0


def with_cause_from_error(result: TrialResult, error: Exception) -> TrialResult:
    """A reason holds only a part of a long error."""
    return result if ran_out(result) else _with_cause(result, f"{error}\n{error.__cause__}")


def with_cause_from_log(result: TrialResult, folder: Path | None, start: int) -> TrialResult:
    """What precedes `start` is an earlier attempt's."""
    if result.outcome != Outcome.FAILED or not folder:
        return result
    text = ""
    with suppress(OSError), (folder / LOG_FILE).open("rb") as log:
        log.seek(max(start, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
        text = log.read().decode(errors="replace")
    if not (errors := list(_EXCEPTION.finditer(text))):
        return result
    # Only its last error counts: a program may catch this one, as when it looks for a batch size.
    return _with_cause(result, text if errors[-1][1].endswith(_FOR_A_CHILD) else text[errors[-1].start() :])


def _with_cause(result: TrialResult, text: str) -> TrialResult:
    if not (found := _SIGNS.search(text)):
        return result
    return replace(result, reason=text[found.start() :].splitlines()[0][:300])
