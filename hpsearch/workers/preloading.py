"""Imports TensorFlow faster, in worker processes."""

import gc
import importlib
import importlib.util
import sys
from collections.abc import Iterable

_INCIDENTAL = ("boto3", "matplotlib", "sklearn")
"""TensorFlow and Keras import these wherever they are installed, for features that no trial uses."""
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""Python's default of 700 has it scan a graph's objects again and again while they are being made."""


def import_for_good(names: Iterable[str]) -> None:
    """What they create lives as long as the process, so the garbage collector is told never to scan it."""
    hidden = [name for name in _INCIDENTAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail.
    gc.disable()
    try:
        _import_when_used("scipy.signal")  # A fifth of the whole, for resampling sound.
        for name in names:
            importlib.import_module(name)
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()


def _import_when_used(name: str) -> None:
    if name in sys.modules or not (spec := importlib.util.find_spec(name)) or not spec.loader:
        return
    spec.loader = importlib.util.LazyLoader(spec.loader)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    package, _, attribute = name.rpartition(".")
    setattr(sys.modules[package], attribute, module)
