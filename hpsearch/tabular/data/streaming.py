"""The passes over a table that is larger than memory.

The first keeps the columns that decide a row's role in full, and a sample of whole rows to fit the features
on. Each later one reads the features of every row, a block at a time.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from hpsearch.base.errors import InputError, KeyPath, SettingError
from hpsearch.tabular.columns.base import ColumnKind
from hpsearch.tabular.columns.values import Values
from hpsearch.tabular.data.column import Column, require
from hpsearch.tabular.data.new_rows import like_training
from hpsearch.tabular.data.readers.files import shown
from hpsearch.tabular.data.readers.joining import joined, keeping, with_columns
from hpsearch.tabular.data.readers.part import ReadRequest, TablePart
from hpsearch.tabular.data.readers.sources import read_blocks
from hpsearch.tabular.data.reservoir import Reservoir
from hpsearch.tabular.data.rows import LabelledRows, may_fit, named, read_rows
from hpsearch.tabular.data.splitting import TRAIN
from hpsearch.tabular.settings.data import DataSettings, ReadOptions
from hpsearch.tabular.settings.sources import Pipe, Rows

_MOST_ROWS = np.iinfo(np.int32).max
_NOTES_A_FILE = 8


@dataclass
class _Surveyed:
    rows: Rows
    key: KeyPath
    request: ReadRequest
    sample: Reservoir
    checksums: list[int] = field(default_factory=list)
    """One for each block."""


class Stream:
    """A row's position counts every row of the sources, in the order in which they were read."""

    def __init__(self, settings: DataSettings, *, on_ray: bool) -> None:
        self.seed, self._settings, self._on_ray, self._count = settings.seed, settings, on_ray, 0
        deciding: list[tuple[KeyPath, str | None]] = [
            *((("data", "label"), name) for name in settings.labels),
            (("data", "weight"), settings.weight),
            (("data", "split", "time"), settings.split.time),
            (("data", "split", "group"), settings.split.group),
        ]
        self._deciding = {name: key for key, name in deciding if name is not None}
        self._sources: list[_Surveyed] = []

    def survey(self, objective: str | None) -> tuple[LabelledRows, LabelledRows]:
        """The first pass: the sample, and every row without its features."""
        every, key = read_rows(self._settings, objective, self._read), ("data", "train")
        if len(every.folds) > _MOST_ROWS:
            raise SettingError(key, f"has {len(every.folds):,} rows; the limit is {_MOST_ROWS:,}.")
        is_fitted = may_fit(every.roles, self._settings)
        self._kept, drawn = every.kept, self._sources[0].sample
        is_used = every.kept[drawn.positions]
        # A sampled row's index among the rows that have a label.
        rows = (drawn.positions - np.flatnonzero(~every.kept).searchsorted(drawn.positions))[is_used]
        if not (every.roles[rows] == TRAIN).any():
            raise SettingError(key, "too few of its rows are training rows to draw a sample.")
        thinning = (int(drawn.positions[-1]) + 1) / len(rows)
        parts = [replace(part, thinning=thinning) for part in keeping(drawn.parts, is_used) if len(part)]
        note = (
            "The table is streamed from disk. Kinds, vocabularies and scalings are fitted on "
            f"{np.count_nonzero(is_fitted[rows]):,} of its {np.count_nonzero(is_fitted):,} training rows."
        )
        sample = replace(
            every,
            parts=parts,
            parts_before_test=len(parts),
            labels=every.labels[rows],
            weights=None if every.weights is None else every.weights[rows],
            roles=every.roles[rows],
            notes=[note, *every.notes],
        )
        return sample, every

    def columns(
        self, features: Sequence[ColumnKind], usual: ReadOptions, notes: list[str]
    ) -> Iterator[dict[str, Values]]:
        """A later pass: the features of the rows that have a label. What it finds is added to `notes`."""
        request, name, position = replace(self._sources[0].request, usual=usual), None, 0
        for block, sample in self._again():
            block, position = block.keeping(self._kept[position:][: len(block)]), position + len(block)
            if not len(block):
                continue
            if block.name != name:
                name, requests = block.name, [_settled(request, each, sample, notes) for each in features]
            columns = {}
            for feature, own in zip(features, requests, strict=True):
                column = Column(feature.column, [block], own)
                columns[feature.column] = feature.read(column)
                notes.extend(note for note in column.notes[:1] if len(notes) < 100 and note not in notes)
            yield columns

    def _read(self, rows: Rows, request: ReadRequest, key: KeyPath) -> list[TablePart]:
        """Like `read_source`, but the parts have only the label, the weight, and what the split needs."""
        if pipes := [path for path in rows if isinstance(path, Pipe)] if isinstance(rows, tuple) else []:
            raise InputError(f"{shown(Path(pipes[0]))}: a pipe cannot be streamed, because it is read twice.")
        source, narrow = _Surveyed(rows, key, request, Reservoir(self.seed)), []
        self._sources.append(source)
        for block in self._blocks(source):
            if not self._count and len(block):
                for name, setting in self._deciding.items():
                    named(block, name, setting)
            narrow.append(self._narrowed(block))
            source.checksums.append(_checksum(narrow[-1]))
            source.sample.offer(block, self._count)
            self._count += len(block)
        source.sample.settle()
        parts = [replace(part, notes=_first_notes(part)) for part in joined(narrow)]
        for part, sample in zip(parts, source.sample.parts, strict=True):
            if len(part):  # here, where the error can list all of the file's columns
                for name in self._settings.labels:
                    require(sample, name, "label")
                if weight := self._settings.weight:
                    require(sample, weight, "weight")
        return parts or [TablePart(".".join(map(str, key)), {}, range(0))]

    def _again(self) -> Iterator[tuple[TablePart, TablePart]]:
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

    def _blocks(self, source: _Surveyed) -> Iterator[TablePart]:
        return read_blocks(source.rows, source.request, source.key, on_ray=self._on_ray)

    def _narrowed(self, block: TablePart) -> TablePart:
        return with_columns(block, filter(None, map(block.find, self._deciding)))


def _settled(request: ReadRequest, feature: ColumnKind, sample: TablePart, notes: list[str]) -> ReadRequest:
    """What a file's sample shows of its dates and decimal marks holds for every block of that file."""
    request = like_training(request, feature)
    if feature.is_text or not len(sample):
        return request
    column = Column(feature.column, [sample], request)
    feature.read(column)
    notes.extend(note for note in column.notes if note not in notes)
    found = {"decimal": column.decimal, "date_order": column.date_order}
    options = request.options.model_copy(update={key: value for key, value in found.items() if value})
    return replace(request, options=options)


def _checksum(block: TablePart) -> int:
    checksum = len(block) % 2**32
    for cells in block.columns.values():
        checksum = zlib.crc32(cells.hash().to_numpy().data, checksum)
    return checksum


def _first_notes(part: TablePart) -> tuple[str, ...]:
    """Each block counts its own short rows and comments."""
    more = len(part.notes) - _NOTES_A_FILE
    return part.notes if more < 2 else (*part.notes[:_NOTES_A_FILE], f"{part.name}: and {more:,} more notes.")
