"""What the processes that start and watch others need of the operating system."""

import ctypes
import gc
import os
import signal
import socket
import sys
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def die_with_starting_thread() -> None:
    """On Linux. It works even while native code holds the interpreter's lock."""
    _set_on_linux(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """On Linux, a descendant whose parent ends becomes a child of this process."""
    _set_on_linux(_PR_SET_CHILD_SUBREAPER, 1)


def wake_on(*signals: int) -> socket.socket:
    """The result is readable after any of these, which do nothing else.

    A handler, unlike ignoring a signal, is not passed on to the programs that this process runs.
    """
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.detach(), warn_on_full_buffer=False)
    for number in signals:
        signal.signal(number, lambda *_: None)
    return woken


def keep_only(descriptors: Container[int]) -> None:
    """After a fork, closes the others but the standard three. Whatever owned them must stay referenced."""
    gc.freeze()  # A collected owner would close a number that has been given out again.
    signal.set_wakeup_fd(-1)
    for descriptor in [int(path.name) for path in Path("/dev/fd").iterdir()]:
        if descriptor > 2 and descriptor not in descriptors:
            with suppress(OSError):  # The listing's own.
                os.close(descriptor)


def _set_on_linux(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value)
