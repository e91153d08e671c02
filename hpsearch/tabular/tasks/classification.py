"""A label that is one of several classes.

Labels are int32 indices into `classes`, with -1 for a class that the model does not know. A network gives
logits, and predictions are probabilities [rows, classes].
"""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from hpsearch.base.errors import KeyPath, SettingError, counted, did_you_mean, listed, printable, quoted
from hpsearch.base.objective import Array
from hpsearch.tabular.columns.spellings import TRUTH, is_no_value, unused_token
from hpsearch.tabular.columns.values import Cells, Coded, Content, Values
from hpsearch.tabular.metrics import Tensor, row_log_losses, score
from hpsearch.tabular.tasks.base import (
    LABEL_KEY,
    ClassWeight,
    HeldOut,
    LossFunction,
    OutputOptions,
    Task,
    mean_over_heads,
    nothing_to_learn,
)
from hpsearch.tabular.tasks.calibration import Calibration, fit_calibration
from hpsearch.tabular.tasks.classes import class_key, could_be_classes, find_classes
from hpsearch.tabular.tasks.curves import precision_against_recall, reliability
from hpsearch.tabular.tasks.thresholds import choose_threshold

_SHOWN_CLASSES = 30
_FEW_ROWS = 30
_CLASS_TYPES = re.compile(r"Boolean|Float(32|64)|Date(time)?|U?Int(8|16|32|64)")


class Multiclass(Task, frozen=True):
    task: str = "multiclass"
    calibration: Calibration | None = None

    metrics = (
        *("accuracy", "log_loss", "auc", "f1"),
        *("average_precision", "balanced_accuracy", "mcc", "brier", "precision", "recall"),
    )
    objective = "log_loss"
    losses: ClassVar[tuple[str, ...]] = ("SparseCategoricalCrossentropy", "CategoricalCrossentropy")
    spaces: ClassVar = {name: {"label_smoothing": [0, 0.1]} for name in ("accuracy", "f1")}
    is_text = smooths_labels = calibrates = True

    @classmethod
    def infer(cls, cells: Cells, content: Content, *, is_declared: bool) -> Task:
        classes = find_classes(cells, content)
        if is_declared and cls is Binary and len(classes) > 2:
            found = f"{quoted(cells.name)} has {len(classes)}: {listed(classes)}"
            raise SettingError(("data", "task"), f"binary needs two classes, and {found}.")
        task = cls if is_declared else Binary if len(classes) == 2 else Multiclass
        return task(column=cells.name, classes=tuple(classes))

    @classmethod
    def infer_for_objective(cls, cells: Cells, content: Content) -> Task | None:
        if content != "numbers" or not could_be_classes(cells.numbers()[: cells.rows_before_test]):
            return None
        return cls.infer(cells, content, is_declared=False)

    def with_positive(self, name: str) -> Self:
        """With that class second."""
        key = ("data", "positive")
        if len(self.classes) > 2:
            raise SettingError(key, f"it is one of two classes, and {quoted(self.column)} has more.")
        is_first = self._index_of(name, key) == 0
        return self.model_copy(update={"classes": self.classes[::-1]}) if is_first else self

    def read(self, cells: Cells) -> tuple[Array, Array]:
        coded = cells.texts()
        exact = {name: index for index, name in enumerate(self.classes)}
        by_key = {class_key(name): index for name, index in exact.items()}
        by_key = by_key if len(by_key) == len(exact) else {}
        found = [exact.get(text, by_key.get(class_key(text), -1)) for text in coded.texts]
        indices = np.array(found, np.int32)
        is_gone = (indices < 0) & is_no_value(coded.texts, ()).to_numpy()
        return indices[coded.codes], ~is_gone[coded.codes]

    def shown(self, labels: Array) -> Values:
        return Coded.of(list(self.classes))[labels]

    def strata(self, labels: Array) -> Array:
        return labels

    def check(self, train: Array, validation: Array, test: Array) -> list[str]:
        if train.min() == train.max():
            raise nothing_to_learn(self, f"class only, {quoted(self.classes[train[0]])}")
        name, classes, notes = quoted(self.column), np.array(self.classes, object), []
        train, validation = (
            np.bincount(each + 1, None, len(classes) + 1)[1:] for each in (train, validation)
        )
        if rare := list(classes[(train == 1) & (validation == 0)]):
            problem = f"too rare to split, with one row each: {listed(rare)}."
            if len(classes) - len(rare) < 2:
                raise SettingError(LABEL_KEY, f"{name} has classes {problem} Add more rows of them.")
            notes.append(f"Classes {problem} They are trained on, and never validated.")
        if absent := list(classes[(train > 1) & (validation == 0)]):
            notes.append(f"The validation rows lack these classes: {listed(absent)}.")
        if absent := list(classes[train == 0]):
            notes.append(f"The training rows lack these classes: {listed(absent)}.")
        if unknown := np.count_nonzero(test < 0):
            notes.append(
                f"The test rows include {unknown:,} of a class that no other row has. They count as misses."
            )
        return notes

    def check_new(self, labels: Array) -> list[str]:
        if unknown := int(np.count_nonzero(labels < 0)):
            return [f"Counted as misses: {counted(unknown, 'row')} of a class that the model does not know."]
        return []

    def fitted(self, labels: Array, frame_type: Any = None) -> Self:
        """Classes are kept as text. `predict` gives them back in the frame's type, if they all fit it."""
        name = "" if frame_type is None else frame_type.base_type().__name__
        if not _CLASS_TYPES.fullmatch(name) or getattr(frame_type, "time_zone", None):
            return self
        typed = self.model_copy(update={"class_type": name})
        return self if typed.typed(self.classes).has_nulls() else typed

    def typed(self, classes: Sequence[str]) -> Any:
        import polars as pl

        names, kind = pl.Series(list(classes), dtype=pl.String), getattr(pl, self.class_type or "String")
        if kind is pl.Boolean:
            return names.str.to_lowercase().replace_strict(TRUTH, default=None, return_dtype=kind).cast(kind)
        if kind is pl.Datetime:  # midnight is written as a bare date
            return (names + " 00:00:00").str.head(19).str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False)
        if kind is pl.Date:
            return names.str.to_date("%Y-%m-%d", strict=False)
        return names.cast(kind, strict=False)

    def class_weights(self, setting: ClassWeight, labels: Array, weights: Array | None) -> Array:
        if setting == "balanced":
            totals = np.bincount(labels, weights, len(self.classes))
            share = totals.sum() / np.count_nonzero(totals)
            return np.asarray(share / np.where(totals > 0, totals, share), np.float32)
        result = np.ones(len(self.classes), np.float32)
        for name, weight in setting.items():
            result[self._index_of(name, ("data", "class_weight", name))] = weight
        return result

    def _index_of(self, name: str, key: KeyPath) -> int:
        keys = [class_key(each) for each in self.classes]
        if class_key(name) not in keys:
            hint = did_you_mean(name, map(printable, self.classes), otherwise="The classes are")
            raise SettingError(key, f"{quoted(name)} is not a class. {hint}")
        return self.classes.index(name) if name in self.classes else keys.index(class_key(name))

    @property
    def unit_names(self) -> Sequence[Hashable]:
        return self.classes

    def loss(self, name: str, settings: Mapping[str, Any], smoothing: float) -> tuple[LossFunction, float]:
        """The cross-entropies are one function of logits; they differ only in how Keras is given labels."""
        import keras
        import tensorflow as tf

        loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=smoothing)
        return lambda labels, logits: loss.call(tf.one_hot(labels, len(self.classes)), logits), 1.0

    def slopes(self, labels: Array, units: Array) -> tuple[Array, Array]:
        shares = np.exp(units - units.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        return shares - (labels[:, None] == np.arange(len(self.classes))), shares * (1 - shares)

    def predictions(self, outputs: Tensor) -> Tensor:
        from keras import ops

        return mean_over_heads(ops.softmax(outputs))

    def settled(self, options: OutputOptions, held_out: HeldOut | None) -> tuple[Task, dict[str, Any]]:
        if not (options.calibrate and held_out and (calibration := fit_calibration(held_out))):
            return self, {}
        before, after = (
            score(["log_loss"], held_out.labels, np.asarray(each), held_out.weights)["log_loss"]
            for each in (held_out.predictions, calibration.apply(held_out.predictions))
        )
        facts = {"temperature": calibration.temperature, "log_loss_before": before, "log_loss_after": after}
        return self.model_copy(update={"calibration": calibration}), {"calibration": facts}

    def calibrated(self, predictions: Tensor) -> Tensor:
        return self.calibration.apply(predictions) if self.calibration else predictions

    def serve(self, predictions: Tensor, features: Tensor | None = None) -> dict[str, Tensor]:
        probabilities = self.calibrated(predictions)
        names = class_names(self.classes, self.choice_layers(probabilities))
        return {"prediction": names, "probabilities": probabilities}

    def choice_layers(self, probabilities: Tensor) -> Tensor:
        """`chosen`, in Keras layers."""
        from keras import ops

        leaning = self._leaning()
        scores = probabilities if leaning is None else ops.multiply(probabilities, leaning)
        # Keras's argmax of floats looks at their bits, which neither LiteRT nor ONNX can do.
        return ops.argmax(
            ops.cast(ops.equal(scores, ops.max(scores, axis=1, keepdims=True)), "int32"), axis=1
        )

    def choices(self, predictions: Array) -> Array | None:
        return None if (leaning := self._leaning()) is None else predictions * leaning

    def chosen(self, predictions: Array) -> Array:
        """The index of each row's class."""
        choices = self.choices(predictions)
        return np.asarray((predictions if choices is None else choices).argmax(axis=1))

    def _leaning(self) -> Array | None:
        """Calibration takes the class weights out of the probabilities. The choices keep them."""
        offsets = self.calibration and self.calibration.offsets
        return np.exp(min(offsets) - np.array(offsets)).astype(np.float32) if offsets else None

    def scored(self, served: Mapping[str, Array]) -> Array:
        return served["probabilities"]

    def is_consistent(self, served: Mapping[str, Array]) -> bool:
        return list(served["prediction"]) == [self.classes[i] for i in self.chosen(self.scored(served))]

    def output_columns(self, served: Mapping[str, Array] | None) -> dict[str, Any]:
        shares = self.scored(served) if served else np.empty((0, len(self.classes)), np.float32)
        columns = {f"probability_{name}": shares[:, i] for i, name in enumerate(self.classes)}
        return {"prediction": self.typed(list(served["prediction"]) if served else []), **columns}

    def loss_columns(self, labels: Array, predictions: Array, objective: str) -> dict[str, Array]:
        names = np.array([*self.classes, None], object)  # the last entry is for the label -1
        losses = np.abs(row_log_losses(labels, predictions.astype(np.float64))).astype(np.float32)
        return {"label": names[labels], "prediction": names[self.chosen(predictions)], "loss": losses}

    def constant(self, metric: str, labels: Array, weights: Array) -> Any:
        return np.bincount(labels, weights, len(self.classes)) / weights.sum()

    def guesses(self, labels: Array, random: np.random.Generator) -> Array:
        return random.dirichlet(np.ones(len(self.classes)), len(labels))

    def describe_errors(self, labels: Array, predictions: Array) -> dict[str, Any]:
        """Rows are the true classes. The rarest of very many, and any that the model lacks, are `other`."""
        classes, predicted = self.classes, self.chosen(predictions)
        frequency = np.bincount(labels[labels >= 0], minlength=len(classes))
        shown = np.sort(np.argsort(-frequency, kind="stable")[:_SHOWN_CLASSES])
        places = np.full(len(classes) + 1, len(shown))  # the last entry is for the label -1
        places[shown] = np.arange(len(shown))
        counts = np.zeros((len(shown) + 1, len(shown) + 1), int)
        np.add.at(counts, (places[labels], places[predicted]), 1)
        size = len(shown) + bool(counts[-1].any() or counts[:, -1].any())
        return {
            "rows": len(labels),
            "wrong": int(np.count_nonzero(labels != predicted)),
            "classes": [classes[index] for index in shown],
            "confusion": counts[:size, :size].tolist(),
            "precision_recall": precision_against_recall(classes, labels, predictions, predicted),
            "reliability": reliability(labels, predictions),
        }


class Binary(Multiclass, frozen=True):
    """The network has one logit, for the second class."""

    task: str = "binary"
    threshold: float | None = None
    """The second class is chosen from this probability up."""

    losses = ("BinaryCrossentropy", "CategoricalCrossentropy", "SparseCategoricalCrossentropy")

    @property
    def unit_names(self) -> Sequence[Hashable]:
        return [(self.column, self.classes)]

    def loss(self, name: str, settings: Mapping[str, Any], smoothing: float) -> tuple[LossFunction, float]:
        import tensorflow as tf

        of_both, unit = super().loss(name, settings, smoothing)
        return lambda labels, logits: of_both(labels, tf.pad(logits, [[0, 0], [1, 0]])), unit

    def slopes(self, labels: Array, units: Array) -> tuple[Array, Array]:
        shares = (1 + np.tanh(units / 2)) / 2
        return shares - (labels[:, None] == 1), shares * (1 - shares)

    def predictions(self, outputs: Tensor) -> Tensor:
        from keras import ops

        both = ops.concatenate([ops.sigmoid(ops.negative(outputs)), ops.sigmoid(outputs)], axis=-1)
        return mean_over_heads(both)

    def check_options(self, options: OutputOptions, labels: Array) -> list[str]:
        super().check_options(replace(options, threshold=None), labels)
        if options.threshold is None:
            return []
        name, counts, notes = quoted(self.column), np.bincount(labels, minlength=2), []
        if counts[1] > counts[0]:
            notes.append(
                f"The threshold is for {quoted(self.classes[1])}, the commoner class of {name}. "
                f"To have it for {quoted(self.classes[0])}, name that under data.positive."
            )
        if isinstance(options.threshold, float) or counts.min() >= _FEW_ROWS:
            return notes
        rarer = f"{counted(int(counts.min()), 'held-out row')} of {name}"
        found = f"{quoted(self.classes[counts.argmin()])} is in {rarer}"
        if not counts.min():
            raise SettingError(("export", "threshold"), f"it cannot be chosen, since {found}.")
        return [*notes, f"The threshold will be rough: {found}. data.folds holds out every row in turn."]

    def settled(self, options: OutputOptions, held_out: HeldOut | None) -> tuple[Task, dict[str, Any]]:
        """Without a threshold, one that keeps the choices which were made before calibration."""
        task, facts = super().settled(options, held_out)
        assert isinstance(task, Binary)
        threshold, problem = options.threshold, None
        if threshold is None and task.calibration and task.calibration.offsets:
            threshold = float(task.calibration.apply(np.full((1, 2), 0.5, np.float32))[0, 1])
        if threshold is None:
            return task, facts
        if not isinstance(threshold, float):
            assert held_out is not None
            positive = np.asarray(task.calibrated(held_out.predictions))[:, 1]
            threshold, problem = choose_threshold(threshold, held_out.labels == 1, positive, held_out.weights)
        task = task.model_copy(update={"threshold": threshold})
        found: dict[str, Any] = {"value": threshold, "class": self.classes[1], "goal": options.threshold}
        if held_out:
            calibrated = np.asarray(task.calibrated(held_out.predictions))
            found["held_out"] = task.score(
                task.decision_metrics, held_out.labels, calibrated, held_out.weights
            )
        warnings = {"warnings": [f"{quoted(self.column)}: {problem}"]} if problem else {}
        return task, facts | {"threshold": found} | warnings

    @property
    def decision_metrics(self) -> Sequence[str]:
        return () if self.threshold is None else ("precision", "recall")

    def choice_layers(self, probabilities: Tensor) -> Tensor:
        from keras import ops

        if self.threshold is None:
            return super().choice_layers(probabilities)
        return ops.cast(ops.greater_equal(probabilities[:, 1], self.threshold), "int32")

    def choices(self, predictions: Array) -> Array | None:
        if self.threshold is None:
            return None
        is_positive = predictions[:, 1] >= np.float32(self.threshold)
        return np.stack([~is_positive, is_positive], axis=1)


def class_names(words: Sequence[str], indices: Tensor) -> Tensor:
    from keras import layers, ops

    names = layers.StringLookup(
        vocabulary=list(words), invert=True, oov_token=unused_token(words), name="class-names"
    )
    return names(ops.cast(ops.add(indices, 1), "int64"))
