"""A data section's table: read, typed and split, and ready to encode."""

import hashlib
import zlib
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.base import ColumnKind
from hpsearch.tabular.columns.drift import coarse_share
from hpsearch.tabular.columns.scaling import STEADY, Fits, fit_measure, gather_scalings, is_sparse, some_of
from hpsearch.tabular.columns.values import Coded, Values, as_input, is_missing
from hpsearch.tabular.data.arrays import deal_rows, rows_a_chunk, write_array, write_features
from hpsearch.tabular.data.clocks import clocks_of, has_trend
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.data.examples import Examples
from hpsearch.tabular.data.features import FeatureSelection, select_features
from hpsearch.tabular.data.inference import Inference
from hpsearch.tabular.data.leaks import find_leaks
from hpsearch.tabular.data.line import find_line
from hpsearch.tabular.data.readers.part import name_key
from hpsearch.tabular.data.readers.sources import is_larger
from hpsearch.tabular.data.reservoir import rows_to_hold
from hpsearch.tabular.data.rows import ROLES, may_fit, read_rows
from hpsearch.tabular.data.splitting import TEST, TRAIN, VALIDATION
from hpsearch.tabular.data.streaming import Stream
from hpsearch.tabular.settings.data import DataSettings
from hpsearch.tabular.tasks.base import Task

STREAMED_PAST_BYTES = 2 * 10**9


@dataclass
class _Targets:
    """What is held of every row, however many there are."""

    labels: Array
    weights: Array | None
    roles: Array
    is_fitted: Array
    checksums: list[int] | None = None
    gaps: list[int] | None = None
    test: Examples | None = None
    """These three are known after a pass over the features."""


@dataclass(frozen=True)
class Table(FeatureSelection):
    """It holds every row that has a label, in the order of the files; or if it is streamed, a sample of them.

    `columns`, `labels`, `weights`, `roles` and `fit_rows` are of the rows that it holds. The rest covers all.
    """

    label: Task
    labels: Array
    weights: Array | None
    class_weights: Array | None
    roles: Array
    folds: Array
    """For the rows that are not test rows only."""
    fit_rows: Array
    """The indices of the rows that statistics and vocabularies come from."""
    leaks: list[str]
    """The notes that ask whether a column is known when predicting."""
    stream: Stream | None
    _every: _Targets

    @property
    def task(self) -> str:
        return self.label.task

    @property
    def row_counts(self) -> dict[str, int]:
        return {name: int(np.count_nonzero(self._every.roles == role)) for name, role in ROLES.items()}

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """What must stay the same for trials to be comparable."""
        self.read_every_cell()
        every, pool = self._every, _pool(self._every.roles)
        checksums = [_checksum(every.labels[pool]), *(every.checksums or ())]
        checksums += [] if every.weights is None else [_checksum(every.weights[pool])]
        kinds = [zlib.crc32(f"{name_key(each.column)}\0{each.kind}".encode()) for each in self.features]
        balance = self.class_weights
        weighted = "" if balance is None else f", class weights {_digest([_checksum(balance)])}"
        return {
            "data": f"{len(self.folds)} rows, {_digest(checksums)}",
            "label": f"{name_key(self.label.column)} ({self.task}{weighted})",
            "split": _digest([_checksum(self.folds)]),
            "columns": f"{len(kinds)} columns, {_digest(kinds)}",
        }

    @property
    def validation_labels(self) -> Array:
        return self._every.labels[_pool(self._every.roles)][self.folds >= 0]

    @property
    def test(self) -> Examples | None:
        self.read_every_cell()
        return self._every.test

    @cached_property
    def clocks(self) -> dict[str, list[int]]:
        """For each column that has any, the places among its measures of those that only tell the date."""
        later = np.setdiff1d(np.flatnonzero(self.roles == VALIDATION), self.fit_rows, assume_unique=True)
        measured = (each for each in self.features if each.measure_names)
        found = {
            each.column: clocks_of(each, self.columns[each.column], self.fit_rows, later) for each in measured
        }
        return {column: places for column, places in found.items() if places}

    @property
    def has_trend(self) -> bool:
        """Whether the label drifts with the finest of the `clocks`."""
        rows = np.flatnonzero(self.roles != TEST)
        clocks = (np.asarray(self.columns[column])[rows] for column in self.clocks)
        rows = rows[np.argsort(max(clocks, key=lambda times: len(np.unique(times))), kind="stable")]
        zeros = np.zeros((len(rows), len(self.label.unit_names)), np.float32)
        return has_trend(self.label.slopes(self.labels[rows], zeros)[0])

    def read_every_cell(self) -> None:
        """Raises for one that does not fit its column."""
        if self._every.checksums is None:
            for _ in self._pooled_blocks():
                pass

    def sample(self, count: int) -> Examples:
        """Training rows: up to half with a missing, rarest or extreme value, and the rest evenly spread."""
        rows = np.flatnonzero(self.roles == TRAIN)
        rows = rows[:: len(rows) // max(100_000, count) or 1]
        unusual = [row for values in self.columns.values() for row in _unusual(values[rows])]
        chosen = dict.fromkeys(list(dict.fromkeys(unusual))[: count // 2])
        others = np.setdiff1d(np.arange(len(rows)), list(chosen))
        even = np.linspace(0, len(others) - 1, min(count - len(chosen), len(others))).astype(int)
        return self._examples(rows[np.sort(np.array([*chosen, *others[even]], int))])

    def held_out_sample(self, count: int) -> Examples:
        """Evenly spread rows that the first fold is not trained on. A streamed table may hold none."""
        pool = np.flatnonzero(self.roles != TEST)
        rows = np.flatnonzero(self.roles == VALIDATION) if self.stream else pool[self.folds == 0]
        return self._examples(rows[:: len(rows) // count + 1])

    def _examples(self, rows: Array) -> Examples:
        inputs = {name: as_input(values[rows]) for name, values in self.columns.items()}
        return Examples(inputs, self.labels[rows], None if self.weights is None else self.weights[rows])

    def encode(self, folder: Path, scalings: Collection[str], earlier: Encoding | None = None) -> Dataset:
        """Fit the scalings, and write the training and validation rows into `folder`."""
        encoding, every, pool = self._fit_encoding(scalings, earlier), self._every, _pool(self._every.roles)
        chunk_rows = places = None
        if self.stream:  # then every chunk of the files must be a random sample of the rows
            chunk_rows = rows_a_chunk(encoding)
            places = deal_rows(self.folds, chunk_rows, self.stream.seed)
        folder.mkdir(parents=True, exist_ok=True)
        write_features(folder, encoding, self._pooled_blocks(), len(self.folds), places)
        write_array(folder, "labels", every.labels[pool], places)
        write_array(folder, "folds", self.folds, places)
        write_array(folder, "weights", None if every.weights is None else every.weights[pool], places)
        write_array(folder, "class_weights", self.class_weights)
        return Dataset(folder, self._with_missing_shares(encoding, earlier), earlier, chunk_rows)

    def _with_missing_shares(self, encoding: Encoding, earlier: Encoding | None) -> Encoding:
        """From every training row, since the sample of a streamed table can miss rare gaps."""
        before = {each.column: each.missing_share or 0.0 for each in (earlier.features if earlier else ())}
        rows, features = np.count_nonzero(self._every.is_fitted), []
        for each, gaps in zip(encoding.features, self._every.gaps or (), strict=True):
            share = max(coarse_share(float(gaps / rows)), before.get(each.column, 0.0))
            features.append(each.model_copy(update={"missing_share": share}))
        return encoding.model_copy(update={"features": tuple(features)})

    def _fit_encoding(self, scalings: Collection[str], earlier: Encoding | None) -> Encoding:
        def fit(feature: ColumnKind) -> list[Fits]:
            floats = feature.floats(self.columns[feature.column][sample])
            if len(sample) < len(self.fit_rows) and is_sparse(floats):
                floats = feature.floats(self.columns[feature.column][self.fit_rows])
            fitted = [fit_measure(measure, scalings) for measure in feature.measures_to_scale_by(floats)]
            for at in clocks.get(feature.column, ()):
                fitted[at][STEADY] = 0.0, 0.0
            return fitted

        sample, clocks = some_of(self.fit_rows), self.clocks if STEADY in scalings else {}
        counted = sample if self.weights is None else sample[self.weights[sample] > 0]
        with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
            fits = threads.map(fit, [feature for feature in self.features if feature.measure_names])
            encoding = Encoding(
                features=self.features,
                scalings=gather_scalings([each for fitted in fits for each in fitted], scalings),
                label=self.label,
                reading=self.reading,
                line=find_line(self.features, self.columns, self.label, self.labels, counted),
            )
        return encoding.after(earlier) if earlier else encoding

    def _pooled_blocks(self) -> Iterator[dict[str, Values]]:
        """The features of the training and validation rows. The first pass keeps what it finds."""
        every, tested, first = self._every, self._tested_rows, 0
        is_first, checksums, test = every.checksums is None, [0] * len(self.features), []
        gaps = np.zeros(len(self.features), np.int64)
        stream = self.stream and self.stream.columns(self.features, self.reading.options, self.notes)
        for columns in stream or [self.columns]:
            roles = every.roles[first:][: len(next(iter(columns.values())))]
            chosen = tested[slice(*tested.searchsorted([first, first + len(roles)]))] - first
            is_fitted = every.is_fitted[first:][: len(roles)]
            first, pool = first + len(roles), _pool(roles)
            pooled = {each.column: columns[each.column][pool] for each in self.features}
            if is_first:
                checksums = list(map(_checksum, pooled.values(), checksums))
                gaps += [
                    np.count_nonzero(each.is_missing(columns[each.column]) & is_fitted)
                    for each in self.features
                ]
                test.append({name: as_input(values[chosen]) for name, values in columns.items()})
            if (roles != TEST).any():
                yield pooled
        if is_first:
            every.checksums, every.gaps = checksums, gaps.tolist()
        if is_first and len(tested):
            inputs = {name: np.concatenate([each[name] for each in test]) for name in self.columns}
            weights = None if every.weights is None else every.weights[tested]
            every.test = Examples(inputs, every.labels[tested], weights)

    @cached_property
    def _tested_rows(self) -> Array:
        rows, most = np.flatnonzero(self._every.roles == TEST), rows_to_hold(len(self.features))
        if not self.stream or len(rows) <= most:
            return rows
        self.notes.append(
            f"The test scores come from {most:,} of the {len(rows):,} test rows, drawn at random."
        )
        return np.sort(np.random.default_rng([self.stream.seed, 3]).choice(rows, most, replace=False))


def load_table(settings: DataSettings, *, on_ray: bool = False, inference: Inference | None = None) -> Table:
    """`on_ray` lets the Ray cluster that this process is connected to read a streamed table's URLs."""
    inference = inference or Inference()
    # The features are fitted on `rows`, which may be a sample of `every`, and the label on `every`.
    if is_larger(settings.sources, STREAMED_PAST_BYTES) if settings.stream == "auto" else settings.stream:
        stream = Stream(settings, on_ray=on_ray)
        rows, every = stream.survey(inference.objective)
    else:
        stream, rows = None, (every := read_rows(settings, inference.objective))
    fit_rows, is_fitted = np.flatnonzero(may_fit(rows.roles, settings)), may_fit(every.roles, settings)
    selection, balance = select_features(settings, rows, fit_rows, inference), None
    if settings.class_weight is not None:
        weights = None if every.weights is None else every.weights[is_fitted]
        balance = every.label.class_weights(settings.class_weight, every.labels[is_fitted], weights)
    by_label = rows.labels.reshape(len(rows.labels), -1).T
    leaks = list(
        dict.fromkeys(note for each in by_label for note in find_leaks(selection.columns, each, fit_rows))
    )
    notes = list(dict.fromkeys([*rows.notes, *selection.notes, *leaks]))
    return Table(
        **vars(replace(selection, notes=notes)),
        label=every.label,
        labels=rows.labels,
        weights=rows.weights,
        class_weights=balance,
        roles=rows.roles,
        folds=rows.folds,
        fit_rows=fit_rows,
        leaks=leaks,
        stream=stream,
        _every=_Targets(every.labels, every.weights, every.roles, is_fitted),
    )


def _pool(roles: Array) -> Array | slice:
    """The training and validation rows. As a slice they need no copy."""
    in_pool = roles != TEST
    count = int(np.count_nonzero(in_pool))
    return slice(count) if in_pool[:count].all() else np.flatnonzero(in_pool)


def _unusual(values: Values) -> list[int]:
    missing = is_missing(values)
    rows = [int(missing.argmax())] if missing.any() else []
    if isinstance(values, Coded):
        return [*rows, int(values.counts()[values.codes].argmin())]
    return [*rows, int(np.where(missing, 0, np.abs(values)).argmax())]


def _checksum(values: Values, before: int = 0) -> int:
    """The same whatever the order of the codes or the bits of a NaN. `before` is that of the rows above."""
    if isinstance(values, Coded):
        values = np.array([zlib.crc32(text.encode()) for text in values.texts], np.uint32).take(values.codes)
    elif values.dtype.kind == "f":
        values = np.fmin(values + 0, np.inf)
    return zlib.crc32(np.ascontiguousarray(values).data, before)


def _digest(checksums: Iterable[int]) -> str:
    return hashlib.sha256(b"".join(each.to_bytes(4) for each in checksums)).hexdigest()[:12]
