"""Writes encoded rows as they come, so that every stretch of the files is a random sample of them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np

from hpsearch.data.encoding import Encoding
from hpsearch.metrics import Array

CHUNK_BYTES = 32 * 2**20


def rows_a_chunk(encoding: Encoding) -> int:
    return max(1, CHUNK_BYTES // (4 * (encoding.number_count + len(encoding.categorical) + 1)))


def deal_rows(folds: Array, chunk_rows: int, seed: int) -> Array:
    """Each row's place in the files: in a random chunk, and there beside the rows of its fold.

    Within that, rows keep their order. So a block is written in few pieces, and validation reads few pages.
    """
    fold_count = int(folds.max()) + 2
    runs = np.arange(len(folds), dtype=np.int32) // min(chunk_rows, len(folds))
    np.random.default_rng([seed, 2]).shuffle(runs)
    runs *= fold_count
    runs += folds + 1
    places = np.empty(len(folds), np.int32)
    places[np.argsort(runs, kind="stable")] = np.arange(len(folds), dtype=np.int32)
    return places


def in_place(values: Array, places: Array) -> Array:
    placed = np.empty_like(values)
    placed[places] = values
    return placed


class Matrix:
    """An .npy file whose rows arrive in any order. It is not mapped, so a full disk is an OSError."""

    def __init__(self, file: IO[bytes], shape: tuple[int, int], dtype: type[np.generic]) -> None:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        self._file, self._start = file, file.tell()

    def write(self, places: Array, rows: Array) -> None:
        if not rows.size:
            return
        order = np.argsort(places)
        places, rows = places[order], rows[order]
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(places) != 1) + 1), len(places)]):
            self._file.seek(self._start + int(places[start]) * rows[0].nbytes)
            self._file.write(rows[start:stop].ravel().data)


@contextmanager
def matrices(folder: Path, encoding: Encoding, rows: int) -> Iterator[tuple[dict[str, Matrix], Matrix]]:
    """The numbers under each scaling, and the categories."""

    def create(name: str, width: int, dtype: type[np.generic]) -> Matrix:
        path = folder / f"{name}.npy"
        path.unlink(missing_ok=True)  # a process that has mapped the old file keeps it
        return Matrix(files.enter_context(path.open("wb")), (rows, width), dtype)

    with ExitStack() as files:
        numbers = {
            name: create(f"numbers-{name}", encoding.number_count, np.float32) for name in encoding.scalings
        }
        yield numbers, create("categories", len(encoding.categorical), np.int32)
