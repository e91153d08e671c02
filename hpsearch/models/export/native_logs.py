"""Keeps TensorFlow's start-up messages off the terminal."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_lock = threading.RLock()


@contextmanager
def without_native_logs() -> Iterator[None]:
    """TensorFlow logs from native code, before any setting is read, so stderr itself has to be closed off."""
    with _lock, Path(os.devnull).open("w") as nowhere:
        sys.stderr.flush()
        stderr = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(stderr, 2)
            os.close(stderr)
