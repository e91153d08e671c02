"""From a table and a search space to a trained, exported Keras model.

The names in `__all__` are the whole Python interface. The modules below are not part of it.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from hpsearch.errors import DataWarning, HpsearchError, InputError, RunError

if TYPE_CHECKING:
    from hpsearch.public import Model, Result, load, open_study, run

__all__ = [
    "DataWarning",
    "HpsearchError",
    "InputError",
    "Model",
    "Result",
    "RunError",
    "load",
    "open_study",
    "run",
]


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        """Imports on first use, so that the command line and the workers start without it."""
        if name not in __all__:
            raise AttributeError(f"module 'hpsearch' has no attribute {name!r}")
        return getattr(import_module("hpsearch.public"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module `run` must not hide the function.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return __all__


sys.modules[__name__].__class__ = _Package
