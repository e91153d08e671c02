"""From a table and a search space to a trained, exported Keras model.

The names in `__all__` are the whole Python interface. The modules below are not part of it.
"""

from typing import TYPE_CHECKING, Any

from hpsearch.errors import DataWarning, HpsearchError, InputError, RunError

if TYPE_CHECKING:
    from hpsearch.api.public import Model, Result, load, run

__all__ = ["DataWarning", "HpsearchError", "InputError", "Model", "Result", "RunError", "load", "run"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line and the workers start without it."""
    if name not in __all__:
        raise AttributeError(f"module 'hpsearch' has no attribute {name!r}")
    from hpsearch.api import public

    return getattr(public, name)


def __dir__() -> list[str]:
    return __all__
