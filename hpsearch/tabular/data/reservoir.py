"""A uniform sample of the rows of a table that is read block by block."""

from dataclasses import replace

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.data.readers.joining import joined, keeping
from hpsearch.tabular.data.readers.part import TablePart

SAMPLE_ROWS, SAMPLE_CELLS, FEWEST_ROWS = 500_000, 10_000_000, 10_000


def rows_to_hold(width: int) -> int:
    return min(SAMPLE_ROWS, max(SAMPLE_CELLS // max(width, 1), FEWEST_ROWS))


class Reservoir:
    """Every row draws a number, and the rows with the lowest are kept."""

    def __init__(self, seed: int) -> None:
        # Apart from the stream that the split draws from the same seed.
        self._random, self._bar = np.random.default_rng([seed, 1]), 1.0
        self.parts: list[TablePart] = []
        """One for each file, with all of its columns even if none of its rows was drawn."""
        self.positions: Array = np.empty(0, np.int64)
        self._draws: Array = np.empty(0)
        self._size = 0

    def offer(self, block: TablePart, start: int) -> None:
        self._size = self._size or rows_to_hold(len(block.columns))
        draws = self._random.random(len(block))
        is_drawn = draws < self._bar
        self.parts.append(replace(block.keeping(is_drawn), notes=()))
        self.positions = np.r_[self.positions, start + np.flatnonzero(is_drawn)]
        self._draws = np.r_[self._draws, draws[is_drawn]]
        if len(self._draws) > 1.5 * self._size:
            self.settle()

    def settle(self) -> None:
        if len(self._draws) > self._size:
            self._bar = np.partition(self._draws, self._size)[self._size]
        kept = self._draws < self._bar
        self.parts = joined(keeping(self.parts, kept))
        self.positions, self._draws = self.positions[kept], self._draws[kept]
