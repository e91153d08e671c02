"""A worker's first imports, less the work that TensorFlow and Keras do there and no trial needs."""

import importlib
import os
import sys
import typing
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from types import ModuleType
from typing import Any

from hpsearch.networks.devices import describe_devices

_INCIDENTAL = ("boto3", "matplotlib", "sklearn")
"""They import these wherever they are installed, for features that no trial uses."""
_SELDOM_USED = (
    "requests",  # for `RemoteMonitor`
    *("rich", "rich.console", "rich.markup", "rich.table"),  # for `Model.summary`
    *("scipy.io", "scipy.io.wavfile", "scipy.signal"),  # for sound
)


def start(names: Sequence[str]) -> list[str]:
    """Returns what there is to say of the worker's devices."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    preload(names)
    return describe_devices()


def preload(names: Sequence[str]) -> None:
    hidden: dict[str, Any] = dict.fromkeys(_INCIDENTAL)  # None makes an import fail.
    hidden |= {name: _imported_when_used(name) for name in _SELDOM_USED}
    with ExitStack() as undo:
        for name in hidden.keys() - sys.modules.keys():
            sys.modules[name] = hidden[name]
            undo.callback(sys.modules.pop, name)
        # A trial calls few of the functions in TensorFlow's libraries, so each is linked at its first call.
        undo.callback(sys.setdlopenflags, flags := sys.getdlopenflags())
        sys.setdlopenflags(flags & ~os.RTLD_NOW | os.RTLD_LAZY)
        # TensorFlow's annotations have `typing` compile the same few dozen strings thousands of times.
        vars(typing)["compile"] = cache(compile)
        undo.callback(vars(typing).pop, "compile")
        for name in names:
            importlib.import_module(name)


def _imported_when_used(name: str) -> ModuleType:
    """Not `LazyLoader`'s: that stays in `sys.modules`, where AutoGraph's search for source files loads it."""

    def forward(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if (inner := f"{name}.{attribute}") in _SELDOM_USED:
            return _imported_when_used(inner)
        return getattr(importlib.import_module(name), attribute)

    module = ModuleType(name)
    vars(module)["__getattr__"] = forward
    return module
