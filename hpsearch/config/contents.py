"""Digests of what a Python object holds and does. They are the same in every process, unlike its pickle."""

import dis
import hashlib
import inspect
import logging
import re
import site
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_DEEPEST = 40


def digest_of_values(given: Any) -> str:
    """Of what a function closes over or was bound to, or an instance holds. Empty if there is nothing."""
    values = bound_values(given)
    return _Digests(with_code=False).of(values)[:12] if values else ""


def digest_of_code(given: Any) -> str:
    """Of what a function or a class does, with the helpers and the global values that it uses."""
    return _Digests(with_code=True).of(given)[:12]


def bound_values(given: Any) -> dict[str, Any]:
    if isinstance(given, partial):
        own = {f"argument {key}": value for key, value in (*enumerate(given.args), *given.keywords.items())}
        return bound_values(given.func) | own
    if isinstance(given, MethodType):
        held = _attributes(given.__self__, given.__func__)
        return bound_values(given.__func__) | {f"self.{name}": value for name, value in held.items()}
    if not isinstance(given, FunctionType):
        return _attributes(given, inspect.getattr_static(given, "__call__", None))
    cells = {}
    for name, cell in zip(given.__code__.co_freevars, given.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            cells[name] = cell.cell_contents
    cells.pop("__class__", None)  # for `super()`
    defaults = (*enumerate(given.__defaults__ or ()), *(given.__kwdefaults__ or {}).items())
    return _without_bookkeeping(cells, given) | {f"default {key}": value for key, value in defaults}


def _globals_used(function: FunctionType) -> dict[str, Any]:
    names = {step.argval for step in _steps(function) if step.opname == "LOAD_GLOBAL"} - {"__file__"}
    known = function.__globals__
    return _without_bookkeeping({name: known[name] for name in sorted(names & known.keys())}, function)


def _attributes(instance: Any, method: Any = None) -> dict[str, Any]:
    """Less its caches. A library's private ones are left out too: they hold such things as random weights."""
    kind = type(instance)
    if isinstance(instance, type | logging.Logger):
        return {}
    slots = (name for name, each in inspect.getmembers_static(kind) if inspect.ismemberdescriptor(each))
    held = {name: getattr(instance, name, None) for name in slots} | dict(getattr(instance, "__dict__", {}))
    hidden = "_" if _is_installed(kind) else "__"
    kept = {
        name: value
        for name, value in held.items()
        if not str(name).startswith(hidden) and not isinstance(getattr(kind, name, None), cached_property)
    }
    return _without_bookkeeping(kept, method)


def _without_bookkeeping(values: dict[str, Any], function: Any) -> dict[str, Any]:
    """Less the counters that the function assigns to, and the lists that it appends to."""
    if not isinstance(function, FunctionType):
        return values
    steps = _steps(function)
    assigned = {step.argval for step in steps if step.opname in ("STORE_DEREF", "STORE_ATTR", "STORE_GLOBAL")}
    appended = {step.argval for step, then in pairwise(steps) if then.argval == "append"}
    return {
        name: value
        for name, value in values.items()
        if not (name in assigned and isinstance(value, int | float | None))
        and not (name in appended and isinstance(value, list))
    }


def _steps(function: FunctionType) -> list[dis.Instruction]:
    return [step for code in _codes(function.__code__) for step in dis.get_instructions(code)]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _is_installed(defined: Any) -> bool:
    module = getattr(defined, "__module__", None) or ""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return is_installed_file(file) if file else module in sys.stdlib_module_names


def is_installed_file(file: str) -> bool:
    """Whether it is Python's, a library's or our own, and so not the user's."""
    return file.startswith(_installation())


@cache
def _installation() -> tuple[str, ...]:
    ours, pythons = Path(__file__).parents[1], Path(inspect.__file__).parent
    return tuple(f"{each}/" for each in (ours, pythons, *site.getsitepackages(), site.getusersitepackages()))


class _Digests:
    def __init__(self, with_code: bool) -> None:
        self._with_code = with_code
        self._known: dict[int, tuple[str, Any]] = {}
        """By `id`, with the object, which must stay alive to keep that id."""

    def of(self, value: Any, depth: int = 0) -> str:
        if type(value) in _ATOMS:
            return repr(value)
        if id(value) not in self._known and depth < _DEEPEST:
            self._known[id(value)] = "cycle", value
            digest = hashlib.sha256()
            for part in self._parts(value, depth + 1):
                digest.update(
                    part if isinstance(part, memoryview) else f"{self.of(part, depth + 1)},".encode()
                )
            self._known[id(value)] = digest.hexdigest(), value
        return self._known.get(id(value), ("deep",))[0]

    def _parts(self, value: Any, depth: int) -> Iterator[Any]:
        if isinstance(value, Mapping):
            yield from sorted(f"{self.of(key, depth)}:{self.of(value[key], depth)}" for key in value)
        elif isinstance(value, set | frozenset):
            yield from sorted(self.of(each, depth) for each in value)
        elif isinstance(value, list | tuple | deque):
            yield from value
        elif isinstance(value, (*_ATOMS, Enum)):
            yield str(value)
        elif isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_names, value.co_consts)
        elif isinstance(value, partial | MethodType | staticmethod | classmethod):
            yield from (getattr(value, "func", None) or value.__func__, bound_values(value))  # type: ignore[union-attr]
        elif isinstance(value, type) or inspect.isroutine(value):
            yield from self._of_definition(value)
        elif hasattr(type(value), "__array__"):
            yield from _of_array(value)
        else:
            yield from (type(value), _attributes(value))
            # Paths, dates and the like say all in their `repr`.
            if _is_installed(type(value)) and not ADDRESS.search(text := repr(value)) and text[:1] != "<":
                yield (
                    "".join(sorted(text)) if "{" in text else text
                )  # A set's order changes with the process.

    def _of_definition(self, defined: Any) -> Iterator[Any]:
        yield (name := getattr(defined, "__qualname__", ""))
        if _is_installed(defined):
            return
        if isinstance(defined, FunctionType):
            yield bound_values(defined)
            if self._with_code or name.endswith("<lambda>"):
                yield defined.__code__
            if self._with_code:
                yield _globals_used(defined)
        elif isinstance(defined, type) and self._with_code:
            members = vars(defined).items()
            yield {key: each for key, each in members if inspect.isroutine(each) or not key.startswith("_")}
            yield defined.__bases__


def _of_array(value: Any) -> Iterator[Any]:
    """An array, a tensor, a series or a frame."""
    if getattr(value, "requires_grad", False) is True:  # Weights, which start at random.
        yield tuple(value.shape)
    elif hasattr(type(value), "iloc") and value.ndim == 2:  # By column, or all would become objects.
        yield from value.items()
    elif hasattr(type(value), "iter_columns"):
        yield from ((column.name, column) for column in value.iter_columns())
    else:
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError):  # It is on a GPU, or of a type that NumPy lacks.
            array = np.asarray(value.tolist() if hasattr(value, "tolist") else repr(value))
        yield from (array.shape, str(array.dtype))
        yield array.tolist() if array.dtype.hasobject else array.ravel().view(np.uint8).data
