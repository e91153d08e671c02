"""Arrays to predict or evaluate on: from .npy and .npz files, or as they are given."""

import os
from collections.abc import Mapping, Sequence
from glob import glob
from pathlib import Path
from typing import Any

import numpy as np

from hpsearch.base.errors import InputError
from hpsearch.base.objective import Array

WEIGHTS = "sample_weight"


def flatten(nest: Any) -> list[Any]:
    """In the order of `keras.tree.flatten`, without loading Keras."""
    if isinstance(nest, Mapping):
        nest = [nest[key] for key in sorted(nest)]
    if isinstance(nest, list | tuple):
        return [leaf for each in nest for leaf in flatten(each)]
    return [] if nest is None else [nest]


def read_arrays(data: Any, x: Any, y: Any, *, labelled: bool) -> dict[str, Array]:
    """By name. `x` and `y` hold the names of the inputs and of the labels, nested as a loader gave them."""
    needed = flatten([x, y] if labelled else x)
    paths = [data] if isinstance(data, str | os.PathLike) else data
    is_files = isinstance(paths, list | tuple) and all(isinstance(each, str | os.PathLike) for each in paths)
    if is_files:
        files = [name for each in map(str, paths) for name in sorted(glob(each)) or [each]]  # noqa: PTH207
        arrays = _from_files(list(map(Path, files)), needed)
    elif not labelled:
        arrays = _by_name(x, data)
    elif isinstance(data, tuple) and 1 + (y is not None) <= len(data) <= 3:
        arrays = {}
        for names, given in zip((x, y, WEIGHTS), data, strict=False):
            arrays |= {} if names is None or given is None else _by_name(names, given)
    else:
        raise InputError(f"Expected a tuple {'(x,)' if y is None else '(x, y)'}, or .npy or .npz files.")
    lengths = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    if len(set(lengths.values())) > 1 or not all(lengths.values()) or arrays.keys() < set(needed):
        found = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"Expected the same rows, at least one, in {', '.join(needed)}; but {found}.")
    return arrays


def _by_name(names: Any, given: Any) -> dict[str, Array]:
    if isinstance(names, str):
        try:
            return {names: np.asarray(given)}
        except ValueError as error:
            raise InputError(f"{names} must be one array: {error}") from None
    if isinstance(names, Mapping):
        if not isinstance(given, Mapping) or names.keys() - given.keys():
            raise InputError(f"Expected a dict of arrays under {', '.join(names)}, as the loader gave.")
        pairs = [(names[key], given[key]) for key in names]
    else:
        if not isinstance(given, list | tuple) or len(given) != len(names):
            raise InputError(f"Expected a list of {len(names)} arrays, as the loader gave.")
        pairs = list(zip(names, given, strict=True))
    return {name: array for pair in pairs for name, array in _by_name(*pair).items()}


def _from_files(paths: Sequence[Path], needed: list[str]) -> dict[str, Array]:
    suffixes = {path.suffix.lower() for path in paths}
    if suffixes == {".npy"} and len(paths) == len(needed):
        return {name: _read(path, [name])[name] for name, path in zip(needed, paths, strict=True)}
    if suffixes != {".npz"}:
        raise InputError(
            f"The model takes arrays like those of its data.loader: {', '.join(needed)}. Give an .npy file "
            "for each, in that order, or .npz files that hold them under those names."
        )
    parts = [_read(path, needed) for path in paths]
    try:
        return {name: np.concatenate([part[name] for part in parts]) for name in set().union(*parts)}
    except (KeyError, ValueError) as error:
        raise InputError(f"The files must hold the same arrays, with rows of one shape: {error}") from None


def _read(path: Path, needed: list[str]) -> dict[str, Array]:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {needed[0]: loaded}
        with loaded:
            held, arrays = loaded.files, {key: loaded[key] for key in {*needed, WEIGHTS} & set(loaded.files)}
    except Exception as error:  # zipfile, zlib and NumPy each have their own
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None
    for name in (name for name in needed if name not in arrays):
        raise InputError(f'{path}: the array "{name}" is missing. It holds: {", ".join(held)}.')
    return arrays
