"""What a task is: all that depends on the kind of label.

- An instance is a label fitted to its table: plain data, stored in encoding.json with every field it adds.
- `labels` have one entry a row. `predictions` are what the metrics take, and an ensemble averages them.
- The space file's names come from here, so Keras and Polars are imported only inside methods.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel

from hpsearch.columns.values import Cells, Content, Values
from hpsearch.errors import SettingError, quoted
from hpsearch.metrics import Array, Tensor

LABEL_KEY = ("data", "label")

ClassWeight = Literal["balanced"] | dict[str, float]
LossFunction = Callable[[Tensor, Tensor], Tensor]


class Task(BaseModel, frozen=True):
    column: str
    task: str = ""
    """A subclass's default is its name in `data.task`."""
    classes: tuple[str, ...] = ()
    """In the order of the probabilities. Of two, the second is the positive one."""
    class_type: str | None = None
    """The name of the Polars type that the label had in a training frame, if it was not text."""
    center: float = 0.0
    spread: float = 1.0
    """A regression network's last layer gives (label - center) / spread."""

    metrics: ClassVar[tuple[str, ...]]
    objective: ClassVar[str]
    losses: ClassVar[tuple[str, ...]]
    """The first is the default."""
    spaces: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """What a built-in space gains under an objective."""
    is_text: ClassVar[bool] = False
    """Whether the label's cells must stay as they were written."""
    smooths_labels: ClassVar[bool] = False

    @classmethod
    def infer(cls, cells: Cells, content: Content, *, is_declared: bool) -> "Task | None":
        """None leaves a label whose task was not declared to the next task."""
        return cls(column=cells.name) if is_declared else None

    @abstractmethod
    def read(self, cells: Cells) -> tuple[Array, Array]:
        """The labels, and whether each row has one at all."""

    def shown(self, labels: Array) -> Values:
        return labels

    def strata(self, labels: Array) -> Array:
        """Small whole numbers, each of which a split shares out in proportion."""
        return np.zeros(len(labels), np.int8)

    def check(self, train: Array, validation: Array, test: Array) -> list[str]:
        """Notes on each role's labels. Raises if nothing can be learned from them."""
        return []

    def check_new(self, labels: Array) -> list[str]:
        """Notes on the labels that a trained model is evaluated on."""
        return []

    def fitted(self, labels: Array, frame_type: Any = None) -> Self:
        """To the training labels, and to their Polars type if they came in a frame."""
        return self

    def after(self, earlier: "Task") -> "Task":
        """For fine-tuning: such that an earlier model's output layer keeps its meaning."""
        return self

    def class_weights(self, setting: ClassWeight, labels: Array, weights: Array | None) -> Array:
        problem = f"{quoted(self.column)} is read as a number, not as classes. Set data.task."
        raise SettingError(("data", "class_weight"), problem)

    @property
    def unit_names(self) -> Sequence[Hashable]:
        """What each unit of the output layer means, in terms that hold across tables."""
        return [(self.column, self.classes)]

    def output_layer(self, units: Tensor) -> Tensor:
        """A network's outputs, from its last dense layer's [rows, units] or [rows, heads, units]."""
        return units

    @abstractmethod
    def loss(self, name: str, settings: Mapping[str, Any], smoothing: float) -> tuple[LossFunction, float]:
        """(labels, one head's outputs) -> [rows]; and the size of a typical loss."""

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """From a network's outputs, averaged over its heads."""

    def serve(self, predictions: Tensor) -> dict[str, Tensor]:
        """The exported model's outputs, by name."""
        return {"prediction": predictions}

    def scored(self, served: Mapping[str, Array]) -> Array:
        """The predictions among those."""
        return served["prediction"]

    def is_consistent(self, served: Mapping[str, Array]) -> bool:
        """Whether the other outputs follow from the predictions."""
        return True

    def output_columns(self, served: Mapping[str, Array] | None) -> dict[str, Any]:
        """What `predict` writes. None stands for no rows."""
        return {"prediction": served["prediction"] if served else np.empty(0, np.float32)}

    @abstractmethod
    def loss_columns(self, labels: Array, predictions: Array, objective: str) -> dict[str, Array]:
        """What `evaluate` writes of each row: `label`, `prediction` and `loss`."""

    @abstractmethod
    def constant(self, metric: str, labels: Array, weights: Array) -> Any:
        """The best prediction that ignores the features."""

    @abstractmethod
    def describe_errors(self, labels: Array, predictions: Array) -> dict[str, Any]:
        """For the report. Every row counts once, whatever its weight."""


def mean_over_heads(outputs: Tensor) -> Tensor:
    from keras import ops

    return ops.mean(outputs, axis=1) if len(outputs.shape) == 3 else outputs


def nothing_to_learn(label: Task, found: str) -> SettingError:
    problem = f"in the training rows {quoted(label.column)} has one {found}. There is nothing to learn."
    return SettingError(LABEL_KEY, problem)
