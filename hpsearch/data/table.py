"""A data section's table: read, typed and split, and ready to encode."""

import hashlib
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl

from hpsearch.data.coded import Coded, Values, as_input, is_missing
from hpsearch.data.dataset import Dataset
from hpsearch.data.encoding import Encoding, Feature, Label, Reading
from hpsearch.data.examples import Examples
from hpsearch.data.inheriting import inherit
from hpsearch.data.labels import class_weights
from hpsearch.data.leaks import find_leaks
from hpsearch.data.readers.blocks import is_larger
from hpsearch.data.readers.part import name_key, quoted
from hpsearch.data.rows import ROLES, LabelledRows, read_rows
from hpsearch.data.scaling import Fits, fit_label, fit_measure, gather_scalings, is_sparse, some_of
from hpsearch.data.selection import Unused, select_features
from hpsearch.data.splitting import TEST, TRAIN
from hpsearch.data.transform import as_floats, category_blocks, measures, number_blocks
from hpsearch.metrics import Array, Task
from hpsearch.spec.data import DataSettings

STREAMED_PAST_BYTES = 2 * 10**9
_STRETCH_ROWS = 100_000


@dataclass(frozen=True)
class Table:
    """Each array has one entry for every row that has a label, in the order of the files."""

    label: Label
    features: tuple[Feature, ...]
    columns: dict[str, Values]
    """The features' values, in the order of the first file's columns."""
    labels: Array
    weights: Array | None
    class_weights: Array | None
    roles: Array
    folds: Array
    """For the rows that are not test rows only."""
    fit_rows: Array
    """The indices of the rows that statistics and vocabularies come from."""
    reading: Reading
    left_out: dict[str, Unused]
    notes: list[str]

    @property
    def task(self) -> Task:
        return self.label.task

    @property
    def row_counts(self) -> dict[str, int]:
        return {name: int(np.count_nonzero(self.roles == role)) for name, role in ROLES.items()}

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """What must stay the same for trials to be comparable."""
        contents = [self.labels, *(self.columns[feature.column] for feature in self.features)]
        contents += [] if self.weights is None else [self.weights]
        pool = self._pool
        return self._fingerprint([checksum(values[pool]) for values in contents], self.folds)

    @cached_property
    def test(self) -> Examples | None:
        rows = np.flatnonzero(self.roles == TEST)
        return self._examples(rows) if len(rows) else None

    def read_every_cell(self) -> None:
        """Raises for one that does not fit its column. A table in memory has read them all."""

    def sample(self, count: int) -> Examples:
        """Training rows: up to half with a missing, rarest or extreme value, and the rest evenly spread."""
        rows = np.flatnonzero(self.roles == TRAIN)
        rows = rows[:: len(rows) // max(100_000, count) or 1]
        unusual = [row for values in self.columns.values() for row in _unusual(values[rows])]
        chosen = dict.fromkeys(list(dict.fromkeys(unusual))[: count // 2])
        others = np.setdiff1d(np.arange(len(rows)), list(chosen))
        even = np.linspace(0, len(others) - 1, min(count - len(chosen), len(others))).astype(int)
        return self._examples(rows[np.sort(np.array([*chosen, *others[even]], int))])

    def encode(self, folder: Path, scalings: Collection[str], earlier: Encoding | None = None) -> Dataset:
        """Fit the scalings, and write the training and validation rows into `folder`."""
        encoding, pool = self._fit_encoding(scalings, earlier), self._pool
        columns = {name: values[pool] for name, values in self.columns.items()}
        folder.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
            for name in scalings:
                encode = partial(number_blocks, encoding=encoding, scaling=name)
                _write(folder / f"numbers-{name}.npy", encode, columns, threads)
            _write(folder / "categories.npy", partial(category_blocks, encoding=encoding), columns, threads)
        save_per_row(
            folder,
            labels=self.labels[pool],
            folds=self.folds,
            weights=None if self.weights is None else self.weights[pool],
            class_weights=self.class_weights,
        )
        return Dataset(folder, encoding, earlier)

    def _fit_encoding(self, scalings: Collection[str], earlier: Encoding | None) -> Encoding:
        def fit(feature: Feature) -> list[Fits]:
            floats = as_floats(feature, self.columns[feature.column][sample])
            if len(sample) < len(self.fit_rows) and is_sparse(floats):
                floats = as_floats(feature, self.columns[feature.column][self.fit_rows])
            # Scales fitted to sines would magnify their last bits, on which runtimes disagree.
            waves = [np.linspace(-1, 1, 5)] * (feature.measure_count - 1)
            return [fit_measure(measure, scalings) for measure in [next(measures(feature, floats)), *waves]]

        sample = some_of(self.fit_rows)
        with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
            fits = threads.map(fit, [feature for feature in self.features if feature.measure_count])
            encoding = Encoding(
                features=self.features,
                scalings=gather_scalings([each for fitted in fits for each in fitted], scalings),
                label=self.label,
                reading=self.reading,
            )
        return inherit(encoding, earlier) if earlier else encoding

    def _fingerprint(self, checksums: list[int], folds: Array) -> dict[str, str]:
        """`checksums` are of the labels, each feature and any weights, without the test rows."""
        kinds = [zlib.crc32(f"{name_key(each.column)}\0{each.kind}".encode()) for each in self.features]
        balance = self.class_weights
        weighted = "" if balance is None else f", class weights {_digest([checksum(balance)])}"
        return {
            "data": f"{len(folds)} rows, {_digest(checksums)}",
            "label": f"{name_key(self.label.column)} ({self.task}{weighted})",
            "split": _digest([checksum(folds)]),
            "columns": f"{len(kinds)} columns, {_digest(kinds)}",
        }

    @property
    def _pool(self) -> Array | slice:
        """The training and validation rows. As a slice they need no copy."""
        in_pool = self.roles != TEST
        return slice(len(self.folds)) if in_pool[: len(self.folds)].all() else np.flatnonzero(in_pool)

    def _examples(self, rows: Array) -> Examples:
        inputs = {name: as_input(values[rows]) for name, values in self.columns.items()}
        return Examples(inputs, self.labels[rows], None if self.weights is None else self.weights[rows])


def load_table(settings: DataSettings, *, on_ray: bool = False) -> Table:
    """`on_ray` lets the Ray cluster that this process is connected to read a streamed table's URLs."""
    if is_larger(settings.sources, STREAMED_PAST_BYTES) if settings.stream == "auto" else settings.stream:
        from hpsearch.data.streaming.table import stream_table  # which builds on this module

        return stream_table(settings, on_ray=on_ray)
    rows = read_rows(settings)
    return fit_table(settings, rows, rows)


def fit_table(settings: DataSettings, rows: LabelledRows, every: LabelledRows) -> Table:
    """The features are fitted on `rows`, which may be a sample of `every`, and the label on `every`."""

    def may_fit(roles: Array) -> Array:
        return np.asarray(roles != TEST if settings.folds else roles == TRAIN)

    fit_rows, is_fitted = np.flatnonzero(may_fit(rows.roles)), may_fit(every.roles)
    selection = select_features(settings, rows, fit_rows)
    label, labels = every.label, every.labels[is_fitted]
    if label.task == "regression":
        center, spread = fit_label(labels)
        label = label.model_copy(update={"center": center, "spread": spread})
    balance = None
    if settings.class_weight is not None:
        weights = None if every.weights is None else every.weights[is_fitted]
        balance = class_weights(settings.class_weight, label, labels, weights)
    leaks = [
        f"{quoted(name)} all but gives the label away: alone it explains {share:.0%}. "
        "If it is not known when you predict, list it under data.drop."
        for name, share in find_leaks(selection.columns, rows.labels, fit_rows).items()
    ]
    return Table(
        label=label,
        features=selection.features,
        columns=selection.columns,
        labels=rows.labels,
        weights=rows.weights,
        class_weights=balance,
        roles=rows.roles,
        folds=rows.folds,
        fit_rows=fit_rows,
        reading=selection.reading,
        left_out=selection.left_out,
        notes=list(dict.fromkeys([*rows.notes, *selection.notes, *leaks])),
    )


def save_per_row(folder: Path, **arrays: Array | None) -> None:
    for name, array in arrays.items():
        (folder / f"{name}.npy").unlink(missing_ok=True)
        if array is not None:
            np.save(folder / name, array)


def checksum(values: Values, before: int = 0) -> int:
    """`before` is that of the rows above these."""
    return zlib.crc32(np.ascontiguousarray(_content(values)).data, before)


def _write(
    path: Path,
    encode: Callable[[dict[str, Values]], Iterator[Array]],
    columns: dict[str, Values],
    threads: ThreadPoolExecutor,
) -> None:
    """An .npy file, a stretch of rows per task, so that the whole matrix is never in memory."""

    def blocks(start: int, stop: int) -> Iterator[Array]:
        return encode({name: values[start:stop] for name, values in columns.items()})

    def write_stretch(start: int) -> None:
        with path.open("r+b") as file:
            file.seek(header_size + start * first.nbytes)
            for block in blocks(start, start + _STRETCH_ROWS):
                file.write(block.ravel().data)

    rows, first = len(next(iter(columns.values()))), next(blocks(0, 1))
    path.unlink(missing_ok=True)  # a process that has mapped the old file keeps it
    with path.open("wb") as file:
        header = {"descr": first.dtype.str, "fortran_order": False, "shape": (rows, first.shape[1])}
        np.lib.format.write_array_header_1_0(file, header)
        header_size = file.tell()
    list(threads.map(write_stretch, range(0, rows, _STRETCH_ROWS)))


def _unusual(values: Values) -> list[int]:
    missing = is_missing(values)
    rows = [int(missing.argmax())] if missing.any() else []
    if isinstance(values, Coded):
        return [*rows, int(values.counts()[values.codes].argmin())]
    return [*rows, int(np.where(missing, 0, np.abs(values)).argmax())]


def _content(values: Values) -> Array:
    """The same bytes for the same values, whatever the order of the codes or the bits of a NaN."""
    if isinstance(values, Coded):
        return np.array([zlib.crc32(text.encode()) for text in values.texts], np.uint32).take(values.codes)
    return np.fmin(values + 0, np.inf) if values.dtype.kind == "f" else values


def _digest(checksums: Iterable[int]) -> str:
    return hashlib.sha256(b"".join(each.to_bytes(4) for each in checksums)).hexdigest()[:12]
