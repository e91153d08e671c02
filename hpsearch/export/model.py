"""An exported model, loaded to predict and evaluate."""

import os
import warnings
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from hpsearch.data.examples import Examples
from hpsearch.data.new_rows import read_examples
from hpsearch.data.writing import write_csv
from hpsearch.errors import DataWarning, InputError
from hpsearch.export.folder import read_folder
from hpsearch.export.scoring import loss_table
from hpsearch.metrics import Array
from hpsearch.spec.reading import reading_options


class Model:
    """`data` is paths or globs, or a pandas or Polars frame. It is read as the training rows were.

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
        if not self._has_keras_file:
            raise InputError(
                f"{self.path}: the model has layers of its own, so it was exported as a SavedModel only. "
                "Load that with tf.saved_model.load."
            )
        import keras

        try:
            return keras.saving.load_model(self.path / "model.keras", safe_mode=True)
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path / 'model.keras'}: cannot be loaded: {error}") from error

    def predict(self, data: Any, *, options: Mapping[str, Any] | None = None) -> pl.DataFrame:
        """One row per input row, in order: `prediction`, and for classes `probability_<class>`.

        A class has the type that the label had in the training frame. After training on files it is text.
        """
        examples = self._read(data, options, labelled=False)
        served = self._run(examples) if len(examples) else None
        return pl.DataFrame(self._encoding.label.output_columns(served))

    def evaluate(
        self,
        data: Any,
        *,
        losses: str | os.PathLike[str] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> dict[str, float]:
        """Every metric that fits the task, on the rows that have a label.

        `losses` names a CSV file to write each of those rows' loss to.
        """
        examples, label = self._read(data, options, labelled=True), self._encoding.label
        assert examples.labels is not None
        predictions = label.scored(served := self._run(examples))
        if losses is not None:
            write_csv(loss_table(examples, predictions, self.info["objective"]["name"], label), Path(losses))
        return label.evaluated(label.usual_metrics, examples.labels, served, examples.weights)

    @property
    def _has_keras_file(self) -> bool:
        return "keras" in self.info["formats"]

    @cached_property
    def _saved_model(self) -> Any:
        import tensorflow as tf

        try:
            return tf.saved_model.load(str(self.path / "saved_model"))
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path / 'saved_model'}: cannot be loaded: {error}") from error

    def _read(self, data: Any, options: Mapping[str, Any] | None, *, labelled: bool) -> Examples:
        if not self._encoding.features:
            raise InputError(
                f"{self.path}: the model takes arrays like those of its data.loader, and not a table. "
                "Call it from Python: hpsearch.load(folder).keras."
            )
        overrides = reading_options(options) if options else None
        examples = read_examples(data, self._encoding, labelled=labelled, options=overrides)
        for note in examples.notes:
            warnings.warn(note, DataWarning, stacklevel=3)
        return examples

    def _run(self, examples: Examples) -> dict[str, Array]:
        from hpsearch.export.serving import predict

        names = self.info["inputs"]
        model = self.keras if self._has_keras_file else self._saved_model.serving_default
        return predict(model, {names[column]: values for column, values in examples.inputs.items()})
