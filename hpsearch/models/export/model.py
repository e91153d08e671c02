"""An exported model, loaded to predict and evaluate."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from hpsearch.base.errors import DataWarning, InputError, counted, quoted
from hpsearch.base.objective import Array
from hpsearch.models.export import runtimes
from hpsearch.models.export.comparing import Answers, compared, require_comparable
from hpsearch.models.export.explaining import Explainer, explanation_names
from hpsearch.models.export.folder import read_folder
from hpsearch.models.export.scoring import loss_table
from hpsearch.tabular.columns.drift import Drift, added_up
from hpsearch.tabular.data.examples import Examples
from hpsearch.tabular.data.few_rows import FewRows, cells_of, frame_without
from hpsearch.tabular.data.new_rows import kept_columns, request_for, stream_examples
from hpsearch.tabular.data.readers.part import TablePart
from hpsearch.tabular.data.writing import as_frame, write_frames

if TYPE_CHECKING:
    from hpsearch.models.export.array_model import ArrayModel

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
        self,
        data: Any,
        *,
        keep: str | Sequence[str] = (),
        options: Mapping[str, Any] | None = None,
        explain: bool = False,
    ) -> pl.DataFrame:
        """One row per input row, in order: `prediction`, and for classes `probability_<class>`.

        `keep` names input columns to copy in front of those. A class has the type that the label had in the
        training frame. After training on files it is text.

        `explain` adds `base`, the prediction for a typical row, and each `contribution_<column>` to the
        difference from it. For classes these are of a probability: the positive or the predicted class's.
        """
        frames = list(self.predict_batches(data, keep=keep, options=options, explain=explain))
        return pl.concat(frames, how="vertical_relaxed") if frames[1:] else frames[0]

    def predict_batches(
        self,
        data: Any,
        *,
        keep: str | Sequence[str] = (),
        options: Mapping[str, Any] | None = None,
        explain: bool = False,
    ) -> Iterator[pl.DataFrame]:
        """The rows of `predict` in one frame or more, each read when it is asked for."""
        label, names = self._encoding.label, [keep] if isinstance(keep, str) else list(keep)
        if self._array_model:
            if names:
                raise InputError(
                    "Arrays have no columns to keep. The predictions are in the order of the rows."
                )
            if explain:
                raise InputError("Only a model of a table can be explained. Arrays have no columns.")
            yield from self._array_model.predict(data)
            return
        added = explanation_names(self._encoding) if explain else []
        for name in (*label.output_columns(None), *added) if names else ():
            if name in names:
                raise InputError(f"{quoted(name)} cannot be kept, since an output column has that name.")
        for examples, kept in self._read(data, options, labelled=False, keep=names):
            served = self._run(examples.inputs) if len(examples) else None
            explained = dict.fromkeys(added, np.empty(0, np.float32))
            if explain and served:
                explained = self._explainer.columns(examples.inputs, served)
            yield pl.DataFrame(kept | label.output_columns(served) | explained)

    def evaluate(
        self,
        data: Any,
        *,
        losses: str | os.PathLike[str] | None = None,
        options: Mapping[str, Any] | None = None,
        against: "Model | str | os.PathLike[str] | None" = None,
    ) -> dict[str, Any]:
        """Every metric that fits the task, on the rows that have a label.

        `losses` names a CSV or Parquet file to write each of those rows' loss to.

        `against` is another model, or its folder. Each metric is then a mapping: this model's `value`, the
        other's under `against`, their `difference`, the 95% `interval` of that, and a `verdict`.
        """
        other = against if isinstance(against, Model | None) else Model(against)
        path = None if losses is None else Path(losses)
        if other:
            if self._array_model or other._array_model:
                raise InputError("Only models of tables can be compared. Evaluate each on its own.")
            require_comparable(self._encoding.label, other._encoding.label)
            return compared(self._answers(data, options, path), other._answers(data, options, None))
        if arrays := self._array_model:
            return arrays.evaluate(data, self.info["objective"]["name"], path)
        answers = self._answers(data, options, path)
        return answers.scores(answers.label.usual_metrics, slice(None), answers.weights)

    def load_runtime(self) -> None:
        """Now, and not in the first call of `predict`."""
        _ = self._array_model or self._runner

    def _answers(self, data: Any, options: Mapping[str, Any] | None, losses: Path | None) -> Answers:
        label, objective = self._encoding.label, self.info["objective"]["name"]
        batches = [
            (replace(examples, inputs={}), self._run(examples.inputs))
            for examples, _ in self._read(data, options, labelled=True)
            if len(examples)
        ]
        if not batches:
            raise InputError(f"The label {quoted(label.column)} is empty in every row.")
        labels = np.concatenate([examples.labels for examples, _ in batches])
        positions = np.concatenate([examples.positions for examples, _ in batches])
        weights = self._weights([examples.weights for examples, _ in batches])
        if losses is not None:
            tables = (loss_table(rows, label.scored(served), objective, label) for rows, served in batches)
            write_frames(map(as_frame, tables), losses)
        served = {name: np.concatenate([each[name] for _, each in batches]) for name in batches[0][1]}
        return Answers(label, labels, served, weights, positions)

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
        notes, drifts, rows = dict[str, None](), list[Drift](), 0
        for examples, parts in self._batches(data, options, labelled, keep):
            notes |= dict.fromkeys(examples.notes)
            drifts = added_up([*drifts, *examples.drifts], rows := rows + len(examples))
            yield examples, kept_columns(parts, keep)
        notes = dict.fromkeys(str(each) for each in drifts if each.is_notable) | notes
        more = [f"And {counted(len(notes) - _MOST_NOTES, 'more note')}."] * (len(notes) > _MOST_NOTES)
        for note in [*notes][:_MOST_NOTES] + more:
            warnings.warn(note, DataWarning, stacklevel=4)

    def _batches(
        self, data: Any, options: Mapping[str, Any] | None, labelled: bool, keep: Sequence[str]
    ) -> Iterable[tuple[Examples, list[TablePart]]]:
        if not (options or labelled or keep) and (cells := cells_of(data)):
            return [(self._few_rows.read(cells, partial(frame_without, data)), [])]
        overrides = None
        if options:
            from hpsearch.tabular.settings.reading import reading_options  # and all of the space file

            overrides = reading_options(options)
        request = request_for(self._encoding, labelled=labelled, options=overrides, keep=keep)
        return stream_examples(data, self._encoding, request)

    @cached_property
    def _array_model(self) -> "ArrayModel | None":
        if self._encoding.features:
            return None
        from hpsearch.models.export.array_model import ArrayModel  # and SciPy, which no table needs

        return ArrayModel(self.path, self.info, self._encoding.label, lambda: self.keras)

    @cached_property
    def _runner(self) -> runtimes.Runner:
        return runtimes.quickest_runner(self.path, self.info["formats"], lambda: self.keras)

    @cached_property
    def _few_rows(self) -> FewRows:
        return FewRows(self._encoding)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._encoding, self._run)

    def _run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        names = self.info["inputs"]
        return runtimes.in_batches(self._runner, {names[key]: each for key, each in inputs.items()})
