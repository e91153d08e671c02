"""Rows as resident tensors, and the plan of which rows each step of an epoch takes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from hpsearch.base.objective import Array
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.metrics import Tensor


class Batches(NamedTuple):
    """Both are [steps, batch size]."""

    rows: Array
    shares: Array
    """Each row's share of its step's loss."""


def plan_batches(rows: Array, batch_size: int, weights: Array | None = None) -> Batches:
    """Deal the rows, in order, into batches of one shape. `weights` covers the whole data set.

    The last batch is filled up with rows whose share is 0. So every row counts exactly once, the compiled
    step has one shape, and no replica or batch normalization ever sees an empty batch.
    """
    size = min(batch_size, len(rows))
    steps = math.ceil(len(rows) / size)
    last = len(rows) - (steps - 1) * size
    padded = np.resize(rows, (steps, size)).astype(np.int32, copy=False)
    shares = np.full((steps, size), 1 / size, np.float32)
    shares[-1, :last], shares[-1, last:] = 1 / last, 0
    return Batches(padded, shares if weights is None else shares * weights[padded])


def training_weights(labels: Array, weights: Array | None, of_class: Array | None) -> Array | None:
    """Sample and class weights together, with a mean of 1 so that they do not change the learning rate."""
    if of_class is not None:
        weights = of_class[labels] * (1 if weights is None else weights)
    return None if weights is None else (weights / weights.mean()).astype(np.float32)


@dataclass(frozen=True)
class Resident:
    """The rows of a data set, on the device that trains on them."""

    inputs: dict[str, Tensor]
    labels: Tensor

    @classmethod
    def of(cls, dataset: Dataset, scaling: str) -> "Resident":
        return cls(*tf.nest.map_structure(_borrow, mapped_rows(dataset, scaling)))

    def take(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        inputs = tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), self.inputs)
        return inputs, tf.gather(self.labels, rows)


def mapped_rows(dataset: Dataset, scaling: str) -> tuple[dict[str, Array], Array]:
    """A network's inputs, and the labels."""
    arrays = {"numbers": dataset.numbers(scaling), "categories": dataset.categories()}
    return {name: array for name, array in arrays.items() if array.shape[1]}, dataset.labels()


def _borrow(array: Array) -> Tensor:
    """On a CPU the tensor uses the mapped file's own pages, which all workers share. A GPU gets a copy."""
    return tf.identity(tf.experimental.dlpack.from_dlpack(np.ascontiguousarray(array).__dlpack__()))
