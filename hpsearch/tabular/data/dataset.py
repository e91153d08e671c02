"""The encoded training and validation rows, as files that every worker maps into memory."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.tasks.base import HeldOut

ALWAYS_TRAINED = -1
STREAMED = ".streamed"
"""The suffix of an empty file beside each matrix that is read in chunks, and so may be sharded."""


def is_streamed(path: Path) -> bool:
    return path.suffix == ".npy" and path.with_suffix(STREAMED).exists()


class Split(NamedTuple):
    trained: Array
    held_out: Array


@dataclass(frozen=True)
class Dataset:
    """A folder of arrays with one row per example. Pickling it copies no rows."""

    folder: Path
    encoding: Encoding
    earlier: Encoding | None = None
    """When fine-tuning, the encoding of the model at `earlier_model`."""
    chunk_rows: int | None = None
    """If the rows are too many to hold: each stretch of so many is a random sample, to be read as one."""

    @property
    def earlier_model(self) -> Path:
        """Kept with the arrays, so that it goes wherever they go."""
        return self.folder / "earlier.keras"

    def numbers(self, scaling: str) -> Array:
        """float32 [rows, encoding.number_count]"""
        return self._map(f"numbers-{scaling}")

    def categories(self) -> Array:
        """int32 [rows, encoding.index_count]"""
        return self._map("categories")

    def labels(self) -> Array:
        """float32 in the label's own units, or int32 indices into `encoding.label.classes`."""
        return self._map("labels")

    def weights(self) -> Array | None:
        """float32 sample weights, which count in the loss and in every metric."""
        return self._map("weights") if (self.folder / "weights.npy").exists() else None

    def class_weights(self) -> Array | None:
        """float32 [classes]. They count in the training loss only."""
        return self._map("class_weights") if (self.folder / "class_weights.npy").exists() else None

    def folds(self) -> Array:
        """int8: the fold that validates on the row, or ALWAYS_TRAINED. A plain hold-out is fold 0 alone."""
        return self._map("folds")

    @cached_property
    def fold_count(self) -> int:
        return int(self.folds().max()) + 1

    def splits(self, sample_rows: int = 0) -> list[Split]:
        """One for each fold. With `sample_rows`, it trains on at most so many, the same for every trial."""

        def sample(rows: Array) -> Array:
            if not 0 < sample_rows < len(rows):
                return rows
            return np.sort(np.random.default_rng(0).choice(rows, sample_rows, replace=False, shuffle=False))

        folds = self.folds()
        rows = np.arange(len(folds), dtype=np.int32)
        return [Split(sample(rows[folds != fold]), rows[folds == fold]) for fold in range(self.fold_count)]

    def split_for_retraining(self) -> Split:
        """Every row is trained on, and the first fold's are still scored, to watch it by."""
        return Split(np.arange(len(self.folds()), dtype=np.int32), self.splits()[0].held_out)

    def validation_rows(self) -> Array:
        """The indices of the rows that are validated on, fold by fold."""
        return np.concatenate([np.flatnonzero(self.folds() == fold) for fold in range(self.fold_count)])

    def held_out(self, predictions: Array) -> HeldOut:
        """The validation rows with these predictions. Fewer predictions are for the first of them."""
        rows, weights = self.validation_rows()[: len(predictions)], self.weights()
        weights = None if weights is None else weights[rows]
        return HeldOut(rows, self.labels()[rows], predictions, weights, self.class_weights())

    def fitted_rows(self) -> Array:
        """The indices of the rows that statistics may come from."""
        return np.flatnonzero((self.folds() == ALWAYS_TRAINED) | (self.fold_count > 1))

    def _map(self, name: str) -> Array:
        # Copy-on-write, because TensorFlow borrows only writable memory. Nothing writes to it.
        # Chunks are copied out, and Linux would refuse a writable map that is larger than its memory.
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r" if self.chunk_rows else "c"))
