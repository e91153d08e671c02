"""A data section's rows: read, typed and split, ready to encode."""

import glob
import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from hpsearch.data.coded import Coded, Values, as_input, is_missing
from hpsearch.data.dataset import Dataset
from hpsearch.data.encoding import Encoding, Feature, Label
from hpsearch.data.examples import Examples
from hpsearch.data.scaling import fit_label, fit_scalings
from hpsearch.data.transform import as_floats, category_blocks, number_blocks
from hpsearch.errors import InputError, SettingError, did_you_mean
from hpsearch.metrics import Array, Task
from hpsearch.spec.data import DataSettings, Features


def read_files(source: object) -> pl.DataFrame:
    assert isinstance(source, tuple)
    paths = [path for pattern in source for path in sorted(glob.glob(pattern))]  # noqa: PTH207
    if not paths:
        raise InputError(f"{source[0]}: no such file.")
    return pl.concat([pl.read_csv(path, infer_schema=False) for path in paths], how="diagonal")


def parse(cells: pl.Series, text: bool) -> Values:
    return Coded.of(cells) if text else cells.cast(pl.Float32).to_numpy()


def parse_labels(cells: pl.Series, label: Label) -> Array:
    if label.task == "regression":
        return cells.cast(pl.Float32).to_numpy()
    coded = Coded.of(cells)
    return np.asarray(coded.positions({c: i for i, c in enumerate(label.classes)}, -1)[coded.codes])


@dataclass
class Table:
    settings: DataSettings
    label: Label
    features: tuple[Feature, ...]
    columns: dict[str, Values]
    labels: Array
    weights: Array | None
    roles: Array
    notes: list[str]

    @property
    def task(self) -> Task:
        return self.label.task

    @property
    def row_counts(self) -> dict[str, int]:
        return {name: int((self.roles == i).sum()) for i, name in enumerate(("train", "validation", "test"))}

    @property
    def fingerprint(self) -> dict[str, str]:
        return {
            "data": hashlib.sha256(self.labels[self.roles < 2].tobytes()).hexdigest()[:12],
            "label": self.label.column,
            "split": hashlib.sha256(self.roles[self.roles < 2].tobytes()).hexdigest()[:12],
            "columns": ", ".join(feature.column for feature in self.features),
        }

    @property
    def test(self) -> Examples | None:
        return self._examples(np.flatnonzero(self.roles == 2)) if self.row_counts["test"] else None

    def sample(self, count: int) -> Examples:
        return self._examples(np.flatnonzero(self.roles == 0)[:count])

    def encode(self, folder: Path, scalings: Collection[str]) -> Dataset:
        folder.mkdir(parents=True, exist_ok=True)
        kept = self.roles < 2
        fitted = (
            as_floats(f, self.columns[f.column][self.roles == 0]) for f in self.features if f.measure_count
        )
        encoding = Encoding(features=self.features, scalings=fit_scalings(fitted, scalings), label=self.label)
        columns = {name: values[kept] for name, values in self.columns.items()}
        for name in scalings:
            np.save(folder / f"numbers-{name}", np.concatenate(list(number_blocks(columns, encoding, name))))
        np.save(folder / "categories", np.concatenate(list(category_blocks(columns, encoding))))
        np.save(folder / "labels", self.labels[kept])
        folds = self.roles[kept] - 1
        if self.settings.folds:
            folds = np.random.default_rng(0).permutation(len(folds)) % self.settings.folds
        np.save(folder / "folds", folds.astype(np.int8))
        if self.weights is not None:
            np.save(folder / "weights", self.weights[kept])
        return Dataset(folder, encoding)

    def _examples(self, rows: Array) -> Examples:
        inputs = {name: as_input(values[rows]) for name, values in self.columns.items()}
        return Examples(inputs, self.labels[rows], None if self.weights is None else self.weights[rows])


def load_table(settings: DataSettings) -> Table:
    frames = [read_files(settings.train)]
    roles = np.zeros(len(frames[0]), np.int8)
    order = np.random.default_rng(settings.seed).permutation(len(roles))
    for role, source in enumerate((settings.validation, settings.test), 1):
        if isinstance(source, float):
            count = round(source * len(frames[0]))
            roles[order[:count]], order = role, order[count:]
        elif source is not None:
            frames.append(read_files(source))
            roles = np.concatenate([roles, np.full(len(frames[-1]), role, np.int8)])
    frame = pl.concat(frames, how="diagonal")
    if settings.label not in frame.columns:
        raise SettingError(
            ("data", "label"), f"no such column. {did_you_mean(settings.label, frame.columns)}"
        )
    roles = roles[frame[settings.label].is_not_null().to_numpy()]
    frame = frame.drop_nulls(settings.label)
    is_number = {c.name: c.cast(pl.Float32, strict=False).null_count() == c.null_count() for c in frame}
    classes = tuple(frame[settings.label].filter(roles < 2).unique().sort())
    task = settings.task or (
        "binary" if len(classes) == 2 else "regression" if is_number[settings.label] else "multiclass"
    )
    label = Label(column=settings.label, task=task, classes=() if task == "regression" else classes)
    labels = parse_labels(frame[settings.label], label)
    if task == "regression":
        center, spread = fit_label(labels[roles == 0])
        label = label.model_copy(update={"center": center, "spread": spread})
    declared = settings.features or Features(rest="infer")
    kinds = {n: k for k in ("numeric", "ordinal", "one_hot", "embedding") for n in getattr(declared, k)}
    features, columns = [], {}
    for name in frame.columns:
        if name in (settings.label, settings.weight, *settings.drop):
            continue
        if name in kinds or declared.rest == "infer":
            kind = kinds.get(name, "numeric" if is_number[name] else "one_hot")
            values = columns[name] = parse(frame[name], kind != "numeric")
            words = frame[name].filter(roles == 0).drop_nulls().unique().sort() if kind != "numeric" else ()
            flags = kind in ("numeric", "ordinal") and bool(is_missing(values).any())
            fields = {"column": name, "kind": kind, "vocabulary": tuple(words), "flags_missing": flags}
            features.append(Feature.model_validate(fields))
    weights = frame[settings.weight].cast(pl.Float32).to_numpy() if settings.weight else None
    return Table(settings, label, tuple(features), columns, labels, weights, roles, [])
