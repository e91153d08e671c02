"""Calls `data.loader`, checks what it returns, and describes that for the parent."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hpsearch.errors import SettingError, did_you_mean
from hpsearch.metrics import Array
from hpsearch.spec.code import Code
from hpsearch.spec.data import DataSettings
from hpsearch.tasks.base import Task
from hpsearch.tasks.classification import Binary, Multiclass
from hpsearch.tasks.regression import Regression
from hpsearch.trainables.importing import blamed_on, look_up
from hpsearch.trainables.keras_tuner.loaded import Loaded
from hpsearch.trainables.keras_tuner.outputs import as_scored
from hpsearch.trainables.keras_tuner.rows import Arrays, Splits, Subset, batches

_KEY = ("data", "loader")
_ROLES = ("train", "validation", "test")
_MOST_CLASSES = 100_000


def loader_splits(data: DataSettings) -> Splits:
    """The loader is called once in each process."""
    assert data.loader is not None and isinstance(data.validation, float)
    return _load(data.loader, data.loader.digest(_KEY), data.validation, data.seed)


def describe_loaded(data: DataSettings) -> Loaded:
    assert data.loader is not None
    splits = {role: rows for role, rows in loader_splits(data)._asdict().items() if rows is not None}
    with blamed_on(data.loader, _KEY):
        given = {role: _labels_of(role, rows) for role, rows in splits.items()}
    if len({labels.shape[1:] for labels in given.values()}) > 1:
        shapes = ", ".join(f"{labels.shape} in {role}" for role, labels in given.items())
        raise SettingError(_KEY, f"the labels differ in shape: {shapes}.")
    label = _label(np.concatenate([given["train"], given["validation"]]), data.task)
    return Loaded(
        label=label,
        labels={role: as_scored(labels, label) for role, labels in given.items()},
        row_counts={role: len(given.get(role, ())) for role in _ROLES},
        digests={role: _digest(splits[role], labels) for role, labels in given.items()},
        is_streamed=not all(isinstance(splits[role], Arrays) for role in ("train", "validation")),
    )


@lru_cache(maxsize=1)
def _load(loader: Code, digest: str, share: float, seed: int) -> Splits:
    load = look_up(loader, _KEY)
    keras.utils.set_random_seed(seed)  # Every worker must get the same rows.
    with blamed_on(loader, _KEY):
        parts = {role: _as_rows(role, part) for role, part in _by_role(load()).items() if part is not None}
    if "train" not in parts:
        raise SettingError(_KEY, 'it returned nothing under "train".')
    if "validation" in parts:
        return Splits(**parts)
    if not isinstance(rows := parts["train"], Arrays):
        raise SettingError(_KEY, 'a tf.data dataset cannot be split. Return another under "validation".')
    order = np.random.default_rng(seed).permutation(len(rows.labels))
    validation, train = map(np.sort, np.split(order, [max(1, round(share * len(order)))]))
    return Splits(rows.take(train), rows.take(validation), parts.get("test"))


def _by_role(returned: Any) -> Mapping[str, Any]:
    if not isinstance(returned, Mapping):
        raise SettingError(
            _KEY,
            f"it returned a {type(returned).__name__}. "
            'Expected {"train": (x, y)}, to which "validation" and "test" may be added.',
        )
    for role in returned.keys() - set(_ROLES):
        raise SettingError(_KEY, f'it returned the unknown key "{role}". {did_you_mean(role, _ROLES)}')
    return returned


def _as_rows(role: str, part: Any) -> Subset:
    expected = f'"{role}" must be a pair (x, y) of arrays, or a tf.data dataset of batches of such pairs'
    if isinstance(part, tf.data.Dataset):
        spec = part.element_spec
        if not (isinstance(spec, tuple) and len(spec) == 2 and isinstance(spec[1], tf.TensorSpec)):
            raise SettingError(_KEY, f"{expected}; its elements are {spec}.")
        if spec[1].shape.rank == 0:
            raise SettingError(_KEY, f"{expected}. Add .batch(32) to it.")
        if part.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise SettingError(_KEY, f'"{role}" repeats for ever. An epoch is one pass, so drop .repeat().')
        return part
    if not isinstance(part, tuple | list) or len(part) != 2 or isinstance(part[1], Mapping):
        raise SettingError(_KEY, f"{expected}, with one array of labels.")
    inputs, labels = part
    is_several = isinstance(inputs, Mapping) or (
        isinstance(inputs, list | tuple) and all(len(getattr(each, "shape", ())) for each in inputs)
    )
    rows = Arrays(
        keras.tree.map_structure(_as_array, inputs) if is_several else _as_array(inputs), _as_array(labels)
    )
    lengths = [len(each) for each in keras.tree.flatten(rows.inputs)]
    if set(lengths) != {len(rows.labels)}:
        raise SettingError(_KEY, f'"{role}" has {len(rows.labels)} labels, but inputs of lengths {lengths}.')
    return rows


def _as_array(given: Any) -> Array:
    array = np.asarray(given)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _labels_of(role: str, rows: Subset) -> Array:
    parts = [labels for _, labels in batches(rows, 2**31)]
    if not parts:
        raise SettingError(_KEY, f'"{role}" has no rows.')
    labels = np.concatenate(parts)
    if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all():
        raise SettingError(_KEY, f'the labels of "{role}" must be finite numbers. Number classes from 0.')
    return labels


def _label(labels: Array, task: str | None) -> Task:
    is_binary = bool(np.isin(labels, (0, 1)).all())
    is_one_hot = labels.ndim > 1 and labels.shape[-1] > 1 and np.allclose(labels.sum(axis=-1), 1)
    are_indices = labels.min() >= 0 and labels.max() < _MOST_CLASSES and not np.any(labels % 1)
    looks_like_classes = is_binary or (labels.dtype.kind != "f" and are_indices)
    if task == "regression" or (task is None and not looks_like_classes):
        return Regression(column="label", spread=float(labels.std()) or 1.0)
    if not (is_one_hot or are_indices):
        raise SettingError(("data", "task"), "classes must be numbered from 0, or be one-hot.")
    count = labels.shape[-1] if is_one_hot else max(2, int(labels.max()) + 1)
    if task == "binary" and count > 2:
        raise SettingError(("data", "task"), f"the loader's labels have {count} classes.")
    classes = tuple(map(str, range(count)))
    return (Binary if count == 2 else Multiclass)(column="label", classes=classes)


def _digest(rows: Subset, labels: Array) -> str:
    """A dataset may shuffle and augment, so only its labels count, in any order."""
    digest = hashlib.sha256(repr(labels.shape).encode())
    arrays = [*keras.tree.flatten(rows.inputs), labels] if isinstance(rows, Arrays) else [np.sort(labels, 0)]
    for array in arrays:
        fixed_width = array.astype(str) if array.dtype == object else array
        digest.update(np.ascontiguousarray(fixed_width).view("u1").data)
    return f"{len(labels)} rows, {digest.hexdigest()[:12]}"
