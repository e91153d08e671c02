"""Ctrl-C and SIGTERM, held back until the search is between two steps."""

import signal
import threading
import time
from contextlib import ExitStack
from typing import Self

_ECHO_SECONDS = 2
"""Wrappers such as `timeout` pass on a signal that this process has also received itself."""


class Interruption:
    """A context manager. The first signal sets `requested`; a later one raises KeyboardInterrupt at once."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._handlers = ExitStack()
        self.is_ctrl_c = False
        """The other signals may only mean that the machine, or the terminal, is going away."""

    @property
    def requested(self) -> bool:
        return self._since is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
            for number in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])):
                previous = signal.signal(number, self._receive)
                self._handlers.callback(
                    signal.signal, number, signal.SIG_DFL if previous is None else previous
                )
        return self

    def __exit__(self, *_: object) -> None:
        self._handlers.close()

    def _receive(self, number: int, _: object) -> None:
        self.is_ctrl_c |= number == signal.SIGINT
        if self._since is None:
            self._since = time.monotonic()
        elif time.monotonic() - self._since > _ECHO_SECONDS:
            raise KeyboardInterrupt
