"""Gives the user's code the modules beside it, as `python tune.py` would, whatever was imported before it.

Python keeps one module under each name. Where a file of the user's is named like an installed module, or like
a file in another folder of theirs, each import gets the one that its importer means.
"""

import builtins
import pkgutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import BuiltinImporter, FrozenImporter, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from hpsearch.config.contents import is_installed_file

Owner = str | None
"""A folder of the user's, or None for what is installed."""

_pythons_import = builtins.__import__
_names: dict[str, set[str]] = {}
"""Of the modules in each folder."""
_holders: dict[str, Owner] = {}
"""For each name that is contested, whose modules are in `sys.modules`."""
_set_aside: dict[tuple[Owner, str], dict[str, ModuleType]] = {}


def is_reserved(name: str) -> bool:
    """Python does not look for these on its path."""
    return name == "__main__" or any(each.find_spec(name) for each in (BuiltinImporter, FrozenImporter))


def add_folder(path: Path, *, first: bool) -> None:
    folder = str(path)
    if first or folder not in sys.path:
        others = [entry for entry in sys.path if entry != folder]
        sys.path[:] = [folder, *others] if first else [*others, folder]
    PathFinder.invalidate_caches()
    found = (each.name for each in pkgutil.iter_modules([folder]))
    _names[folder] = {
        each for each in found if not (is_reserved(each) or is_installed_file(f"{path / each}/"))
    }
    for name in _names[folder] - _holders.keys():
        holder = _folder_of(getattr(sys.modules.get(name), "__file__", None), name)
        is_taken = name in sys.modules and holder != folder
        if is_taken or len(_folders_with(name)) > 1 or _is_installed(name):
            _holders[name], builtins.__import__ = holder, _import


def claim(folder: Path, name: str, *, is_new: bool) -> None:
    """The name is that folder's from now on, unless its module has run and has left it to a library."""
    if name in _holders and (is_new or _holders[name]):
        _hand_over(name, str(folder))


def _import(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    importer = globals or {}
    top = (str(importer.get("__package__")) if level else name).partition(".")[0]
    # A list that is empty comes from pickle and other native code, which asks on behalf of someone else.
    if top not in _holders or not importer or fromlist == []:
        return _pythons_import(name, globals, locals, fromlist, level)
    file = importer.get("__file__")
    owner = _folder_of(file, top)
    if owner and Path(owner, f"{top}.py") == Path(str(file)) and _is_installed(top):
        owner = None  # As in xgboost.py: import xgboost. The library then keeps the name.
        _hand_over(top, None)
    elif owner:
        _hand_over(top, owner)
    elif not _is_installed(top):
        owner = _holders[top]
    with _lent_to(owner, top):
        return _pythons_import(name, globals, locals, fromlist, level)


@contextmanager
def _lent_to(owner: Owner, name: str) -> Iterator[None]:
    """The user's module gets its name back afterwards, since pickle looks classes up by it."""
    holder = _holders[name]
    _hand_over(name, owner)
    finder = _Finder(name, owner)
    sys.meta_path = [finder, *sys.meta_path]
    try:
        yield
    finally:
        sys.meta_path = [each for each in sys.meta_path if each is not finder]
        if holder is not None:
            _hand_over(name, holder)


class _Finder:
    def __init__(self, name: str, owner: Owner) -> None:
        self._name, self._owner = name, owner

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != self._name:
            return None
        return PathFinder.find_spec(name, [self._owner] if self._owner else _path_without(name))


def _hand_over(name: str, owner: Owner) -> None:
    if (holder := _holders[name]) != owner:
        held = [each for each in list(sys.modules) if each.partition(".")[0] == name]
        _set_aside[holder, name] = {each: sys.modules.pop(each) for each in held}
        sys.modules.update(_set_aside.pop((owner, name), {}))
        _holders[name] = owner


def _folders_with(name: str) -> list[str]:
    return [folder for folder, names in _names.items() if name in names]


def _folder_of(file: str | None, name: str) -> Owner:
    """The nearest folder above a file of the user's that has a module of this name."""
    if not file or is_installed_file(file):
        return None
    return max(
        (each for each in _folders_with(name) if Path(file).resolve().is_relative_to(each)), default=None
    )


def _path_without(name: str) -> list[str]:
    folders = _folders_with(name)
    return [entry for entry in sys.path if str(Path(entry).resolve()) not in folders]


def _is_installed(name: str) -> bool:
    if _set_aside.get((None, name)) or (name in sys.modules and _holders.get(name, "") is None):
        return True
    return getattr(PathFinder.find_spec(name, _path_without(name)), "loader", None) is not None
