"""Lets the user's code be a worker's main program: `sys.argv` and `__main__` are as it would find them."""

import importlib.util
import io
import pickle
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpsearch.config.code import Code

_is_worker = False


def own_this_process() -> None:
    """For a worker. Any other process that runs the user's code keeps its arguments and its main module."""
    global _is_worker
    _is_worker = True
    del sys.argv[1:]
    sys.modules["__main__"].__spec__ = importlib.util.find_spec("hpsearch.launchers.__main__")


def is_worker() -> bool:
    return _is_worker


@contextmanager
def with_arguments(arguments: Sequence[str]) -> Iterator[None]:
    before, sys.argv = sys.argv, list(arguments)
    try:
        yield
    finally:
        sys.argv = sys.argv if _is_worker else before


def unpickled(code: "Code") -> Any:
    """What the user's script defines is made the main module's again, where pickle and pools look for it."""
    assert code.pickled is not None
    unpickler = pickle.Unpickler(io.BytesIO(code.pickled))
    with with_arguments(code.arguments):
        loaded = unpickler.load()
    everything: Iterable[Any] = unpickler.memo.copy().values()
    definitions = (each for each in everything if isinstance(each, type | FunctionType))
    own = {each.__qualname__: each for each in definitions if each.__module__ == "__main__"}
    if _is_worker and own:
        if not isinstance(main := sys.modules["__main__"], _UsersMain):
            main = sys.modules["__main__"] = sys.modules["__mp_main__"] = _UsersMain("__main__")
        vars(main).update(own)
        if code.script and Path(code.script).is_file():
            main.__file__ = code.script
    return loaded


class _UsersMain(ModuleType):
    """Takes the place of the worker's own, whose names must stay as they are."""
