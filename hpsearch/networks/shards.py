"""A streamed table divided among the ranks of a trial: of n ranks, each keeps every nth row of the features.

Reading rows is then a collective operation, in which each rank supplies those that it keeps. All end up with
the same rows, so training takes the very steps that it would on a whole copy.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.data.dataset import Dataset, is_streamed

_PIECE_BYTES = 16 * 2**20


class _Header(NamedTuple):
    rows: int
    width: int
    dtype: np.dtype[Any]
    length: int

    @classmethod
    def of(cls, path: Path) -> "_Header":
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            (rows, width), _, dtype = np.lib.format.read_array_header_1_0(file)
            return cls(rows, width, dtype, file.tell())

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize


class Shard(NamedTuple):
    """Its file has the header of the whole matrix, and then its own rows."""

    rank: int
    ranks: int

    def name(self, matrix: str) -> str:
        return f"{matrix}.{self.rank}-of-{self.ranks}"

    def size(self, matrix: Path) -> int:
        header = _Header.of(matrix)
        return header.length + self._count(header) * header.row_bytes

    def cut_from(self, matrix: Path) -> Iterator[bytes]:
        header = _Header.of(matrix)
        row_bytes = max(1, header.row_bytes)
        with matrix.open("rb") as file:
            yield file.read(header.length)
            while piece := file.read((_PIECE_BYTES // (row_bytes * self.ranks) + 1) * row_bytes * self.ranks):
                yield np.frombuffer(piece, np.uint8).reshape(-1, row_bytes)[self.rank :: self.ranks].tobytes()

    def map(self, matrix: Path) -> tuple[Array, int]:
        """Its rows, and how many the whole has. The chief of a `multi` group holds the whole anyway."""
        if matrix.exists():
            whole = np.load(matrix, mmap_mode="r")
            return whole[self.rank :: self.ranks], len(whole)
        header = _Header.of(path := matrix.with_name(self.name(matrix.name)))
        shape = self._count(header), header.width
        return np.memmap(path, header.dtype, "r", header.length, shape), header.rows

    def _count(self, header: _Header) -> int:
        return len(range(self.rank, header.rows, self.ranks))


class _ShardedMatrix:
    """Indexed by rows, as an array is. Every rank must ask for the same ones at the same point."""

    def __init__(self, path: Path) -> None:
        from hpsearch.networks.replicas import (
            replicas_for,
        )  # The command, which cuts shards, has no TensorFlow.

        self._replicas = replicas_for("multi")
        self._own, rows = Shard(self._replicas.rank, self._replicas.ranks).map(path)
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
        return _ShardedMatrix(path) if is_streamed(path) else super()._map(name)
