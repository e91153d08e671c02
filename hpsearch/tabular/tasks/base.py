"""What a task is: all that depends on the kind of label.

- An instance is a label fitted to its table: plain data, stored in encoding.json with every field it adds.
- `labels` have one entry a row. `predictions` are what the metrics take, and an ensemble averages them.
- `settled` gives the task of an export: its calibration, threshold or intervals, fitted on held-out rows.
- The space file's names come from here, so Keras and Polars are imported only inside methods.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel

from hpsearch.base.errors import SettingError, quoted
from hpsearch.base.objective import Array
from hpsearch.tabular.columns.values import Cells, Content, Values
from hpsearch.tabular.metrics import Tensor, score
from hpsearch.tabular.tasks.thresholds import Threshold

LABEL_KEY = ("data", "label")

ClassWeight = Literal["balanced"] | dict[str, float]
LossFunction = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class OutputOptions:
    """What `export` asks of the model's outputs."""

    threshold: Threshold | None = None
    intervals: float | None = None
    calibrate: bool = True

    @property
    def need_held_out(self) -> bool:
        return self.intervals is not None or not isinstance(self.threshold, float | None)


@dataclass(frozen=True)
class HeldOut:
    """Rows with predictions from networks that did not train on them. Never test rows."""

    rows: Array
    """Their indices in the data set."""
    labels: Array
    predictions: Array
    weights: Array | None = None
    class_weights: Array | None = None
    """Those that the networks were trained under."""
    features: Array | None = None
    """float32 [rows, any], where intervals are asked for."""

    def take(self, chosen: Array) -> "HeldOut":
        names = ("rows", "labels", "predictions", "weights", "features")
        return replace(
            self, **{name: each[chosen] for name in names if (each := getattr(self, name)) is not None}
        )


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
    calibrates: ClassVar[bool] = False
    is_linear_in_units: ClassVar[bool] = False
    """Whether its prediction is `center` plus `spread` times its unit, so that it can follow a line."""
    is_chosen_by_objective: ClassVar[bool] = False
    """Whether naming its objective is enough to ask for it. Then only the built-in network can train it."""

    @classmethod
    def infer(cls, cells: Cells, content: Content, *, is_declared: bool) -> "Task | None":
        """None leaves a label whose task was not declared to the next task."""
        return cls(column=cells.name) if is_declared else None

    @classmethod
    def infer_for_objective(cls, cells: Cells, content: Content) -> "Task | None":
        """For an objective among its metrics, it takes any label that it can. None leaves it to `infer`."""
        return None

    def with_positive(self, name: str) -> Self:
        raise SettingError(
            ("data", "positive"), f"{quoted(self.column)} is read as a number, not as classes."
        )

    @property
    def parts(self) -> Sequence["Task"]:
        """A task for each label."""
        return (self,)

    @abstractmethod
    def read(self, cells: Cells) -> tuple[Array, Array]:
        """The labels, and whether each row has one at all. It is given a column for each of `parts`."""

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

    def check_metrics(self, names: Sequence[str], labels: Array) -> None:
        """Raises for one that has no meaning for these labels."""

    def fitted_columns(self, labels: Array, frame_type: Callable[[str], Any]) -> Self:
        return self.fitted(labels, frame_type(self.column) if self.is_text else None)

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

    @property
    def output_scale(self) -> tuple[float, float]:
        """The factor and the offset of `output_layer`."""
        return self.spread, self.center

    def output_layer(self, units: Tensor) -> Tensor:
        """A network's outputs, from its last dense layer's [rows, units] or [rows, heads, units]."""
        return units

    @abstractmethod
    def loss(self, name: str, settings: Mapping[str, Any], smoothing: float) -> tuple[LossFunction, float]:
        """(labels, one head's outputs) -> [rows]; and the size of a typical loss."""

    @abstractmethod
    def slopes(self, labels: Array, units: Array) -> tuple[Array, Array]:
        """The default loss's first and second derivative in each of [rows, units], up to a common factor."""

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """From a network's outputs, averaged over its heads."""

    def check_options(self, options: OutputOptions, labels: Array) -> list[str]:
        """Before the search: raises for what cannot be fitted on rows with these labels. Gives notes."""
        if options.threshold is not None:
            problem = f"a threshold parts two classes, and {quoted(self.column)} is a {self.task} label."
            raise SettingError(("export", "threshold"), problem)
        if options.intervals is not None:
            problem = f"intervals are for numbers, and {quoted(self.column)} is a {self.task} label."
            raise SettingError(("export", "intervals"), problem)
        return []

    def settled(self, options: OutputOptions, held_out: HeldOut | None) -> tuple["Task", dict[str, Any]]:
        """With what it found, for info.json. There is `held_out` unless the options can do without."""
        return self, {}

    def calibrated(self, predictions: Tensor) -> Tensor:
        """As `serve` gives them."""
        return predictions

    @property
    def gives_intervals(self) -> bool:
        """Then it serves `lower` and `upper`, from the features."""
        return False

    def serve(self, predictions: Tensor, features: Tensor | None = None) -> dict[str, Tensor]:
        """The exported model's outputs, by name. `features` are as in `HeldOut`."""
        return {"prediction": predictions}

    def scored(self, served: Mapping[str, Array]) -> Array:
        """The predictions among those."""
        return served["prediction"]

    def choices(self, predictions: Array) -> Array | None:
        """As `metrics.score` takes them, for scored predictions."""
        return None

    def score(
        self, names: Sequence[str], labels: Array, predictions: Array, weights: Array | None = None
    ) -> dict[str, float]:
        """Of scored predictions, with the classes that the exported model chooses."""
        return score(names, labels, predictions, weights, self.choices(predictions))

    @property
    def decision_metrics(self) -> Sequence[str]:
        """Those that show what its threshold does. They join the test scores."""
        return ()

    @property
    def usual_metrics(self) -> Sequence[str]:
        """What `evaluate` gives."""
        return self.metrics

    def evaluated(
        self, names: Sequence[str], labels: Array, served: Mapping[str, Array], weights: Array | None
    ) -> dict[str, float]:
        scores = self.score(names, labels, self.scored(served), weights)
        return scores | self._score_intervals(labels, served, weights)

    def describe_test(
        self, names: Sequence[str], labels: Array, served: Mapping[str, Array], weights: Array | None
    ) -> dict[str, Any]:
        """What the test rows add to the facts from `settled`."""
        scores = self._score_intervals(labels, served, weights)
        return {"intervals": {"test": scores}} if scores else {}

    def _score_intervals(
        self, labels: Array, served: Mapping[str, Array], weights: Array | None
    ) -> dict[str, float]:
        """The share of the labels that lie within them, and their mean width."""
        if not self.gives_intervals:
            return {}
        lower, upper = served["lower"].astype(np.float64), served["upper"]
        by_row: dict[str, Array] = {"coverage": (lower <= labels) & (labels <= upper), "width": upper - lower}
        return {name: float(np.average(each, 0, weights).mean()) for name, each in by_row.items()}

    def is_consistent(self, served: Mapping[str, Array]) -> bool:
        """Whether the other outputs follow from the predictions."""
        return True

    def output_columns(self, served: Mapping[str, Array] | None) -> dict[str, Any]:
        """What `predict` writes. None stands for no rows."""
        names = ("prediction", "lower", "upper") if self.gives_intervals else ("prediction",)
        return {name: served[name] if served else np.empty(0, np.float32) for name in names}

    @abstractmethod
    def loss_columns(self, labels: Array, predictions: Array, objective: str) -> dict[str, Array]:
        """What `evaluate` writes of each row: `label`, `prediction` and `loss`."""

    @abstractmethod
    def constant(self, metric: str, labels: Array, weights: Array) -> Any:
        """The best prediction that ignores the features."""

    def guesses(self, labels: Array, random: np.random.Generator) -> Array:
        """Predictions by chance."""
        return random.permutation(labels)

    @abstractmethod
    def describe_errors(self, labels: Array, predictions: Array) -> dict[str, Any]:
        """For the report. Every row counts once, whatever its weight."""


def mean_over_heads(outputs: Tensor) -> Tensor:
    from keras import ops

    return ops.mean(outputs, axis=1) if len(outputs.shape) == 3 else outputs


def nothing_to_learn(label: Task, found: str) -> SettingError:
    problem = f"in the training rows {quoted(label.column)} has one {found}. There is nothing to learn."
    return SettingError(LABEL_KEY, problem)
