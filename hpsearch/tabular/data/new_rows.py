"""Reads rows for a trained model, the way its training rows were read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from hpsearch.base.errors import InputError, counted, quoted
from hpsearch.tabular.columns.base import ColumnKind
from hpsearch.tabular.columns.values import as_input
from hpsearch.tabular.data.column import Column, require
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.data.examples import Examples
from hpsearch.tabular.data.readers.joining import with_columns
from hpsearch.tabular.data.readers.part import ReadRequest, TablePart
from hpsearch.tabular.data.readers.sources import read_blocks
from hpsearch.tabular.data.reservoir import Reservoir
from hpsearch.tabular.data.rows import keep_rows
from hpsearch.tabular.settings.data import ReadOptions
from hpsearch.tabular.settings.sources import Rows, as_rows

BATCH_CELLS = 1_000_000
"""Blocks and small files are put together until they have that many cells."""


def stream_examples(
    source: Any, encoding: Encoding, request: ReadRequest
) -> Iterator[tuple[Examples, list[TablePart]]]:
    """In one batch or more of a bounded size, each with the parts that it came from.

    `source` is anything that `data.train` takes. To predict, every row comes; else those with a label.
    """
    try:
        rows = as_rows(source)
    except ValueError as error:
        raise InputError(str(error)) from None
    sample = cache(lambda: _sample(rows, encoding, replace(request, kept=())))
    wanted, before = [*request.names, *request.kept], 0
    blocks = (_named_by_position(block, encoding) for block in read_blocks(rows, request))
    for parts in _batches(_filled(block, wanted, sample) for block in blocks):
        examples = as_examples(parts, encoding, request, sample)
        if examples.positions is not None:
            examples = replace(examples, positions=examples.positions + before)
        before += sum(map(len, parts))
        yield examples, parts


def kept_columns(parts: list[TablePart], names: Sequence[str]) -> dict[str, pl.Series]:
    """As the source had them. Where files disagree on a column's type, it takes one that holds them all."""
    parts, columns = [part for part in parts if len(part)] or parts, {}
    for name in names:
        pieces = [_as_written(part, name).to_frame("cells") for part in parts]
        try:
            columns[name] = pl.concat(pieces, how="vertical_relaxed").to_series()
        except pl.exceptions.PolarsError:
            raise InputError(f"{quoted(name)} cannot be kept: its type differs between the files.") from None
    return columns


def request_for(
    encoding: Encoding, *, labelled: bool, options: ReadOptions | None = None, keep: Sequence[str] = ()
) -> ReadRequest:
    labels = encoding.label.parts
    texts = [feature.column for feature in encoding.features if feature.is_text]
    # With no header, a kept column's place is not known until the file is read.
    texts += [*keep, *encoding.reading.columns] if keep else []
    return ReadRequest(
        options or ReadOptions(),
        encoding.reading.options,
        names=[feature.column for feature in encoding.features] + [each.column for each in labels] * labelled,
        texts=texts + [each.column for each in labels if each.is_text],
        is_to_predict=not labelled,
        categories={text for feature in encoding.features for text in feature.categories},
        kept=keep,
    )


def as_examples(
    parts: list[TablePart],
    encoding: Encoding,
    request: ReadRequest,
    sample: Callable[[], Sequence[TablePart]] = tuple,
) -> Examples:
    """The parts are all of a source, or some of its blocks, and then `sample` stands for the others."""
    label, reading, labelled = encoding.label, encoding.reading, not request.is_to_predict
    parts = [_named_by_position(part, encoding) for part in parts]
    notes = [note for part in parts for note in part.notes]
    if labelled and not any(map(len, parts)):
        raise InputError(f"{parts[0].name}: has no rows.")
    parts = [part for part in parts if len(part)] or parts

    labels = weights = positions = None
    if labelled:
        columns = [Column(each.column, parts, request, "label", sample=sample) for each in label.parts]
        labels, is_labelled = label.read(*columns)
        positions = np.flatnonzero(is_labelled)
        parts, labels = keep_rows(parts, labels, is_labelled, "no label", notes)
        notes += label.check_new(labels)
        if reading.weight is not None and any(part.find(reading.weight) for part in parts):
            weights = Column(reading.weight, parts, request, "weight", sample=sample).weights()
        elif reading.weight is not None:
            notes.append(f"There is no column {quoted(reading.weight)}, so every row has the same weight.")

    inputs, drifts = {}, []
    for feature in encoding.features:
        column = Column(
            feature.column, parts, like_training(request, feature), sample=sample, is_model_input=True
        )
        inputs[feature.column] = as_input(values := feature.read(column))
        notes += column.notes
        drifts += feature.check_new(values)
    return Examples(inputs, labels, weights, tuple(dict.fromkeys(notes)), positions, tuple(drifts))


def like_training(request: ReadRequest, feature: ColumnKind) -> ReadRequest:
    order = feature.date_order or request.usual.date_order
    return replace(request, usual=request.usual.model_copy(update={"date_order": order}))


def _batches(blocks: Iterator[TablePart]) -> Iterator[list[TablePart]]:
    """Only a source with no rows gives a batch with none."""
    batch, cells, is_first = [], 0, True
    for block in blocks:
        batch.append(block)
        if (cells := cells + len(block) * len(block.columns)) >= BATCH_CELLS:
            yield batch
            batch, cells, is_first = [], 0, False
    if is_first or any(map(len, batch)):
        yield batch


def _sample(rows: Rows, encoding: Encoding, request: ReadRequest) -> list[TablePart]:
    reservoir = Reservoir(seed=0)
    for block in read_blocks(rows, request):
        reservoir.offer(_named_by_position(block, encoding), 0)
    reservoir.settle()
    return reservoir.parts


def _filled(block: TablePart, wanted: list[str], sample: Callable[[], list[TablePart]]) -> TablePart:
    """A key that a block of JSON lacks is missing there, if the rest of its file has it."""
    if not block.is_sparse or all(map(block.find, wanted)):
        return block
    return with_columns(block, next(part for part in sample() if part.name == block.name).columns)


def _as_written(part: TablePart, name: str) -> pl.Series:
    own = require(part, name, "column to keep")
    cells = part.originals.get(own, part.columns[own])
    if cells.dtype == pl.Binary:  # which is also what stands in for the lists of JSON and pandas
        raise InputError(f"{part.name}: {quoted(own)} holds lists or binary data, so it cannot be kept.")
    return pl.Series([None] * len(cells)) if part.is_sparse and not cells.count() else cells


def _named_by_position(part: TablePart, encoding: Encoding) -> TablePart:
    """A file with no header has the columns of the training files, with or without the label."""
    every = encoding.reading.columns
    if part.has_header or not every:
        return part
    labels = [each.column for each in encoding.label.parts]
    for names in (every, tuple(name for name in every if name not in labels)):
        if part.filled_width() <= len(names) <= len(part.columns):
            return replace(
                part, columns=dict(zip(names, part.columns.values(), strict=False)), has_header=True
            )
    raise InputError(
        f"{part.name}: has no header and {counted(len(part.columns), 'column')}. "
        f"The training files had {len(every)}, or {len(every) - len(labels)} without the label."
    )
