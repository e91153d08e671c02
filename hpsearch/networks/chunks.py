"""An epoch over more rows than fit in memory: the usual loop, run on one piece of the rows after another."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import tensorflow as tf

from hpsearch.base.objective import Array
from hpsearch.networks.batches import Batches, Resident, mapped_rows, plan_batches
from hpsearch.networks.epoch import EpochLoop
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.metrics import Tensor


def shuffle_by_chunk(rows: Array, chunk_rows: int, random: np.random.Generator) -> Array:
    """Rising `rows`, with the chunks in random order, and in random order within each."""
    starts = np.arange(chunk_rows, rows[-1] + 1, chunk_rows, dtype=rows.dtype)
    chunks = np.split(rows, rows.searchsorted(starts))
    order, filled = np.empty_like(rows), 0
    for index in random.permutation(len(chunks)):
        order[filled : filled + len(chunks[index])] = random.permutation(chunks[index])
        filled += len(chunks[index])
    return order


@dataclass(frozen=True)
class Window(Resident):
    """About a chunk of rows. They are variables, so one compiled loop serves whichever rows they hold."""

    dataset: Dataset
    scaling: str
    chunk_rows: int

    @classmethod
    def of(cls, dataset: Dataset, scaling: str) -> "Window":
        def variable(array: Array) -> Tensor:
            return tf.Variable(_storable(array[:1]), trainable=False, shape=(None, *array.shape[1:]))

        assert dataset.chunk_rows is not None
        inputs, labels = tf.nest.map_structure(variable, mapped_rows(dataset, scaling))
        return cls(inputs, labels, dataset, scaling, dataset.chunk_rows)

    def take(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        inputs, labels = tf.nest.map_structure(
            lambda tensor: tf.cast(tensor, tf.int32) if tensor.dtype.is_integer else tensor,
            super().take(rows),
        )
        return inputs, labels

    def train(
        self, loop: EpochLoop, order: Array, size: int, weights: Array | None, rates: Array, *, xla: bool
    ) -> float:
        """Gives what `loop.train(plan_batches(order, size, weights), rates)` would."""
        total, piece_rows = 0.0, max(1, self.chunk_rows // size) * size
        # A last, short batch stays with the piece before it, whose rows fill it up.
        for start, stop in pairwise([*range(0, len(order) - size + 1, piece_rows), len(order)]):
            batches = self._show(plan_batches(order[start:stop], size, weights))
            own_rates = rates[start // size :][: len(batches.rows)]
            total += loop.train(batches, own_rates, xla=xla) * len(own_rates)
        return total / len(rates)

    def validate(self, loop: EpochLoop, batches: Batches) -> tuple[Array, Array]:
        step = max(1, self.chunk_rows // batches.rows.shape[1])
        results = [
            loop.validate(self._show(Batches(*(array[at : at + step] for array in batches))))
            for at in range(0, len(batches.rows), step)
        ]
        losses, predictions = zip(*results, strict=True)
        return np.concatenate(losses), np.concatenate(predictions)

    def _show(self, batches: Batches) -> Batches:
        """Load the rows of these batches, and give the same batches in terms of the window."""
        rows, places = np.unique(batches.rows, return_inverse=True)
        # Each file is mapped only while it is read, which gives its pages back.
        arrays = tf.nest.flatten(mapped_rows(self.dataset, self.scaling))
        for variable in tf.nest.flatten((self.inputs, self.labels)):
            variable.assign(_storable(arrays.pop(0)[rows]))
        return Batches(places.reshape(batches.rows.shape).astype(np.int32), batches.shares)


def _storable(array: Array) -> Array:
    """TensorFlow keeps no int32 variable on a GPU."""
    return array.astype(np.int64) if array.dtype.kind == "i" else array
