"""Calls `data.loader`, checks what it returns, and describes that for the parent."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hpsearch.base.errors import SettingError, did_you_mean
from hpsearch.base.objective import Array
from hpsearch.config.code import Code
from hpsearch.models.export.array_scores import as_scored, weight_of_each_label
from hpsearch.models.keras_tuner.loaded import UNSCORED, Loaded
from hpsearch.models.keras_tuner.rows import Arrays, Splits, Subset, batches, map_arrays
from hpsearch.tabular.settings.data import DataSettings
from hpsearch.tabular.tasks.base import Task
from hpsearch.tabular.tasks.classification import Binary, Multiclass
from hpsearch.tabular.tasks.regression import Regression
from hpsearch.trials.own_code.importing import blamed_on, look_up

_KEY = ("data", "loader")
_ROLES = ("train", "validation", "test")
_MOST_CLASSES = 100_000


def loader_splits(data: DataSettings) -> Splits:
    """The loader is called once in each process."""
    assert data.loader is not None and isinstance(data.validation, float)
    return _load(data.loader, data.loader.digest(_KEY), data.validation, data.seed)


def describe_loaded(data: DataSettings, needs_scoring: bool) -> Loaded:
    """Without `needs_scoring`, the labels are the model's own business, and may be anything."""
    assert data.loader is not None
    splits = {role: rows for role, rows in loader_splits(data)._asdict().items() if rows is not None}
    is_streamed = not all(isinstance(splits[role], Arrays) for role in ("train", "validation"))
    if is_streamed and data.folds:
        raise SettingError(("data", "folds"), "a tf.data dataset cannot be split into folds. Return arrays.")
    with blamed_on(data.loader, _KEY):
        is_scored = needs_scoring and _has_one_label(splits["train"])
        given = {role: (_labels_of if is_scored else _stand_ins)(role, rows) for role, rows in splits.items()}
        again = _labels_of("validation", splits["validation"]) if is_scored and is_streamed else None
    if len({rows.labels.shape[1:] for rows in given.values()}) > 1:
        shapes = ", ".join(f"{rows.labels.shape} in {role}" for role, rows in given.items())
        raise SettingError(_KEY, f"the labels differ in shape: {shapes}.")
    known = np.concatenate([given["train"].labels, given["validation"].labels])
    label = _label(known, data.task) if is_scored else UNSCORED
    labels = {role: as_scored(rows.labels, label) for role, rows in given.items()}
    return Loaded(
        label=label,
        labels=labels,
        row_counts={role: len(given[role].labels) if role in given else 0 for role in _ROLES},
        digests={role: _digest(splits[role], rows.labels) for role, rows in given.items()},
        is_streamed=is_streamed,
        is_ordered=again is None or np.array_equal(again.labels, given["validation"].labels),
        weights={
            role: weight_of_each_label(rows.weights, len(labels[role]))
            for role, rows in given.items()
            if rows.weights is not None
        },
        folds=_deal(as_scored(known, label).reshape(len(known), -1), label, data) if data.folds else None,
    )


def _deal(labels: Array, label: Task, data: DataSettings) -> Array:
    """A fold for each label: the same throughout a row, and with each class shared out evenly."""
    assert data.folds is not None
    if len(labels) < data.folds:
        raise SettingError(("data", "folds"), f"the loader gave only {len(labels)} rows.")
    order = np.random.default_rng(data.seed).permutation(len(labels))
    order = order[np.argsort(label.strata(labels[order, 0]), kind="stable")]
    return np.repeat(np.argsort(order) % data.folds, labels.shape[1])


@lru_cache(maxsize=1)
def _load(loader: Code, digest: str, share: float, seed: int) -> Splits:
    load = look_up(loader, _KEY)
    keras.utils.set_random_seed(seed)  # Every worker must get the same rows.
    with blamed_on(loader, _KEY):
        parts = {role: _as_rows(role, part) for role, part in _by_role(load()).items() if part is not None}
    if "train" not in parts:
        raise SettingError(_KEY, 'it returned nothing under "train".')
    if "validation" in parts:
        return Splits(**parts | _weighted_alike(parts["train"], parts["validation"]))
    if not isinstance(rows := parts["train"], Arrays):
        raise SettingError(_KEY, 'a tf.data dataset cannot be split. Return another under "validation".')
    order = np.random.default_rng(seed).permutation(rows.length)
    validation, train = map(np.sort, np.split(order, [max(1, round(share * len(order)))]))
    return Splits(rows.take(train), rows.take(validation), parts.get("test"))


def _weighted_alike(train: Subset, validation: Subset) -> dict[str, Subset]:
    """Retraining and folds join the two, so the one that has no weights gets ones."""
    if not (isinstance(train, Arrays) and isinstance(validation, Arrays)):
        return {}
    weights = validation.weights if train.weights is None else train.weights

    def weighted(rows: Arrays) -> Arrays:
        ones = map_arrays(lambda each: np.ones((rows.length, *each.shape[1:]), each.dtype), Arrays(weights))
        return rows._replace(weights=ones.inputs) if rows.weights is None else rows

    train, validation = weighted(train), weighted(validation)
    if len({tuple(each is None for each in keras.tree.flatten(rows)) for rows in (train, validation)}) > 1:
        raise SettingError(_KEY, '"train" and "validation" must have the same inputs and labels.')
    return {"train": train, "validation": validation}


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
    expected = (
        f'"{role}" must be (x, y), (x, y, weights) or (x,), as arrays or as a tf.data dataset of batches'
    )
    if isinstance(part, tf.data.Dataset):
        spec = part.element_spec
        if isinstance(spec, tuple) and len(spec) > 3:
            raise SettingError(_KEY, f"{expected}; its elements are {spec}.")
        if any(each is not None and each.shape.rank == 0 for each in keras.tree.flatten(spec)):
            raise SettingError(_KEY, f"{expected}. Add .batch(32) to it.")
        if part.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise SettingError(_KEY, f'"{role}" repeats for ever. An epoch is one pass, so drop .repeat().')
        return part
    parts = part if isinstance(part, tuple | list) else (part,)
    if not 1 <= len(parts) <= 3 or parts[0] is None:
        raise SettingError(_KEY, f"{expected}.")
    rows = Arrays(*map(_as_arrays, parts))
    lengths = {
        name: [len(array) for array in keras.tree.flatten(arrays)]
        for name, arrays in rows._asdict().items()
        if arrays is not None
    }
    if len({length for each in lengths.values() for length in each}) > 1:
        found = ", ".join(f"{' and '.join(map(str, each))} {name}" for name, each in lengths.items())
        raise SettingError(_KEY, f'"{role}" has {found}. Each row needs one of each.')
    return rows


def _as_arrays(given: Any) -> Any:
    is_several = isinstance(given, Mapping) or (
        isinstance(given, list | tuple) and all(len(getattr(each, "shape", ())) for each in given)
    )
    if given is None or is_several:
        return given and keras.tree.map_structure(_as_array, given)
    return _as_array(given)


def _as_array(given: Any) -> Array:
    array = np.asarray(given)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _has_one_label(rows: Subset) -> bool:
    given = rows if isinstance(rows, Arrays) else keras.utils.unpack_x_y_sample_weight(rows.element_spec)
    return isinstance(given[1], np.ndarray | tf.TensorSpec)


def _stand_ins(role: str, rows: Subset) -> Arrays:
    """A label of 0 for each row."""
    length = sum(int(keras.tree.flatten(batch.inputs)[0].shape[0]) for batch in batches(rows, 2**31))
    if not length:
        raise SettingError(_KEY, f'"{role}" has no rows.')
    return Arrays(None, np.zeros(length, np.float32))


def _labels_of(role: str, rows: Subset) -> Arrays:
    """With their weights, and no inputs."""
    parts = [batch._replace(inputs=None) for batch in batches(rows, 2**31)]
    if not parts:
        raise SettingError(_KEY, f'"{role}" has no rows.')
    _, labels, weights = joined = map_arrays(lambda *each: np.concatenate(each), *parts)
    if not _are_finite_numbers(labels):
        raise SettingError(_KEY, f'the labels of "{role}" must be finite numbers. Number classes from 0.')
    if weights is not None and not (_are_finite_numbers(weights) and weights.min() >= 0 and weights.any()):
        raise SettingError(_KEY, f'the weights of "{role}" must be finite, none negative and not all 0.')
    if weights is not None and weights.size not in (
        np.prod(labels.shape[:n]) for n in range(1, labels.ndim + 1)
    ):
        raise SettingError(
            _KEY, f'"{role}" has labels of shape {labels.shape}, and weights of {weights.shape}.'
        )
    return joined


def _are_finite_numbers(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind in "biuf" and bool(np.isfinite(array).all())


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
    arrays = keras.tree.flatten(rows) if isinstance(rows, Arrays) else [np.sort(labels, 0)]
    for array in (each for each in arrays if each is not None):
        fixed_width = array.astype(str) if array.dtype == object else array
        digest.update(np.ascontiguousarray(fixed_width).view("u1").data)
    return f"{len(labels)} rows, {digest.hexdigest()[:12]}"
