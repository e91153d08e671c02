"""Reads rows for a trained model, the way its training rows were read."""

from dataclasses import replace
from typing import Any

import numpy as np

from hpsearch.columns.base import ColumnKind
from hpsearch.columns.values import as_input
from hpsearch.data.column import Column
from hpsearch.data.encoding import Encoding
from hpsearch.data.examples import Examples
from hpsearch.data.readers.part import ReadRequest, TablePart
from hpsearch.data.readers.sources import read_source
from hpsearch.data.rows import keep_rows
from hpsearch.errors import InputError, counted, quoted
from hpsearch.spec.data import ReadOptions
from hpsearch.spec.sources import as_rows


def read_examples(
    source: Any, encoding: Encoding, *, labelled: bool, options: ReadOptions | None = None
) -> Examples:
    """Every row in order; or if `labelled`, those with a label, and their weights if there are any.

    `source` is anything that `data.train` takes. `options` override what is worked out from the files.
    """
    try:
        rows = as_rows(source)
    except ValueError as error:
        raise InputError(str(error)) from None
    request = request_for(encoding, labelled=labelled, options=options)
    return as_examples(read_source(rows, request), encoding, request)


def request_for(encoding: Encoding, *, labelled: bool, options: ReadOptions | None = None) -> ReadRequest:
    labels = encoding.label.parts
    texts = [feature.column for feature in encoding.features if feature.is_text]
    return ReadRequest(
        options or ReadOptions(),
        encoding.reading.options,
        names=[feature.column for feature in encoding.features] + [each.column for each in labels] * labelled,
        texts=texts + [each.column for each in labels if each.is_text],
        is_to_predict=not labelled,
        categories={text for feature in encoding.features for text in feature.vocabulary},
    )


def as_examples(parts: list[TablePart], encoding: Encoding, request: ReadRequest) -> Examples:
    """The parts are all of a source, or some of its blocks."""
    label, reading, labelled = encoding.label, encoding.reading, not request.is_to_predict
    parts = [_named_by_position(part, encoding) for part in parts]
    notes = [note for part in parts for note in part.notes]
    if labelled and not any(map(len, parts)):
        raise InputError(f"{parts[0].name}: has no rows.")
    parts = [part for part in parts if len(part)] or parts

    labels = weights = positions = None
    if labelled:
        labels, is_labelled = label.read(
            *[Column(each.column, parts, request, "label") for each in label.parts]
        )
        if not is_labelled.any():
            raise InputError(f"{parts[0].name}: the label {quoted(label.column)} is empty in every row.")
        positions = np.flatnonzero(is_labelled)
        parts, labels = keep_rows(parts, labels, is_labelled, "no label", notes)
        notes += label.check_new(labels)
        if reading.weight is not None and any(part.find(reading.weight) for part in parts):
            weights = Column(reading.weight, parts, request, "weight").weights()
            if not weights.any():
                raise InputError(f"{parts[0].name}: every weight in {quoted(reading.weight)} is 0.")
        elif reading.weight is not None:
            notes.append(f"There is no column {quoted(reading.weight)}, so every row has the same weight.")

    inputs = {}
    for feature in encoding.features:
        column = Column(feature.column, parts, like_training(request, feature))
        inputs[feature.column] = as_input(values := feature.read(column))
        notes += column.notes + feature.check_new(values)
    return Examples(inputs, labels, weights, tuple(dict.fromkeys(notes)), positions)


def like_training(request: ReadRequest, feature: ColumnKind) -> ReadRequest:
    order = feature.date_order or request.usual.date_order
    return replace(request, usual=request.usual.model_copy(update={"date_order": order}))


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
