"""Finds the best settings of a model, and hands back the trained result.

The names in `__all__` are the whole Python interface, with `hpsearch.sklearn`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hpsearch.base.errors import DataWarning, HpsearchError, InputError, RunError

if TYPE_CHECKING:
    from hpsearch.api import Result, open_study, refit, run
    from hpsearch.models.export.loading import load
    from hpsearch.models.export.model import Model

__all__ = [
    "DataWarning",
    "HpsearchError",
    "InputError",
    "Model",
    "Result",
    "RunError",
    "load",
    "open_study",
    "refit",
    "run",
]
_HOMES = {"Model": "hpsearch.models.export.model", "load": "hpsearch.models.export.loading"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line and the workers start without it."""
    if name not in __all__:
        raise AttributeError(f"module 'hpsearch' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "hpsearch.api")), name)


def __dir__() -> list[str]:
    return __all__
