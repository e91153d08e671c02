"""What the parent knows of the data that `data.loader` returns: the labels, and a digest of the rest."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpsearch.columns.scaling import AffineScaling
from hpsearch.data.dataset import ALWAYS_TRAINED, Dataset
from hpsearch.data.encoding import Encoding
from hpsearch.data.examples import Examples
from hpsearch.metrics import Array
from hpsearch.tasks.base import Task

KERAS_BATCH_SIZE = 32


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
    notes: tuple[str, ...] = ()
    leaks: tuple[str, ...] = ()
    features: tuple[()] = ()

    @property
    def validation_labels(self) -> Array:
        return self.labels["validation"]

    @property
    def fingerprint(self) -> dict[str, str]:
        return {"data": self.digests["train"], "split": self.digests["validation"], "label": self.label.task}

    @property
    def test(self) -> Examples | None:
        return self._examples("test") if "test" in self.labels else None

    def sample(self, count: int) -> Examples:
        return self._examples("validation")

    def encode(self, folder: Path, scalings: Collection[str], earlier: Encoding | None = None) -> Dataset:
        training, validation = self.labels["train"], self.labels["validation"]
        np.save(folder / "labels", np.concatenate([training, validation]))
        np.save(
            folder / "folds", np.repeat([ALWAYS_TRAINED, 0], [len(training), len(validation)]).astype("i1")
        )
        unscaled = AffineScaling(center=(), spread=())
        return Dataset(
            folder, Encoding(features=(), scalings=dict.fromkeys(scalings, unscaled), label=self.label)
        )

    def _examples(self, role: str) -> Examples:
        return Examples({"digest": np.array([self.digests[role]], object)}, self.labels[role])
