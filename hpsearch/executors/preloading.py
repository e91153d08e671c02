"""Imports TensorFlow faster, in worker processes."""

import gc
import importlib
import sys
from collections.abc import Iterable

_INCIDENTAL = ("boto3", "matplotlib", "sklearn")
"""TensorFlow and Keras import these wherever they are installed, for features that no trial uses."""


def import_for_good(names: Iterable[str]) -> None:
    """What they create lives as long as the process, so the garbage collector is told never to scan it."""
    hidden = [name for name in _INCIDENTAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail.
    gc.disable()
    try:
        for name in names:
            importlib.import_module(name)
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.enable()
