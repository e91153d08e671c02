"""A streamed table divided among the ranks of a trial: of n ranks, each keeps every nth row of the features.

Reading rows is then a collective operation, in which each rank supplies those that it keeps. All end up with
the same rows, so training takes the very steps that it would on a whole copy.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.data.dataset import Dataset, is_streamed

_PIECE_BYTES = 16 * 2**20


class Shard(NamedTuple):
    """Its rows are an .npy file of their own."""

    rank: int
    ranks: int

    def name(self, matrix: str) -> str:
        return f"{matrix}.{self.rank}-of-{self.ranks}"

    def size(self, matrix: Path) -> int:
        return len(next(self.cut_from(matrix))) + self.map(matrix).nbytes

    def cut_from(self, matrix: Path) -> Iterator[bytes]:
        own, header = self.map(matrix), io.BytesIO()
        np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(own))
        yield header.getvalue()
        step = _PIECE_BYTES // max(1, own[:1].nbytes * self.ranks) + 1
        for start in range(0, len(own), step):  # Mapped anew for each piece, which gives its pages back.
            yield self.map(matrix)[start : start + step].tobytes()

    def map(self, matrix: Path) -> Array:
        """Its rows. The chief of a `multi` group holds the whole anyway."""
        if matrix.exists():
            return np.asarray(np.load(matrix, mmap_mode="r")[self.rank :: self.ranks])
        return np.asarray(np.load(matrix.with_name(self.name(matrix.name)), mmap_mode="r"))


class _ShardedMatrix:
    """Indexed by rows, as an array is. Every rank must ask for the same ones at the same point."""

    def __init__(self, path: Path, rows: int) -> None:
        from hpsearch.networks.replicas import replicas_for  # Cutting shards needs no TensorFlow.

        self._replicas = replicas_for("multi")
        self._own = Shard(self._replicas.rank, self._replicas.ranks).map(path)
        self.shape, self.dtype = (rows, self._own.shape[1]), self._own.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array | slice) -> Array:
        indices = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        places, keepers = np.divmod(indices, self._replicas.ranks)
        is_own, found = keepers == self._replicas.rank, np.zeros((*indices.shape, self.shape[1]), self.dtype)
        found[is_own] = self._own[places[is_own]]
        return self._replicas.overlay(found)


@dataclass(frozen=True)
class ShardedDataset(Dataset):
    """What a `Dataset` becomes on its way to a rank."""

    def _map(self, name: str) -> Any:
        path = self.folder / f"{name}.npy"
        return _ShardedMatrix(path, len(self.folds())) if is_streamed(path) else super()._map(name)
