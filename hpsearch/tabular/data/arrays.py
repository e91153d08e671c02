"""Writes encoded rows as they come, into the files that a `Dataset` maps."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.values import Values
from hpsearch.tabular.data.dataset import STREAMED
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.data.transform import category_indices, number_blocks

CHUNK_BYTES = 32 * 2**20

_STRETCH_ROWS = 100_000


def rows_a_chunk(encoding: Encoding) -> int:
    return max(1, CHUNK_BYTES // (4 * (encoding.number_count + encoding.index_count + 1)))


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


def write_features(
    folder: Path, encoding: Encoding, blocks: Iterator[dict[str, Values]], rows: int, places: Array | None
) -> None:
    """The numbers under each scaling, and the categories. Without `places`, the rows stay in order."""

    def write(columns: dict[str, Values], first: int, stretch: slice) -> None:
        columns = {name: values[stretch] for name, values in columns.items()}
        for name, matrix in numbers.items():
            matrix.write(first + stretch.start, number_blocks(columns, encoding, name))
        categories.write(first + stretch.start, [category_indices(columns, encoding)])

    numbers = {
        name: _Matrix(folder / f"numbers-{name}.npy", (rows, encoding.number_count), np.float32, places)
        for name in encoding.scalings
    }
    categories = _Matrix(folder / "categories.npy", (rows, encoding.index_count), np.int32, places)
    first = 0
    with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
        for columns in blocks:
            count = len(next(iter(columns.values())))
            if places is None:
                stretches = [slice(at, at + _STRETCH_ROWS) for at in range(0, count, _STRETCH_ROWS)]
                list(threads.map(partial(write, columns, first), stretches))
            else:  # at once, so that each chunk gets one piece
                write(columns, first, slice(0, count))
            first += count


def write_array(folder: Path, name: str, values: Array | None, places: Array | None = None) -> None:
    (folder / f"{name}.npy").unlink(missing_ok=True)
    if values is not None and places is not None:
        values, in_order = np.empty_like(values), values
        values[places] = in_order
    if values is not None:
        np.save(folder / name, values)


class _Matrix:
    """An .npy file that is never whole in memory. It is not mapped, so a full disk is an OSError."""

    def __init__(self, path: Path, shape: tuple[int, int], dtype: type, places: Array | None) -> None:
        path.unlink(missing_ok=True)  # a process that has mapped the old file keeps it
        with path.open("wb") as file:
            header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            self._start = file.tell()
        if places is not None:
            path.with_suffix(STREAMED).touch()
        self._path, self._places, self._row_bytes = path, places, shape[1] * np.dtype(dtype).itemsize

    def write(self, first: int, pieces: Iterable[Array]) -> None:
        """The pieces hold the rows from `first` on."""
        with self._path.open("r+b") as file:
            for place, rows in self._runs(first, pieces) if self._row_bytes else ():
                file.seek(self._start + place * self._row_bytes)
                file.write(rows.ravel().data)

    def _runs(self, first: int, pieces: Iterable[Array]) -> Iterator[tuple[int, Array]]:
        """Rows that lie side by side in the file, and where."""
        if self._places is None:
            for rows in pieces:
                yield first, rows
                first += len(rows)
            return
        rows = np.concatenate(list(pieces))
        order = np.argsort(places := self._places[first : first + len(rows)])
        places, rows = places[order], rows[order]
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(places) != 1) + 1), len(places)]):
            yield int(places[start]), rows[start:stop]
