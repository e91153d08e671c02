"""An exported model, loaded to predict and evaluate."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hpsearch.base.errors import DataWarning, InputError, counted, quoted
from hpsearch.base.objective import Array
from hpsearch.models.export import runtimes
from hpsearch.models.export.array_model import ArrayModel
from hpsearch.models.export.folder import read_folder
from hpsearch.models.export.scoring import loss_table
from hpsearch.tabular.columns.drift import Drift, added_up
from hpsearch.tabular.data.examples import Examples
from hpsearch.tabular.data.new_rows import kept_columns, request_for, stream_examples
from hpsearch.tabular.data.writing import as_frame, write_frames
from hpsearch.tabular.settings.reading import reading_options

_MOST_NOTES = 30
"""Each batch of a large source has notes of its own."""


class Model:
    """`data` is paths or globs, or a pandas or Polars frame. It is read as the training rows were.

    A model that was trained on a `data.loader` takes arrays as that gave them, or .npy and .npz files.

    `options` are keys of `data` that settle how a file is read, such as `{"date_order": "dmy"}`.
    """

    path: Path
    info: dict[str, Any]
    """The folder's info.json."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self.info, self._encoding = read_folder(Path(path))

    @cached_property
    def keras(self) -> Any:
        """The `keras.Model`. TensorFlow is imported on first use."""
        if "keras" not in self.info["formats"]:
            raise InputError(
                f"{self.path}: the model has layers of its own, so it was exported as a SavedModel only. "
                "Load that with tf.saved_model.load."
            )
        try:
            return runtimes.load_keras(self.path)
        except TypeError:
            if own := self.info.get("custom_objects"):
                raise InputError(f"{self.path}: Import the code that registers {', '.join(own)}.") from None
            raise

    def predict(
        self, data: Any, *, keep: str | Sequence[str] = (), options: Mapping[str, Any] | None = None
    ) -> pl.DataFrame:
        """One row per input row, in order: `prediction`, and for classes `probability_<class>`.

        `keep` names input columns to copy in front of those. A class has the type that the label had in the
        training frame. After training on files it is text.
        """
        return pl.concat(list(self.predict_batches(data, keep=keep, options=options)), how="vertical_relaxed")

    def predict_batches(
        self, data: Any, *, keep: str | Sequence[str] = (), options: Mapping[str, Any] | None = None
    ) -> Iterator[pl.DataFrame]:
        """The rows of `predict` in one frame or more, each read when it is asked for."""
        label, names = self._encoding.label, [keep] if isinstance(keep, str) else list(keep)
        if self._array_model:
            if names:
                raise InputError(
                    "Arrays have no columns to keep. The predictions are in the order of the rows."
                )
            yield from self._array_model.predict(data)
            return
        for name in label.output_columns(None):
            if name in names:
                raise InputError(f"{quoted(name)} cannot be kept, since an output column has that name.")
        for examples, kept in self._read(data, options, labelled=False, keep=names):
            yield pl.DataFrame(kept | label.output_columns(self._run(examples) if len(examples) else None))

    def evaluate(
        self,
        data: Any,
        *,
        losses: str | os.PathLike[str] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> dict[str, float]:
        """Every metric that fits the task, on the rows that have a label.

        `losses` names a CSV or Parquet file to write each of those rows' loss to.
        """
        label, objective = self._encoding.label, self.info["objective"]["name"]
        if arrays := self._array_model:
            return arrays.evaluate(data, objective, None if losses is None else Path(losses))
        batches = [
            (replace(examples, inputs={}), self._run(examples))
            for examples, _ in self._read(data, options, labelled=True)
            if len(examples)
        ]
        if not batches:
            raise InputError(f"The label {quoted(label.column)} is empty in every row.")
        labels = np.concatenate([examples.labels for examples, _ in batches])
        weights = self._weights([examples.weights for examples, _ in batches])
        if losses is not None:
            tables = (loss_table(rows, label.scored(served), objective, label) for rows, served in batches)
            write_frames(map(as_frame, tables), Path(losses))
        served = {name: np.concatenate([each[name] for _, each in batches]) for name in batches[0][1]}
        return label.evaluated(label.usual_metrics, labels, served, weights)

    def load_runtime(self) -> None:
        """Now, and not in the first call of `predict`."""
        _ = self._array_model or self._runner

    def _weights(self, batches: list[Array | None]) -> Array | None:
        name, given = quoted(self._encoding.reading.weight), [each for each in batches if each is not None]
        if not given:
            return None
        if len(given) < len(batches):
            raise InputError(f"The weight {name} is missing from some of the files.")
        if not (weights := np.concatenate(given)).any():
            raise InputError(f"Every weight in {name} is 0.")
        return weights

    def _read(
        self, data: Any, options: Mapping[str, Any] | None, *, labelled: bool, keep: Sequence[str] = ()
    ) -> Iterator[tuple[Examples, dict[str, pl.Series]]]:
        overrides, notes = reading_options(options) if options else None, dict[str, None]()
        request = request_for(self._encoding, labelled=labelled, options=overrides, keep=keep)
        drifts, rows = list[Drift](), 0
        for examples, parts in stream_examples(data, self._encoding, request):
            notes |= dict.fromkeys(examples.notes)
            drifts = added_up([*drifts, *examples.drifts], rows := rows + len(examples))
            yield examples, kept_columns(parts, keep)
        notes = dict.fromkeys(str(each) for each in drifts if each.is_notable) | notes
        more = [f"And {counted(len(notes) - _MOST_NOTES, 'more note')}."] * (len(notes) > _MOST_NOTES)
        for note in [*notes][:_MOST_NOTES] + more:
            warnings.warn(note, DataWarning, stacklevel=4)

    @cached_property
    def _array_model(self) -> ArrayModel | None:
        if self._encoding.features:
            return None
        return ArrayModel(self.path, self.info, self._encoding.label, lambda: self.keras)

    @cached_property
    def _runner(self) -> runtimes.Runner:
        formats = self.info["formats"]
        return runtimes.light_runner(self.path, formats) or runtimes.tensorflow_runner(
            self.keras if formats[0] == "keras" else runtimes.load_saved_model(self.path)
        )

    def _run(self, examples: Examples) -> dict[str, Array]:
        names = self.info["inputs"]
        return runtimes.in_batches(self._runner, {names[key]: each for key, each in examples.inputs.items()})
