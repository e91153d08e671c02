"""The rows that a user's model trains on: a table as one matrix, or a loader's arrays or datasets."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from hpsearch.data.dataset import Dataset
from hpsearch.errors import SettingError
from hpsearch.metrics import Array

_MOST_CELLS = 2**29
_PREDICTED_ROWS = 256


class Arrays(NamedTuple):
    inputs: Any
    """An array, or a list or dict of them."""
    labels: Array
    weights: Array | None = None
    """Sample weights, which count in the loss and in every metric."""

    def take(self, rows: Array | slice) -> "Arrays":
        return Arrays(*keras.tree.map_structure(lambda each: each[rows], self.given))

    def joined(self, other: "Arrays") -> "Arrays":
        return Arrays(*keras.tree.map_structure(lambda *both: np.concatenate(both), self.given, other.given))

    @property
    def given(self) -> tuple[Any, ...]:
        """As Keras takes validation data."""
        return self[: 2 if self.weights is None else 3]


Subset: TypeAlias = Arrays | tf.data.Dataset


class Splits(NamedTuple):
    train: Subset
    validation: Subset
    test: Subset | None = None


def batches(rows: Subset, size: int = _PREDICTED_ROWS) -> Iterator[tuple[Any, Array]]:
    """Inputs with their labels, since a dataset may come in another order each time."""
    if isinstance(rows, Arrays):
        return (rows.take(slice(start, start + size))[:2] for start in range(0, len(rows.labels), size))
    return ((inputs, labels.numpy()) for inputs, labels in rows)


def table_splits(dataset: Dataset, scaling: str) -> Splits:
    everything = Arrays(_matrix(dataset, scaling), dataset.labels(), dataset.weights())
    return Splits(everything.take(dataset.folds() != 0), everything.take(dataset.validation_rows()))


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
