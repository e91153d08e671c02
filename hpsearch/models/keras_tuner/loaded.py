"""What the parent knows of the data that `data.loader` returns: the labels, and a digest of the rest."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.scaling import AffineScaling
from hpsearch.tabular.data.dataset import ALWAYS_TRAINED, Dataset
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.data.examples import Examples
from hpsearch.tabular.tasks.base import Task
from hpsearch.tabular.tasks.regression import Regression

KERAS_BATCH_SIZE = 32

UNSCORED = Regression(column="")
"""The label of a model that only scores itself: it has several outputs, no labels, or its own objective."""


@dataclass(frozen=True)
class Loaded:
    """Stands in for a `Table` that has no columns. Each worker gets the inputs from the loader itself."""

    label: Task
    labels: dict[str, Array]
    """By role, as the metrics take them."""
    row_counts: dict[str, int]
    digests: dict[str, str]
    """By role."""
    is_streamed: bool
    """Whether the training rows are a tf.data dataset."""
    is_ordered: bool = True
    """Whether the validation rows come in the same order every time."""
    weights: dict[str, Array] = field(default_factory=dict)
    """By role, one for each label."""
    folds: Array | None = None
    """Under `data.folds`, for each training and then validation label."""
    notes: tuple[str, ...] = ()
    leaks: tuple[str, ...] = ()
    features: tuple[()] = ()

    @property
    def validation_labels(self) -> Array:
        return self.labels["validation"]

    @property
    def fingerprint(self) -> dict[str, str]:
        task = "unscored" if self.label == UNSCORED else self.label.task
        own = {"data": self.digests["train"], "split": self.digests["validation"], "label": task}
        return own | ({} if self.folds is None else {"data.folds": str(self.folds.max() + 1)})

    @property
    def test(self) -> Examples | None:
        return self._examples("test") if "test" in self.labels else None

    def sample(self, count: int) -> Examples:
        return self._examples("validation")

    def encode(self, folder: Path, scalings: Collection[str], earlier: Encoding | None = None) -> Dataset:
        training, validation = self.labels["train"], self.labels["validation"]
        np.save(folder / "labels", np.concatenate([training, validation]))
        held_out = np.repeat([ALWAYS_TRAINED, 0], [len(training), len(validation)])
        np.save(folder / "folds", (held_out if self.folds is None else self.folds).astype("i1"))
        if self.weights.keys() - {"test"}:
            parts = [
                self.weights.get(role, np.ones(len(self.labels[role]))) for role in ("train", "validation")
            ]
            np.save(folder / "weights", np.concatenate(parts, dtype=np.float32))
        unscaled = AffineScaling(center=(), spread=())
        return Dataset(
            folder, Encoding(features=(), scalings=dict.fromkeys(scalings, unscaled), label=self.label)
        )

    def _examples(self, role: str) -> Examples:
        digest = np.array([self.digests[role]], object)
        return Examples({"digest": digest}, self.labels[role], self.weights.get(role))
