"""The rows that a user's model trains on: a table as one matrix, or a loader's arrays or datasets."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from hpsearch.base.errors import SettingError
from hpsearch.base.objective import Array
from hpsearch.tabular.data.dataset import Dataset

_MOST_CELLS = 2**29
_PREDICTED_ROWS = 256


class Arrays(NamedTuple):
    inputs: Any
    """An array, or a list or dict of them."""
    labels: Any = None
    """Likewise, or None."""
    weights: Any = None
    """Sample weights, which count in the loss and in every metric."""

    @property
    def length(self) -> int:
        return len(keras.tree.flatten(self.inputs)[0])

    @property
    def given(self) -> tuple[Any, ...]:
        """As Keras takes validation data."""
        return self[: 3 if self.weights is not None else 1 if self.labels is None else 2]

    def take(self, rows: Array | slice) -> "Arrays":
        return map_arrays(lambda each: each[rows], self)

    def joined(self, other: "Arrays") -> "Arrays":
        return map_arrays(lambda *both: np.concatenate(both), self, other)


def map_arrays(change: Callable[..., Any], *rows: Arrays) -> Arrays:
    return keras.tree.map_structure(lambda *each: None if each[0] is None else change(*each), *rows)  # type: ignore[no-any-return]


Subset: TypeAlias = Arrays | tf.data.Dataset


class Splits(NamedTuple):
    train: Subset
    validation: Subset
    test: Subset | None = None

    def on_all_rows(self) -> "Splits":
        return self._replace(train=self.train.joined(self.validation))

    def first_few(self) -> "Splits":
        return Splits(
            *(each.take(slice(64)) if isinstance(each, Arrays) else each.take(2) for each in self[:2])
        )


def batches(rows: Subset, size: int = _PREDICTED_ROWS) -> Iterator[Arrays]:
    """Inputs with their labels, since a dataset may come in another order each time."""
    if isinstance(rows, Arrays):
        return (rows.take(slice(start, start + size)) for start in range(0, rows.length, size))
    unpacked = map(keras.utils.unpack_x_y_sample_weight, rows)
    return (map_arrays(np.asarray, Arrays(None, *rest))._replace(inputs=inputs) for inputs, *rest in unpacked)


def table_rows(dataset: Dataset, scaling: str) -> Arrays:
    return Arrays(_matrix(dataset, scaling), dataset.labels(), dataset.weights())


def split_by_fold(everything: Arrays, dataset: Dataset) -> list[Splits]:
    # The dataset has an entry for each label, of which a row may have many.
    folds = dataset.folds()[:: len(dataset.folds()) // everything.length]
    return [
        Splits(everything.take(folds != fold), everything.take(folds == fold))
        for fold in range(dataset.fold_count)
    ]


def _matrix(dataset: Dataset, scaling: str) -> Array:
    """The numbers, then a 0/1 column for each category. A rare or unseen one sets none."""
    numbers, features = dataset.numbers(scaling), dataset.encoding.categorical
    start = numbers.shape[1]
    width = start + sum(len(feature.vocabulary) for feature in features)
    if len(numbers) * width > _MOST_CELLS:
        raise SettingError(
            ("model",),
            f"its matrix of {len(numbers):,} rows and {width:,} columns would take over 2 GB in each worker. "
            "List columns with many categories under data.features.ordinal, or use data.loader with tf.data.",
        )
    matrix = np.zeros((len(numbers), width), np.float32)
    matrix[:, :start] = numbers
    for feature, indices in zip(features, dataset.categories().T, strict=True):
        known = np.flatnonzero(indices)
        matrix[known, start + indices[known] - 1] = 1
        start += len(feature.vocabulary)
    return matrix
