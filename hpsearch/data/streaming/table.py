"""A table that is fitted on a sample of its training rows, and then encoded block by block."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from hpsearch.data.coded import Values, as_input
from hpsearch.data.column import Column
from hpsearch.data.dataset import Dataset
from hpsearch.data.encoding import Encoding, Feature
from hpsearch.data.examples import Examples
from hpsearch.data.new_rows import read_feature
from hpsearch.data.readers.part import Part, Request
from hpsearch.data.rows import ROLES, LabelledRows, read_rows
from hpsearch.data.splitting import TEST, TRAIN
from hpsearch.data.streaming import chunks
from hpsearch.data.streaming.survey import Survey, keeping, rows_to_hold
from hpsearch.data.table import Table, checksum, fit_table, save_per_row
from hpsearch.data.transform import category_blocks, number_blocks
from hpsearch.errors import SettingError
from hpsearch.metrics import Array
from hpsearch.spec.data import DataSettings

_MOST_ROWS = np.iinfo(np.int32).max

Consumer = Callable[[slice, dict[str, Values]], None]
"""Takes some training and validation rows: which of them they are, and their features."""


@dataclass
class _Findings:
    """What only a pass over the features can tell."""

    checksums: list[int] | None = None
    test: Examples | None = None


@dataclass(frozen=True)
class StreamedTable(Table):
    """The fields of `Table` describe the sample. Counts, fingerprint and encoded rows cover every row."""

    every: LabelledRows
    survey: Survey
    seed: int
    findings: _Findings

    @property
    def row_counts(self) -> dict[str, int]:
        return {name: int(np.count_nonzero(self.every.roles == role)) for name, role in ROLES.items()}

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        self.read_every_cell()
        assert self.findings.checksums is not None
        in_pool, weights = self.every.roles != TEST, self.every.weights
        checksums = [checksum(self.every.labels[in_pool]), *self.findings.checksums]
        checksums += [] if weights is None else [checksum(weights[in_pool])]
        return self._fingerprint(checksums, self.every.folds)

    @cached_property
    def test(self) -> Examples | None:
        self.read_every_cell()
        return self.findings.test

    def read_every_cell(self) -> None:
        if self.findings.checksums is None:
            self._scan(lambda rows, columns: None)

    def encode(self, folder: Path, scalings: Collection[str], earlier: Encoding | None = None) -> Dataset:
        def write(rows: slice, columns: dict[str, Values]) -> None:
            for name, matrix in numbers.items():
                matrix.write(places[rows], np.concatenate(list(number_blocks(columns, encoding, name))))
            categories.write(places[rows], np.concatenate(list(category_blocks(columns, encoding))))

        encoding, every = self._fit_encoding(scalings, earlier), self.every
        chunk_rows, in_pool = chunks.rows_a_chunk(encoding), every.roles != TEST
        places = chunks.deal_rows(every.folds, chunk_rows, self.seed)
        folder.mkdir(parents=True, exist_ok=True)
        with chunks.matrices(folder, encoding, len(places)) as (numbers, categories):
            self._scan(write)
        save_per_row(
            folder,
            labels=chunks.in_place(every.labels[in_pool], places),
            folds=chunks.in_place(every.folds, places),
            weights=None if every.weights is None else chunks.in_place(every.weights[in_pool], places),
            class_weights=self.class_weights,
        )
        return Dataset(folder, encoding, earlier, chunk_rows)

    def _scan(self, consume: Consumer) -> None:
        every, tested = self.every, self._tested_rows()
        checksums = [0] * len(self.features)
        test: list[dict[str, Array]] = []
        requests: dict[str, list[Request]] = {}
        position = row = pooled = 0
        for block, sample in self.survey.again():
            block, position = block.keeping(every.kept[position:][: len(block)]), position + len(block)
            if not len(block):
                continue
            if block.name not in requests:
                requests = {block.name: [self._request(feature, sample) for feature in self.features]}
            columns = {
                feature.column: self._read(feature, block, request)
                for feature, request in zip(self.features, requests[block.name], strict=True)
            }
            if len(chosen := tested[slice(*tested.searchsorted([row, row + len(block)]))] - row):
                test.append({name: as_input(columns[name][chosen]) for name in self.columns})
            in_pool = every.roles[row : row + len(block)] != TEST
            row += len(block)
            if count := int(np.count_nonzero(in_pool)):
                if count < len(block):
                    columns = {name: values[np.flatnonzero(in_pool)] for name, values in columns.items()}
                checksums = list(map(checksum, columns.values(), checksums))
                consume(slice(pooled, pooled + count), columns)
                pooled += count
        self.findings.checksums = checksums
        if test:
            inputs = {name: np.concatenate([each[name] for each in test]) for name in self.columns}
            weights = None if every.weights is None else every.weights[tested]
            self.findings.test = Examples(inputs, every.labels[tested], weights)

    def _tested_rows(self) -> Array:
        rows, most = np.flatnonzero(self.every.roles == TEST), rows_to_hold(len(self.features))
        if len(rows) <= most:
            return rows
        self._note(f"The test scores come from {most:,} of the {len(rows):,} test rows, drawn at random.")
        return np.sort(np.random.default_rng([self.seed, 3]).choice(rows, most, replace=False))

    def _request(self, feature: Feature, sample: Part) -> Request:
        """What a file's sample shows of its dates and decimal marks holds for every block of that file."""
        usual = self.reading.options
        usual = usual.model_copy(update={"date_order": feature.date_order or usual.date_order})
        request = replace(self.every.request, usual=usual)
        if feature.is_text or not len(sample):
            return request
        column = Column(feature.column, [sample], request)
        read_feature(column, feature)
        self._note(*column.notes)
        found = {"decimal": column.decimal, "date_order": column.date_order}
        options = request.options.model_copy(update={key: value for key, value in found.items() if value})
        return replace(request, options=options)

    def _read(self, feature: Feature, block: Part, request: Request) -> Values:
        column = Column(feature.column, [block], request)
        values = read_feature(column, feature)
        self._note(*column.notes[:1] if len(self.notes) < 100 else ())
        return values

    def _note(self, *notes: str) -> None:
        self.notes.extend(note for note in notes if note not in self.notes)


def stream_table(settings: DataSettings, *, on_ray: bool = False) -> StreamedTable:
    survey = Survey(settings, on_ray=on_ray)
    every = read_rows(settings, survey.read)
    if len(every.folds) > _MOST_ROWS:
        raise SettingError(("data", "train"), f"has {len(every.folds):,} rows; the limit is {_MOST_ROWS:,}.")
    may_fit = every.roles != TEST if settings.folds else every.roles == TRAIN
    drawn = survey.training_sample
    is_used = every.kept[drawn.positions]
    # A sampled row's index among the rows that have a label.
    rows = (drawn.positions - np.flatnonzero(~every.kept).searchsorted(drawn.positions))[is_used]
    if not (every.roles[rows] == TRAIN).any():
        raise SettingError(("data", "train"), "too few of its rows are training rows to draw a sample.")
    thinning = (int(drawn.positions[-1]) + 1) / len(rows)
    parts = [replace(part, thinning=thinning) for part in keeping(drawn.parts, is_used) if len(part)]
    note = (
        "The table is streamed from disk. Kinds, vocabularies and scalings are fitted on "
        f"{np.count_nonzero(may_fit[rows]):,} of its {np.count_nonzero(may_fit):,} training rows."
    )
    sample = replace(
        every,
        parts=parts,
        parts_before_test=len(parts),
        labels=every.labels[rows],
        weights=None if every.weights is None else every.weights[rows],
        roles=every.roles[rows],
        folds=every.folds[:0],
        notes=[note, *every.notes],
    )
    table = fit_table(settings, sample, every)
    return StreamedTable(
        **{field.name: getattr(table, field.name) for field in fields(table)},
        # The cells of the label have been parsed, and need not be held.
        every=replace(every, parts=[], label_column=Column(settings.label, [], every.request)),
        survey=survey,
        seed=settings.seed,
        findings=_Findings(),
    )
