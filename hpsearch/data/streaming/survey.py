"""The first pass. It keeps the columns that decide a row's role in full, and a sample of whole rows."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np

from hpsearch.data.column import require
from hpsearch.data.readers.blocks import read_blocks
from hpsearch.data.readers.joining import joined, with_columns
from hpsearch.data.readers.part import Part, Request
from hpsearch.data.rows import named
from hpsearch.errors import InputError, KeyPath
from hpsearch.metrics import Array
from hpsearch.spec.data import DataSettings
from hpsearch.spec.sources import Rows

SAMPLE_ROWS, SAMPLE_CELLS, FEWEST_ROWS = 500_000, 10_000_000, 10_000

_NOTES_A_FILE = 8


def rows_to_hold(width: int) -> int:
    return min(SAMPLE_ROWS, max(SAMPLE_CELLS // max(width, 1), FEWEST_ROWS))


class Reservoir:
    """A uniform sample: every row draws a number, and the rows with the lowest are kept."""

    def __init__(self, seed: int) -> None:
        # Apart from the stream that the split draws from the same seed.
        self._random, self._bar = np.random.default_rng([seed, 1]), 1.0
        self.parts: list[Part] = []
        """One for each file, with all of its columns even if none of its rows was drawn."""
        self.positions: Array = np.empty(0, np.int64)
        self._draws: Array = np.empty(0)
        self._size = 0

    def offer(self, block: Part, start: int) -> None:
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


def keeping(parts: list[Part], kept: Array) -> list[Part]:
    masks = np.split(kept, np.cumsum([len(part) for part in parts])[:-1])
    return [part.keeping(mask) for part, mask in zip(parts, masks, strict=True)]


@dataclass
class _Source:
    rows: Rows
    key: KeyPath
    request: Request
    sample: Reservoir
    checksums: list[int] = field(default_factory=list)
    """One for each block."""


class Survey:
    """A row's position counts every row of the sources, in the order in which they were read."""

    def __init__(self, settings: DataSettings, *, on_ray: bool) -> None:
        self._on_ray, self._seed, self._count = on_ray, settings.seed, 0
        self._deciding = {
            key: name
            for key, name in {
                ("data", "label"): settings.label,
                ("data", "weight"): settings.weight,
                ("data", "split", "time"): settings.split.time,
                ("data", "split", "group"): settings.split.group,
            }.items()
            if name is not None
        }
        self._sources: list[_Source] = []

    def read(self, rows: Rows, request: Request, key: KeyPath) -> list[Part]:
        """Like `read_source`, but the parts have only the label, the weight, and what the split needs."""
        source, narrow = _Source(rows, key, request, Reservoir(self._seed)), []
        self._sources.append(source)
        for block in self._blocks(source):
            if not self._count and len(block):
                for setting, name in self._deciding.items():
                    named(block, name, setting)
            narrow.append(self._narrowed(block))
            source.checksums.append(_checksum(narrow[-1]))
            source.sample.offer(block, self._count)
            self._count += len(block)
        source.sample.settle()
        parts = [replace(part, notes=_first_notes(part)) for part in joined(narrow)]
        for part, sample in zip(parts, source.sample.parts, strict=True):
            if len(part):  # here, where the error can list all of the file's columns
                require(sample, self._deciding["data", "label"], "label")
                if weight := self._deciding.get(("data", "weight")):
                    require(sample, weight, "weight")
        return parts or [Part(".".join(map(str, key)), {}, range(0))]

    @property
    def training_sample(self) -> Reservoir:
        return self._sources[0].sample

    def again(self) -> Iterator[tuple[Part, Part]]:
        """Every block once more, each with the sample of its file."""
        for source in self._sources:
            samples = {part.name: part for part in source.sample.parts}
            for block, checksum in zip_longest(self._blocks(source), source.checksums):
                if block is None or block.name not in samples or _checksum(self._narrowed(block)) != checksum:
                    raise InputError(
                        f"{'.'.join(map(str, source.key))}: the rows changed between two passes over them. "
                        "A streamed source must give the same rows in the same order every time: "
                        "give a query an ORDER BY, and do not write to the files."
                    )
                yield with_columns(block, samples[block.name].columns), samples[block.name]

    def _blocks(self, source: _Source) -> Iterator[Part]:
        return read_blocks(source.rows, source.request, source.key, on_ray=self._on_ray)

    def _narrowed(self, block: Part) -> Part:
        return with_columns(block, filter(None, map(block.find, self._deciding.values())))


def _checksum(block: Part) -> int:
    checksum = len(block) % 2**32
    for cells in block.columns.values():
        checksum = zlib.crc32(cells.hash().to_numpy().data, checksum)
    return checksum


def _first_notes(part: Part) -> tuple[str, ...]:
    """Each block counts its own short rows and comments."""
    more = len(part.notes) - _NOTES_A_FILE
    return part.notes if more < 2 else (*part.notes[:_NOTES_A_FILE], f"{part.name}: and {more:,} more notes.")
